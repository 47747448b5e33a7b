package zipstore

import (
	"archive/zip"
	"path"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"

	"github.com/zarrfs/zarrfs/internal/store"
)

// macLitter is where the Finder puts extended attributes.
const macLitter = "__MACOSX/"

// naming turns the names of an archive's entries into keys.
//
// Programs on Windows put backslashes between some or all parts of a name, and
// what an entry says of its origin does not tell. No chunk key holds one, so a
// backslash separates, except in the path of a node that spells it ahead of a
// true slash: a\b/zarr.json. A naming is the set of those paths.
type naming map[string]bool

func newNaming(entries []*zip.File) naming {
	n := naming{}
	for _, f := range entries {
		if !strings.Contains(f.Name, `\`) {
			continue
		}
		// The metadata of v2, and the claim on an array that has none yet, start with ".z".
		dir, base := path.Split(nameOf(f))
		if strings.Contains(dir, `\`) && !strings.Contains(base, `\`) && (base == "zarr.json" || strings.HasPrefix(base, ".z")) {
			n[strings.TrimSuffix(dir, "/")] = true
		}
	}
	return n
}

func nameOf(f *zip.File) string {
	if utf8.ValidString(f.Name) {
		return f.Name
	}
	name, _ := charmap.CodePage437.NewDecoder().String(f.Name) // every byte is valid
	return name
}

// key returns the key that an entry would have without a top folder. Folders,
// the litter of macOS, and names that lead outside have none.
func (n naming) key(f *zip.File) (string, bool) {
	name := nameOf(f)
	if strings.Contains(name, `\`) {
		node := len(name)
		for node > 0 && !n[name[:node]] {
			node = max(strings.LastIndexAny(name[:node], `/\`), 0)
		}
		name = name[:node] + strings.ReplaceAll(name[node:], `\`, "/")
	}
	if strings.HasSuffix(name, "/") || strings.Contains("/"+name+"/", "/../") {
		return "", false
	}
	key := path.Clean("/" + name)[1:]
	return key, store.CheckKey(key) == nil && !strings.HasPrefix(key, macLitter)
}
