package arrayio

import (
	"github.com/zarrfs/zarrfs/internal/arrayio/route"
	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/store"
)

// wantsExcerpt is for a band whose chunk would be decoded again for the next one.
// A second request is too dear for a remote store.
func (a *Array) wantsExcerpt(l *load) bool {
	return l.entry.Key.Hi > 0 && l.spill == nil && l.route != route.CPUOnly && !a.Remote && a.Meta.Codec.Excerptible()
}

// fetchExcerpt makes a load one of only the blocks that hold its band, and fetches
// those. After any doubt it returns false and leaves the load as it was, so that
// the whole chunk is read and any error is about that.
func (a *Array) fetchExcerpt(l *load) bool {
	e := a.engine
	object, _ := a.Meta.Locate(l.Chunk)
	from, whole, err := a.Place(l.Chunk, l.need)
	if err != nil || from.Version == store.Any || whole.Length <= 0 || whole.Length > a.EncodedLimit(l.Chunk) {
		return false
	}
	get := func(part chain.Extent, into []byte) ([]byte, error) {
		request := store.Request{Offset: whole.Offset + part.Offset, Length: part.Length, If: from.Version, Buffer: into}
		data, _, err := a.Store.Get(e.ctx, a.Key(object), request)
		e.cfg.Stats.BytesFetched.Add(int64(len(data)))
		return data, err
	}
	head, err := get(chain.Extent{Length: min(chain.ExcerptHead(l.size), whole.Length)}, nil)
	if err != nil {
		return false
	}
	x, ok := a.Meta.Codec.Excerpt(head, whole.Length, l.shape, l.skip, l.skip+l.keep)
	length := int64(len(x.Head)) + x.Rest.Length
	if !ok || length > withSlack(x.Size) {
		return false
	}
	l.buf = e.cache.Alloc(withSlack(x.Size))
	rest := l.buf.Bytes[copy(l.buf.Bytes, x.Head):]
	data, err := get(x.Rest, rest)
	if err != nil || !startsAt(data, rest) {
		e.cache.Free(l.buf)
		l.buf = nil
		return false
	}
	l.Stamp, l.Data = from, l.buf.Bytes[:length]
	l.excerpt, l.shape, l.first, l.size = true, x.Shape, x.Start, x.Size
	return true
}
