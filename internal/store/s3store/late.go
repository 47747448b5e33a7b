package s3store

import (
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// A request that got no answer may still arrive, after its retry and after later
// writes. Its condition makes that harmless only while the key stays out of the
// state that the condition names. But a key can be absent again, and as an ETag is
// a digest, the same bytes bring back the same version. So the store remembers
// such conditions, and keeps its own writes from making them hold:
//
//   - Delete with a version answers store.ErrUnsafeDelete.
//   - Bytes that would bring back an ETag go as a multipart upload, which gives
//     another.
//   - After a DELETE that had no condition, nothing is safe to store, and Put fails.

// lateLimit is how long S3 accepts a request after it was signed.
const lateLimit = 15 * time.Minute

var errUnanswered = fmt.Errorf("an earlier request got no answer, and could undo this write for up to %v", lateLimit)

// unanswered holds the conditions of requests that may still arrive. The zero
// value is empty.
type unanswered struct {
	mu     sync.Mutex
	byKey  map[string]map[store.Version]time.Time // when each expires
	pruned time.Time
}

// noteUnanswered does nothing for a server without conditions, whose user has
// accepted the risk: otherwise every hiccup would stop all writes of the key.
func (s *Store) noteUnanswered(key string, condition store.Version) {
	if !s.server.unconditional {
		s.unanswered.add(key, condition)
	}
}

func (u *unanswered) add(key string, condition store.Version) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.pruned) > lateLimit {
		u.pruned = time.Now()
		for key := range u.byKey {
			u.expire(key)
		}
	}
	if u.byKey == nil {
		u.byKey = map[string]map[store.Version]time.Time{}
	}
	if u.byKey[key] == nil {
		u.byKey[key] = map[store.Version]time.Time{}
	}
	u.byKey[key][unquoted(condition)] = time.Now().Add(lateLimit)
}

// conditions returns them unquoted. store.Any stands for a request that had none.
func (u *unanswered) conditions(key string) []store.Version {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.expire(key)
	return slices.Collect(maps.Keys(u.byKey[key]))
}

func (u *unanswered) expire(key string) {
	maps.DeleteFunc(u.byKey[key], func(_ store.Version, end time.Time) bool { return time.Now().After(end) })
	if len(u.byKey[key]) == 0 {
		delete(u.byKey, key)
	}
}

// mayArriveLate reports whether a write's failure leaves its fate open. Any 5xx
// that is not S3's own may come from a gateway that has merely stopped waiting.
func mayArriveLate(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); err == nil || ok && op.Op == "dial" {
		return false
	}
	status := remote.Status(err)
	answered := status != 0 && status < http.StatusInternalServerError || status == http.StatusNotImplemented
	return !answered && !hasCode(err, "InternalError") && !hasCode(err, "SlowDown")
}

// needsMultipart chooses how to store body over the version current, so that none
// of the open conditions holds afterwards.
func needsMultipart(open []store.Version, current store.Version, body *loan) (bool, error) {
	if len(open) == 0 {
		return false, nil
	}
	hash := md5.New()
	if _, err := io.Copy(hash, io.NewSectionReader(body, 0, body.size)); err != nil {
		return false, err
	}
	const onePart = "-1"
	sum := hash.Sum(nil)
	wholeIsSafe := !slices.Contains(open, store.Version(fmt.Sprintf("%x", sum)))
	multipartIsSafe := !slices.Contains(open, store.Version(fmt.Sprintf("%x%s", md5.Sum(sum), onePart)))
	if slices.Contains(open, store.Any) || !wholeIsSafe && !multipartIsSafe {
		return false, errUnanswered
	}
	// A PUT on top of a multipart upload could go unanswered too, and would leave
	// those bytes with neither ETag.
	return multipartIsSafe && (!wholeIsSafe || strings.HasSuffix(string(unquoted(current)), onePart)), nil
}

func unquoted(v store.Version) store.Version { return store.Version(strings.Trim(string(v), `"`)) }
