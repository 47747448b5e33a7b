package icechunk

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
)

// Icechunk stores a chunk under its index, whatever key encoding the array's document
// names. So a key is understood in any encoding, and listed in that of the document.

// parseKey returns the index in a chunk's key, or in the start of one.
func parseKey(key string) (index []uint32, ok bool) {
	if key == "" {
		return nil, true
	}
	for i, part := range strings.Split(strings.ReplaceAll(key, ".", "/"), "/") {
		if i == 0 && part == "c" {
			continue
		}
		n, err := strconv.ParseUint(part, 10, 32)
		if err != nil {
			return nil, false
		}
		index = append(index, uint32(n))
	}
	return index, true
}

type keyEncoding struct {
	Name          string
	Configuration struct{ Separator string }
}

func keyEncodingOf(document []byte) keyEncoding {
	var array struct {
		Encoding json.RawMessage `json:"chunk_key_encoding"`
	}
	var e keyEncoding
	// The catalog reports a broken document. The encoding may be a bare name.
	if json.Unmarshal(document, &array) == nil && json.Unmarshal(array.Encoding, &e) != nil {
		_ = json.Unmarshal(array.Encoding, &e.Name)
	}
	return e
}

func (e keyEncoding) key(index []uint32) string {
	parts, separator := []string{"c"}, "/"
	if e.Name == "v2" {
		parts, separator = nil, "."
	}
	for _, i := range index {
		parts = append(parts, strconv.FormatUint(uint64(i), 10))
	}
	return cmp.Or(strings.Join(parts, cmp.Or(e.Configuration.Separator, separator)), "0")
}
