package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// errUnranged means that only a request without a range will get a usable reply.
var errUnranged = errors.New("the server's partial reply is unusable")

// errNoSuffix means that the server answered a request for the end of a large
// object with all of it, as Azure does.
var errNoSuffix = errors.New("the server ignores suffix ranges")

// Reader implements the Get and Stat of store.Store.
//
// Conditions are judged here, from the reply's headers, and never sent: servers
// refuse If-Match for weak ETags and caches ignore it.
type Reader struct {
	Policy Policy
	// ExactETags is set for object stores, whose strong ETags owe nothing to a
	// clock.
	ExactETags bool
	// Send makes one GET, with a Range header unless byteRange is empty. It
	// returns a successful reply, store.ErrNotFound, or another error.
	Send func(ctx context.Context, key, byteRange string) (*http.Response, error)
}

// call is one Get or Stat, which may take several requests.
type call struct {
	Reader
	unsettled time.Duration // the timeToSettle of the last reply
}

// Get implements store.Store.
func (rd Reader) Get(ctx context.Context, key string, r store.Request) (data []byte, info store.Info, err error) {
	defer store.Annotate(&err, "get", key)
	if err := errors.Join(store.CheckKey(key), r.Check()); err != nil {
		return nil, store.Info{}, err
	}
	c := call{Reader: rd}
	r.If = asCondition(r.If)
	data, info, err = c.get(ctx, key, r)
	// Whoever reads a part may go on to read others under its version, as with a
	// shard's index and chunks, and must not get those of a later content.
	if err == nil && r.Length > 0 && r.If == store.Any && c.awaitSettling(ctx) {
		data, info, err = c.get(ctx, key, r)
	}
	if err != nil {
		return nil, store.Info{}, err
	}
	return data, c.label(info), nil
}

func (c *call) get(ctx context.Context, key string, r store.Request) ([]byte, store.Info, error) {
	data, info, err := c.fetch(ctx, key, r, rangeHeader(r))
	if r.Length > 0 && (refusesRange(err) || errors.Is(err, errNoSuffix)) {
		data, info, err = c.fetchKnowingSize(ctx, key, r)
	}
	if errors.Is(err, errUnranged) {
		data, info, err = c.fetch(ctx, key, r, "")
	}
	if errors.Is(err, store.ErrNotFound) {
		err = r.Missing()
	}
	return data, info, err
}

// Stat implements store.Store.
func (rd Reader) Stat(ctx context.Context, key string) (_ store.Info, err error) {
	defer store.Annotate(&err, "stat", key)
	if err := store.CheckKey(key); err != nil {
		return store.Info{}, err
	}
	c := call{Reader: rd}
	info, err := c.stat(ctx, key)
	return c.label(info), err
}

// stat asks for one byte. The reply to a HEAD would not tell a missing key from
// a missing bucket, nor an object from an error page.
func (c *call) stat(ctx context.Context, key string) (store.Info, error) {
	first := store.Request{Length: 1}
	_, info, err := c.fetch(ctx, key, first, rangeHeader(first))
	if refusesRange(err) || errors.Is(err, errUnranged) {
		_, info, err = c.fetch(ctx, key, first, "")
	}
	if errors.Is(err, store.ErrRange) {
		err = nil // the object is empty
	}
	return info, err
}

// fetchKnowingSize finds out whether the range or the server was at fault, and
// in the second case asks more plainly.
func (c *call) fetchKnowingSize(ctx context.Context, key string, r store.Request) ([]byte, store.Info, error) {
	info, err := c.stat(ctx, key)
	if err != nil {
		return nil, info, err
	}
	absolute := store.Request{If: r.If, Buffer: r.Buffer}
	if absolute.Offset, absolute.Length, err = r.Span(info); err != nil {
		return nil, info, err
	}
	data, now, err := c.fetch(ctx, key, absolute, rangeHeader(absolute))
	if refusesRange(err) || err == nil && now.Size != info.Size {
		err = errUnranged
	}
	return data, now, err
}

// fetch returns the object's Info even if it does not satisfy the request.
func (c *call) fetch(ctx context.Context, key string, r store.Request, byteRange string) (data []byte, info store.Info, err error) {
	err = c.Policy.Do(ctx, func() error {
		reply, err := c.Send(ctx, key, byteRange)
		if err != nil {
			return err
		}
		defer discard(reply)
		if r.FromEnd && byteRange != "" && !isPartial(reply) && reply.ContentLength-r.Length > maxDiscard {
			return errNoSuffix
		}
		data, info, err = read(reply, r)
		c.unsettled = c.timeToSettle(reply.Header, info)
		return err
	})
	return data, info, err
}

func rangeHeader(r store.Request) string {
	switch {
	case r.Length == 0:
		return ""
	case r.FromEnd:
		return fmt.Sprintf("bytes=-%d", r.Length)
	default:
		return fmt.Sprintf("bytes=%d-%d", r.Offset, r.Offset+r.Length-1)
	}
}

func refusesRange(err error) bool {
	status := Status(err)
	return status == http.StatusRequestedRangeNotSatisfiable ||
		status == http.StatusBadRequest || status == http.StatusNotImplemented
}
