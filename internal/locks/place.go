package locks

import "github.com/cespare/xxhash/v2"

// A space has the array's bytes, and after them one byte for each Layout.Apart.
const (
	arrayBytes = 1 << 59
	spaceBytes = 2 * arrayBytes
)

// Place says which other files a file's locks must hold against.
type Place struct {
	// Name stands for the space within the mount, if Dir cannot.
	Name string
	// Dir is the directory of the array or group, or "" if it has none.
	Dir string
	// Alone says that no other mount can write the file, so that an exclusive lock
	// is true even if nobody else sees it.
	Alone bool
	Layout
}

// Layout says which of an array's bytes a range of a file stands for. Where it is
// not exact it covers too much, which can only make a lock wait.
type Layout struct {
	Header int64 // bytes before the first element
	Whole  bool  // any range stands for all elements
	// Apart names a file that shows no one array. It conflicts only with itself.
	Apart string
}

func (l Layout) toSpace(r Range) Range {
	switch {
	case l.Apart != "":
		at := arrayBytes + int64(xxhash.Sum64String(l.Apart)%arrayBytes)
		return Range{at, at}
	case l.Whole:
		return Range{0, arrayBytes - 1}
	}
	shift := func(off int64) int64 { return min(max(off-l.Header, 0), arrayBytes-1) }
	return Range{shift(r.First), shift(r.Last)}
}

// toFile returns the bytes of the file that a range of the space stands for.
func (l Layout) toFile(r Range) Range {
	in := Everything
	if l.Apart != "" || l.Whole {
		return in
	}
	if r.First > 0 {
		in.First = r.First + l.Header
	}
	if r.Last < arrayBytes-1 {
		in.Last = r.Last + l.Header
	}
	return in
}
