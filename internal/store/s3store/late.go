package s3store

import (
	"crypto/md5"
	"fmt"
	"io"
	"slices"
	"strings"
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

var errUnanswered = fmt.Errorf("%w for up to %v", remote.ErrUnanswered, lateLimit)

// noteUnanswered does nothing for a server without conditions, whose user has
// accepted the risk: otherwise every hiccup would stop all writes of the key.
func (s *Store) noteUnanswered(key string, condition store.Version) {
	if !s.server.unconditional {
		s.unanswered.Add(key, unquoted(condition), lateLimit)
	}
}

// mayArriveLate knows the 5xx answers that are S3's own, and so no gateway's.
func mayArriveLate(err error) bool {
	return remote.MayArriveLate(err) && !hasCode(err, "InternalError") && !hasCode(err, "SlowDown")
}

// needsMultipart chooses how to store body over the version current, so that none
// of the open conditions holds afterwards.
func needsMultipart(open []store.Version, current store.Version, body *remote.Loan) (bool, error) {
	if len(open) == 0 {
		return false, nil
	}
	hash := md5.New()
	if _, err := io.Copy(hash, body.Reader()); err != nil {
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
