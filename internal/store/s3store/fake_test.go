package s3store

import (
	"bytes"
	"crypto/sha256"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	fakeBucket   = "bucket"
	fakePageSize = 2
)

// fake is as much of S3 as the store uses.
type fake struct {
	// lax makes it behave as MinIO RELEASE.2025-01-20 does: If-Match is ignored on
	// a DELETE, and on a PUT of a missing object.
	lax bool

	mu      sync.Mutex
	objects map[string]fakeObject
}

type fakeObject struct {
	data        []byte
	etag, label string
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>about %s</Message></Error>", code, fakeAccessKey)
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	bucket, key, _ := strings.Cut(r.URL.Path[1:], "/")
	o, exists := f.objects[key]
	ifMatch := r.Header.Get("If-Match")
	if f.lax && (r.Method == http.MethodDelete || !exists) {
		ifMatch = ""
	}
	switch {
	case bucket != fakeBucket:
		refuse(w, http.StatusNotFound, "NoSuchBucket")
	case key == "":
		f.list(w, r.URL.Query())
	case !exists && (ifMatch != "" || r.Method == http.MethodGet || r.Method == http.MethodHead):
		refuse(w, http.StatusNotFound, "NoSuchKey")
	case ifMatch != "" && ifMatch != o.etag, exists && r.Header.Get("If-None-Match") == "*":
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	case r.Method == http.MethodPut:
		w.Header().Set("ETag", f.put(key, body, r.Header.Get("X-Amz-Meta-"+writerLabel)))
	case r.Method == http.MethodDelete:
		delete(f.objects, key)
		w.WriteHeader(http.StatusNoContent)
	default:
		w.Header().Set("ETag", o.etag)
		w.Header().Set("Content-Type", "application/octet-stream")
		w.Header().Set("X-Amz-Meta-"+writerLabel, o.label)
		http.ServeContent(w, r, "", time.Unix(1e9, 0), bytes.NewReader(o.data))
	}
}

func (f *fake) put(key string, data []byte, label string) (etag string) {
	if f.objects == nil {
		f.objects = map[string]fakeObject{}
	}
	etag = fmt.Sprintf(`"%x"`, sha256.Sum256(data))
	f.objects[key] = fakeObject{data, etag, label}
	return etag
}

func (f *fake) list(w http.ResponseWriter, query url.Values) {
	type item struct{ Key, Prefix string }
	page := struct {
		XMLName                  xml.Name `xml:"ListBucketResult"`
		IsTruncated              bool
		EncodingType             string
		NextContinuationToken    string
		Contents, CommonPrefixes []item
	}{EncodingType: "url"}
	prefix := query.Get("prefix")
	last, _ := url.QueryUnescape(query.Get("continuation-token"))
	for _, name := range slices.Sorted(maps.Keys(f.objects)) {
		rest, ok := strings.CutPrefix(name, prefix)
		dir, _, nested := strings.Cut(rest, "/")
		if nested = nested && query.Get("delimiter") == "/"; nested {
			name = prefix + dir + "/"
		}
		if !ok || name <= last {
			continue
		}
		if page.IsTruncated = len(page.Contents)+len(page.CommonPrefixes) == fakePageSize; page.IsTruncated {
			page.NextContinuationToken = url.QueryEscape(last)
			break
		}
		if last = name; nested {
			page.CommonPrefixes = append(page.CommonPrefixes, item{Prefix: url.QueryEscape(name)})
		} else {
			page.Contents = append(page.Contents, item{Key: url.QueryEscape(name)})
		}
	}
	_ = xml.NewEncoder(w).Encode(page)
}
