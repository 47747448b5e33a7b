package catalog

import (
	"slices"
	"strings"
	"time"

	"github.com/zarrfs/zarrfs/internal/metadata"
)

// After a listing, "ls -l" looks up every file in it, one at a time. On a remote
// store that would be two round trips a file: one to learn that temp.npy is no
// directory, and one for temp. The listing has answered both, so Lookup trusts it
// for about as long as such a command takes. Other names still go to the store,
// so a new array is found at once.

// timePerChild is a generous guess at what looking up one array's files takes.
const timePerChild = 3 * time.Millisecond

// noteListing remembers the sorted paths of a group's directories, as of some time.
func (c *Catalog) noteListing(group string, paths []string, asOf time.Time) {
	if c.remote {
		c.cache.put(key{listingKey, group}, entry{asOf: asOf, index: index{paths: paths}, weight: weigh(paths)})
	}
}

func weigh(paths []string) (weight int64) {
	for _, p := range paths {
		weight += int64(len(p)) + 32
	}
	return weight
}

// listed returns the answer for path that a recent listing supports, or nil.
func (c *Catalog) listed(path string) *entry {
	l := c.cache.get(key{listingKey, metadata.Parent(path)})
	if l == nil || c.now().Sub(l.asOf) > remoteLifetime+time.Duration(len(l.index.paths))*timePerChild {
		return nil
	}
	has := func(path string) bool {
		_, found := slices.BinarySearch(l.index.paths, path)
		return found
	}
	if e := c.cache.get(key{nodeKey, path}); e != nil && e.node != nil {
		if has(path) && l.asOf.Sub(e.asOf) < remoteLifetime {
			return e
		}
		return nil
	}
	for stem := path; !has(path) && strings.Contains(baseName(stem), "."); {
		if stem = stem[:strings.LastIndexByte(stem, '.')]; has(stem) {
			return &entry{}
		}
	}
	return nil
}
