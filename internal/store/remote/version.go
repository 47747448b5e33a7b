package remote

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// Web servers date a file in whole seconds, and most make its ETag from that date
// and its size. So an object may change under the same headers until its second
// is over. Until then it gets a provisional version, which equals no other: what
// was read under it is read again. As a condition it stands for its headers.

const (
	// settleTime after its Last-Modified, an object can no longer change without
	// that header changing too.
	settleTime = 2 * time.Second
	// maxSkew is how far a server's clock may be from ours. It is a guess, needed
	// only if the server does not send the time.
	maxSkew = time.Minute
	// provisionalMark can be in no header.
	provisionalMark = "\n"
)

// sentETag is a name that no header on the wire can have.
const sentETag = ":etag"

// SetVersion makes a reply's version something other than its ETag, which is still
// reported as Info.ETag.
func SetVersion(header http.Header, version string) {
	header.Set(sentETag, header.Get("ETag"))
	header.Set("ETag", version)
}

// describe takes a strong ETag as the version. Failing that it combines what
// there is.
func describe(header http.Header, size int64) store.Info {
	etag := header.Get("ETag")
	info := store.Info{Size: size, Version: store.Version(etag), ETag: cmp.Or(header.Get(sentETag), etag)}
	info.Modified, _ = http.ParseTime(header.Get("Last-Modified"))
	if etag != "" && !strings.HasPrefix(etag, "W/") {
		return info
	}
	if info.Modified.IsZero() {
		return store.Info{Size: size, Version: store.Any, ETag: info.ETag}
	}
	info.Version = store.Version(fmt.Sprintf("%s %d %d", etag, info.Modified.Unix(), size))
	return info
}

// timeToSettle returns how long after a reply its object may still change unnoticed,
// by the server's own clock.
func (rd Reader) timeToSettle(header http.Header, info store.Info) time.Duration {
	if info.Modified.IsZero() || rd.ExactETags && info.Version == store.Version(header.Get("ETag")) {
		return 0
	}
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now().Add(-maxSkew)
	}
	return info.Modified.Add(settleTime).Sub(now)
}

// label makes the version from the last reply provisional if it has to be.
func (c *call) label(info store.Info) store.Info {
	if c.unsettled > 0 {
		info.Version += provisionalMark + store.Version(rand.Text())
	}
	return info
}

// asCondition returns the part of a version that headers can confirm.
func asCondition(v store.Version) store.Version {
	plain, _, _ := strings.Cut(string(v), provisionalMark)
	return store.Version(plain)
}

// awaitSettling waits until the object of the last reply can no longer change
// unnoticed, and reports whether it did. A date far in the future is a mistake
// that no wait would mend.
func (c *call) awaitSettling(ctx context.Context) bool {
	if c.unsettled <= 0 || c.unsettled > settleTime+2*maxSkew {
		return false
	}
	select {
	case <-ctx.Done(): // the next request fails
	case <-time.After(settleTime):
	}
	return true
}
