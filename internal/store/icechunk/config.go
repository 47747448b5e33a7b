package icechunk

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"strings"
)

// A repository's configuration is a FlexBuffer, for which Go has no library. Only maps
// and strings are needed, to find the containers that relative locations name.

const (
	flexString = 5
	flexMap    = 9
	// maxEntries of a map are read, and maxText bytes of a key or a string.
	maxEntries = 1024
	maxText    = 4096
)

// flex is a value of the FlexBuffers format that is reached through an offset.
type flex struct {
	buffer      []byte
	at, slot    int  // where the offset is, and its width
	description byte // the type, and the width of the target's elements
}

func (f flex) number(at, width int) int {
	var padded [8]byte
	copy(padded[:width], f.buffer[at:at+width])
	return int(binary.LittleEndian.Uint64(padded[:]))
}

// open returns where the value's elements start, their width and their number, which
// is zero if the value is of another type.
func (f flex) open(kind byte) (start, width, n int) {
	if f.description>>2 != kind {
		return 0, 0, 0
	}
	start, width = f.at-f.number(f.at, f.slot), 1<<(f.description&3)
	return start, width, f.number(start-width, width)
}

func (f flex) text() string {
	start, _, n := f.open(flexString)
	return string(slices.Clip(f.buffer[start:min(start+maxText, len(f.buffer))])[:n])
}

func (f flex) entries() iter.Seq2[[]byte, flex] {
	return func(yield func([]byte, flex) bool) {
		start, width, n := f.open(flexMap)
		for i := range min(n, maxEntries) {
			keys, keyWidth := start-3*width-f.number(start-3*width, width), f.number(start-2*width, width)
			key := f.buffer[keys+i*keyWidth-f.number(keys+i*keyWidth, keyWidth):]
			key, _, _ = bytes.Cut(key[:min(len(key), maxText)], []byte{0})
			if !yield(key, flex{f.buffer, start + i*width, width, f.buffer[start+n*width+i]}) {
				return
			}
		}
	}
}

func (f flex) get(name string) flex {
	for key, value := range f.entries() {
		if string(key) == name {
			return value
		}
	}
	return flex{}
}

// containers maps the names of virtual chunk containers to their prefixes.
type containers map[string]string

func parseContainers(config []byte) (found containers, err error) {
	defer catchDamage(&err)
	found, end := containers{}, len(config)
	width := int(config[end-1])
	root := flex{slices.Clip(config), end - 2 - width, width, config[end-2]}
	for _, container := range root.get("virtual_chunk_containers").entries() {
		if name := container.get("name").text(); name != "" {
			found[name] = container.get("url_prefix").text()
		}
	}
	return found, nil
}

// expand makes a location absolute.
func (c containers) expand(location string) (string, error) {
	relative, ok := strings.CutPrefix(location, "vcc://")
	if !ok {
		return location, nil
	}
	name, rest, _ := strings.Cut(relative, "/")
	if c[name] == "" {
		return "", fmt.Errorf("the repository's configuration has no virtual chunk container %.100q", name)
	}
	return strings.TrimSuffix(c[name], "/") + "/" + rest, nil
}
