package gsstore

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// A request that got no answer may still arrive, after its retry and after later
// writes. A generation never returns, so one that names a generation can undo
// nothing. But a key can be absent again. So the store remembers its unanswered
// creations, and a Delete of such a key with a version answers store.ErrUnsafeDelete.

const (
	// lateLimit is how long a token lasts, and so a request that carries it.
	lateLimit = time.Hour
	// writerLabel names the metadata by which a Put recognises its own object.
	writerLabel = "zarrfs-put"
)

// Put implements store.Store.
func (s *Store) Put(ctx context.Context, key string, ifVersion store.Version, parts ...[]byte) (version store.Version, err error) {
	defer store.Annotate(&err, "put", key)
	if err := s.checkWrite(key); err != nil {
		return store.Any, err
	}
	if slices.Contains(s.unanswered.Conditions(key), store.Any) {
		return store.Any, fmt.Errorf("%w for up to %v", remote.ErrUnanswered, lateLimit)
	}
	if ifVersion != store.Any {
		return s.upload(ctx, key, ifVersion, parts)
	}
	err = s.OnCurrent(ctx, key, func(current store.Version) (err error) {
		version, err = s.upload(ctx, key, current, parts)
		return err
	})
	return version, err
}

func (s *Store) upload(ctx context.Context, key string, condition store.Version, parts [][]byte) (store.Version, error) {
	query, err := conditionQuery(condition)
	if err != nil {
		return store.Any, err
	}
	query.Set("uploadType", "multipart")
	label, boundary := rand.Text(), rand.Text()
	r := request{
		method: http.MethodPost, path: "/upload" + s.objectsPath(), query: query,
		header: http.Header{"Content-Type": {"multipart/related; boundary=" + boundary}},
		body:   uploadBody(s.object(key), label, boundary, parts),
	}
	defer r.body.End()
	var stored document
	open := false
	err = s.Policy.Do(ctx, func() (err error) {
		stored, err = s.call(ctx, r, "storage#object")
		open = open || remote.MayArriveLate(err)
		return retryConflict(err)
	})
	if open && condition == store.Absent {
		s.unanswered.Add(key, condition, lateLimit)
	}
	if changed := remote.Status(err) == http.StatusPreconditionFailed; changed && open {
		// The other writer may be an attempt of ours whose reply was lost.
		return s.ownVersion(ctx, key, label)
	} else if changed {
		return store.Any, store.ErrChanged
	}
	if err == nil && stored.Generation == store.Any {
		err = errNotGoogle
	}
	return stored.Generation, err
}

// uploadBody puts the object's description before its bytes. The server refuses
// them if they do not match the checksum there.
func uploadBody(name, label, boundary string, parts [][]byte) *remote.Loan {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	for _, part := range parts {
		sum.Write(part)
	}
	description, _ := json.Marshal(map[string]any{ // strings always encode
		"name": name, "crc32c": base64.StdEncoding.EncodeToString(sum.Sum(nil)), "metadata": map[string]string{writerLabel: label},
	})
	head := fmt.Appendf(nil, "--%[1]s\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n%[2]s\r\n"+
		"--%[1]s\r\nContent-Type: application/octet-stream\r\n\r\n", boundary, description)
	return remote.Lend(slices.Concat([][]byte{head}, parts, [][]byte{[]byte("\r\n--" + boundary + "--\r\n")}))
}

func (s *Store) ownVersion(ctx context.Context, key, label string) (store.Version, error) {
	var current document
	err := s.Policy.Do(ctx, func() (err error) {
		current, err = s.call(ctx, request{method: http.MethodGet, path: s.objectPath(key)}, "storage#object")
		return err
	})
	if err != nil && remote.Status(err) != http.StatusNotFound {
		return store.Any, err
	}
	if current.Metadata[writerLabel] != label {
		return store.Any, store.ErrChanged
	}
	return current.Generation, nil
}

// conditionQuery never gives a write that has no condition.
func conditionQuery(condition store.Version) (url.Values, error) {
	if condition == store.Absent {
		condition = "0"
	} else if _, err := strconv.ParseUint(string(condition), 10, 63); err != nil {
		return nil, errors.New("the server does not tell the object's generation")
	}
	return url.Values{"ifGenerationMatch": {string(condition)}}, nil
}

// retryConflict retries a 409, which says that another write is under way, not that
// it has succeeded.
func retryConflict(err error) error {
	if remote.Status(err) == http.StatusConflict {
		return remote.Transient(err)
	}
	return err
}

func (s *Store) checkWrite(key string) error {
	if !s.options.Writable {
		return store.ErrReadOnly
	}
	if !utf8.ValidString(s.object(key)) { // JSON would turn it into another name
		return store.ErrBadKey
	}
	return store.CheckKey(key)
}
