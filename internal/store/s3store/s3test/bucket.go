package s3test

import (
	"bytes"
	"crypto/md5"
	"encoding/xml"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// pageSize is small, so that every listing has several pages.
const pageSize = 2

type object struct {
	data     []byte
	etag     string
	metadata http.Header
}

// newObject derives the ETag from the content, as S3 does: a key that returns to
// an earlier content returns to its earlier version.
func newObject(data []byte, header http.Header) object {
	o := object{data: data, etag: fmt.Sprintf(`"%x"`, md5.Sum(data)), metadata: http.Header{}}
	for name, values := range header {
		if strings.HasPrefix(name, "X-Amz-Meta-") {
			o.metadata[name] = values
		}
	}
	return o
}

// Refuse answers with an S3 error. Its message quotes the access key, as real
// ones may.
func Refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>about %s</Message></Error>", code, AccessKey)
}

// apply carries a request out. The caller holds s.mu.
func (s *Server) apply(w http.ResponseWriter, r request) {
	o, exists := s.objects[r.key]
	switch query := r.URL.Query(); {
	case r.key == "":
		s.list(w, query)
	case query.Has("uploads"):
		s.uploadsBegun++
		s.uploads[strconv.Itoa(s.uploadsBegun)] = newObject(nil, r.Header)
		fmt.Fprintf(w, "<InitiateMultipartUploadResult><UploadId>%d</UploadId></InitiateMultipartUploadResult>", s.uploadsBegun)
	case query.Has("uploadId"):
		s.continueUpload(w, r, query.Get("uploadId"))
	case r.Method == http.MethodPut:
		if s.admit(w, r) {
			s.objects[r.key] = newObject(r.body, r.Header)
			w.Header().Set("ETag", s.objects[r.key].etag)
		}
	case r.Method == http.MethodDelete:
		if s.admit(w, r) {
			delete(s.objects, r.key)
			w.WriteHeader(http.StatusNoContent)
		}
	case !exists:
		Refuse(w, http.StatusNotFound, "NoSuchKey")
	default:
		maps.Copy(w.Header(), o.metadata)
		w.Header().Set("ETag", o.etag)
		w.Header().Set("Content-Type", "application/octet-stream")
		http.ServeContent(w, r.Request, "", time.Unix(1e9, 0), bytes.NewReader(o.data))
	}
}

// admit judges a write's conditions, and answers if they do not hold.
func (s *Server) admit(w http.ResponseWriter, r request) bool {
	o, exists := s.objects[r.key]
	ifMatch, ifAbsent := r.Header.Get("If-Match"), r.Header.Get("If-None-Match") == "*"
	if s.kind == Ceph {
		o.etag = strings.Trim(o.etag, `"`)
	}
	if s.kind == MinIO && (r.Method == http.MethodDelete || !exists) || s.kind == IgnoresIfMatch {
		ifMatch = ""
	}
	switch {
	case s.kind == IgnoresConditions, ifMatch == "" && !ifAbsent:
		return true
	case s.kind == RefusesConditions:
		Refuse(w, http.StatusNotImplemented, "NotImplemented")
	case ifMatch != "" && !exists:
		Refuse(w, http.StatusNotFound, "NoSuchKey")
	case ifMatch != "" && ifMatch != o.etag, ifAbsent && exists:
		Refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	default:
		return true
	}
	return false
}

// continueUpload serves a multipart upload that has one part.
func (s *Server) continueUpload(w http.ResponseWriter, r request, id string) {
	o, ok := s.uploads[id]
	switch {
	case !ok:
		Refuse(w, http.StatusNotFound, "NoSuchUpload")
	case r.Method == http.MethodPut:
		s.uploads[id] = newObject(r.body, o.metadata)
		w.Header().Set("ETag", s.uploads[id].etag)
	case r.Method == http.MethodDelete:
		delete(s.uploads, id)
		w.WriteHeader(http.StatusNoContent)
	case s.admit(w, r):
		part := md5.Sum(o.data)
		o.etag = fmt.Sprintf(`"%x-1"`, md5.Sum(part[:]))
		s.objects[r.key] = o
		delete(s.uploads, id)
		fmt.Fprintf(w, "<CompleteMultipartUploadResult><ETag>%s</ETag></CompleteMultipartUploadResult>", o.etag)
	}
}

func (s *Server) list(w http.ResponseWriter, query url.Values) {
	type item struct{ Key, Prefix, ETag string }
	page := struct {
		XMLName                  xml.Name `xml:"ListBucketResult"`
		IsTruncated              bool
		EncodingType             string
		NextContinuationToken    string
		Contents, CommonPrefixes []item
	}{EncodingType: "url"}
	prefix := query.Get("prefix")
	last, _ := url.QueryUnescape(query.Get("continuation-token"))
	for _, name := range slices.Sorted(maps.Keys(s.objects)) {
		rest, ok := strings.CutPrefix(name, prefix)
		dir, _, nested := strings.Cut(rest, "/")
		if nested = nested && query.Get("delimiter") == "/"; nested {
			name = prefix + dir + "/"
		}
		if !ok || name <= last {
			continue
		}
		if page.IsTruncated = len(page.Contents)+len(page.CommonPrefixes) == pageSize; page.IsTruncated {
			page.NextContinuationToken = url.QueryEscape(last)
			break
		}
		if last = name; nested {
			page.CommonPrefixes = append(page.CommonPrefixes, item{Prefix: url.QueryEscape(name)})
		} else {
			page.Contents = append(page.Contents, item{Key: url.QueryEscape(name), ETag: s.objects[name].etag})
		}
	}
	_ = xml.NewEncoder(w).Encode(page)
}
