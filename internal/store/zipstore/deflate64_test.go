package zipstore

import (
	"archive/zip"
	"bytes"
	"compress/flate"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"testing/iotest"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// tests/test_zip.py has the archives that 7-Zip writes, with their long distances.

// skewed has codes of all lengths, and no match of 258 bytes, on which the formats differ.
func skewed(size int) []byte {
	random, data := rand.New(rand.NewPCG(1, 2)), make([]byte, size)
	for i := range data {
		data[i] = byte(8 * random.ExpFloat64())
	}
	return data
}

func deflated(t testing.TB, data []byte, level int) []byte {
	var stream bytes.Buffer
	w, err := flate.NewWriter(&stream, level)
	storetest.Must(t, err)
	_, err = w.Write(data)
	storetest.Must(t, errors.Join(err, w.Close()))
	return stream.Bytes()
}

func TestDeflate64ReadsEachKindOfBlock(t *testing.T) {
	for _, level := range []int{flate.NoCompression, flate.HuffmanOnly, flate.DefaultCompression} {
		for _, size := range []int{0, 20, 6 * window64} {
			data := skewed(size)
			got, err := io.ReadAll(newInflater64(bytes.NewReader(deflated(t, data, level))))
			if err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d bytes at level %d: got %d, %v", size, level, len(got), err)
			}
		}
	}
}

// longest is a fixed block that Info-ZIP's unzip reads as "ab" 32,770 times and then
// "abab": a match of 65,538 bytes, and one at a distance of 65,536. 7-Zip writes no such length.
var longest = []byte("\x4b\x4c\x1a\xfd\xff\x87\xa0\xff\xff\x03\x00")

func TestDeflate64AtItsLimits(t *testing.T) {
	got, err := io.ReadAll(newInflater64(bytes.NewReader(longest)))
	if err != nil || !bytes.Equal(got, bytes.Repeat([]byte("ab"), 32772)) {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
}

func TestDeflate64ReportsWhyItsInputEnded(t *testing.T) {
	stream, failure := deflated(t, skewed(300), flate.DefaultCompression), errors.New("no answer")
	for n := range stream {
		_, cut := io.ReadAll(newInflater64(bytes.NewReader(stream[:n])))
		_, failed := io.ReadAll(newInflater64(io.MultiReader(bytes.NewReader(stream[:n]), iotest.ErrReader(failure))))
		if !errors.Is(cut, io.ErrUnexpectedEOF) || !errors.Is(failed, failure) {
			t.Fatalf("after %d bytes: got %v and %v", n, cut, failed)
		}
	}
}

func TestAZip64LocatorThatCountsNoDisks(t *testing.T) {
	le := binary.LittleEndian
	plain := pack(t, zip.Store, "k", "data")
	at := len(plain) - 22
	end := plain[at:]
	archive := append(bytes.Clone(plain[:at]), "PK\x06\x06"...)
	archive = le.AppendUint64(archive, 44)                                       // the record's size
	archive = append(archive, make([]byte, 12)...)                               // versions and disks
	for _, n := range []uint32{1, 1, le.Uint32(end[12:]), le.Uint32(end[16:])} { // entries, and the directory's size and place
		archive = le.AppendUint64(archive, uint64(n))
	}
	locator := le.AppendUint32(le.AppendUint64([]byte("PK\x06\x07\x00\x00\x00\x00"), uint64(at)), 0)
	copy(end[8:20], bytes.Repeat([]byte{0xff}, 12))
	archive = append(append(archive, locator...), end...)
	storetest.WantObject(t, mustOpen(t, save(t, archive)), "k", []byte("data"))
	storetest.WantObject(t, newBucket(t, archive).open(), "k", []byte("data"))

	data, _, err := mustOpen(t, save(t, pack(t, zip.Store, "k", string(locator)))).Get(t.Context(), "k", store.Request{})
	if err != nil || !bytes.Equal(data, locator) {
		t.Errorf("an entry that looks like a locator became %q, %v", data, err)
	}
}

func FuzzDeflate64(f *testing.F) {
	f.Add(longest)
	f.Add(deflated(f, skewed(300), flate.DefaultCompression))
	f.Add(deflated(f, skewed(30), flate.NoCompression))
	f.Fuzz(func(t *testing.T, stream []byte) {
		n, _ := io.Copy(io.Discard, newInflater64(bytes.NewReader(stream)))
		if n/maxRatio64 > int64(len(stream)) {
			t.Errorf("%d bytes became %d", len(stream), n)
		}
	})
}
