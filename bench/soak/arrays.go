package main

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// flatChunk is the bytes in a chunk of the arrays that get damaged.
const flatChunk = 256 << 10

// array is a uint16 array and what it must hold. Each byte of want has at most
// one writer, and only that writer reads it while the workers run.
type array struct {
	name string
	want []byte
}

func (s *soak) arrays() []*array {
	return slices.Concat(s.sources, s.sinks, []*array{s.damaged, s.owned})
}

func (s *soak) createArrays() error {
	if err := os.Mkdir(s.store(), 0o700); err != nil {
		return err
	}
	rng := s.random(0)
	var err error
	create := func(name string, flags ...string) *array {
		if err == nil {
			_, err = s.zarrfs(slices.Concat([]string{"create", s.store(), name, "--dtype", "uint16"}, flags)...)
		}
		a := &array{name, make([]byte, s.size<<20)}
		scribble(rng, a.want)
		return a
	}
	cube := fmt.Sprintf("--shape=%d,256,512", s.size*4)
	for _, layout := range [][]string{
		{"planes", cube, "--chunks=1,256,512", "--codec=blosc:lz4:5:shuffle"},
		{"tiles", cube, "--chunks=4,100,200", "--codec=zstd", "--fill=7"},
		{"shards", cube, "--chunks=2,64,128", "--shards=4,192,256", "--codec=blosc:zstd:1:bitshuffle"},
		{"series", cube, "--chunks=64,32,32", "--codec=zstd", "--format=2"},
	} {
		s.sources = append(s.sources, create("read-"+layout[0], layout[1:]...))
		s.sinks = append(s.sinks, create("write-"+layout[0], layout[1:]...))
	}
	flat := []string{fmt.Sprint("--shape=", s.size<<19), fmt.Sprint("--chunks=", flatChunk/2), "--codec=zstd"}
	s.damaged, s.owned = create("read-damaged", flat...), create("write-damaged", flat...)
	return err
}

// scribble makes data that compresses to about half.
func scribble(rng *rand.Rand, p []byte) {
	var word [8]byte
	for at := 0; at < len(p); at += len(word) {
		binary.LittleEndian.PutUint64(word[:], rng.Uint64()&0x01ff01ff01ff01ff)
		copy(p[at:], word[:])
	}
}

func (s *soak) fillArrays() error {
	for _, a := range s.arrays() {
		if err := os.WriteFile(s.local.file(a), a.want, 0); err != nil {
			return err
		}
	}
	return nil
}

// checkStore follows the unmount.
func (s *soak) checkStore() error {
	for _, a := range s.arrays() {
		got, err := s.zarrfs("cat", s.store(), a.name)
		if err != nil {
			return err
		}
		if err := compare(got, a.want, 0); err != nil {
			return fmt.Errorf("%s in the store: %w", a.name, err)
		}
	}
	return filepath.WalkDir(s.store(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		metadata := slices.Contains([]string{"zarr.json", ".zarray", ".zattrs", ".zgroup"}, entry.Name())
		if !metadata && strings.Trim(entry.Name(), "0123456789.") != "" {
			return fmt.Errorf("%s outlived the unmount", path)
		}
		return nil
	})
}

func compare(got, want []byte, off int) error {
	if bytes.Equal(got, want) {
		return nil
	}
	if len(got) != len(want) {
		return fmt.Errorf("%d bytes at %d, want %d", len(got), off, len(want))
	}
	at := 0
	for got[at] == want[at] {
		at++
	}
	return fmt.Errorf("wrong byte at %d: %#x, want %#x", off+at, got[at], want[at])
}
