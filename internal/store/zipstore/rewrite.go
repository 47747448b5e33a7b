package zipstore

import (
	"archive/zip"
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	writeBuffer = 1 << 20

	flagDescriptor = 1 << 3 // sizes follow the data
	flagUTF8       = 1 << 11
	zip64Field     = 1
	baseVersion    = 20 // of the format, needed to read an entry
)

// rewrite writes an archive with the staged changes. Other entries are copied as
// they are, still compressed, except those that a later duplicate hid.
func rewrite(out io.Writer, a *archive, st *stage) error {
	w := zip.NewWriter(bufio.NewWriterSize(out, writeBuffer))
	buffer := make([]byte, writeBuffer)
	for _, f := range a.reader.File {
		if key, ok := a.key(f); ok {
			if _, changed := st.changes[key]; changed || a.objects[key].File != f {
				continue
			}
		}
		if err := copyEntry(w, f, buffer); err != nil {
			return fmt.Errorf("copy entry %q: %w", f.Name, err)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(st.changes)) {
		if c := st.changes[key]; c.info.Version != store.Absent {
			if err := writeEntry(w, newHeader(a.top+key, c), st.content(c), buffer); err != nil {
				return fmt.Errorf("write entry %q: %w", key, err)
			}
		}
	}
	return errors.Join(w.SetComment(a.reader.Comment), w.Close())
}

// newHeader describes a stored entry: chunks are compressed already, and a shard
// must be readable in parts.
func newHeader(name string, c change) zip.FileHeader {
	size := uint64(c.info.Size)
	h := zip.FileHeader{
		Name: name, Method: zip.Store, Flags: flagUTF8, CRC32: c.crc,
		CreatorVersion: baseVersion, ReaderVersion: baseVersion,
		CompressedSize64: size, UncompressedSize64: size,
	}
	h.SetMode(0o644)
	h.SetModTime(c.info.Modified) // CreateRaw ignores the field that supersedes this
	return h
}

func copyEntry(w *zip.Writer, f *zip.File, buffer []byte) error {
	h := f.FileHeader
	h.Extra = withoutZip64(h.Extra)
	if strings.HasSuffix(h.Name, "/") {
		// Java deflates a folder's empty content, but Go will write none.
		h.Method, h.CRC32, h.CompressedSize64, h.UncompressedSize64 = zip.Store, 0, 0, 0
		h.Flags &^= flagDescriptor
	}
	raw, err := f.OpenRaw()
	if err != nil {
		return err
	}
	return writeEntry(w, h, raw, buffer)
}

func writeEntry(w *zip.Writer, h zip.FileHeader, raw io.Reader, buffer []byte) error {
	size := int64(h.CompressedSize64)
	if max(h.CompressedSize64, h.UncompressedSize64) >= math.MaxUint32 {
		h.Flags |= flagDescriptor // the only place where Go puts such sizes beside the data
	}
	entry, err := w.CreateRaw(&h)
	if err != nil {
		return err
	}
	n, err := io.CopyBuffer(entry, io.LimitReader(raw, size), buffer)
	if err == nil && n != size {
		return io.ErrUnexpectedEOF
	}
	return err
}

// withoutZip64 drops the extra field that holds an entry's old offset. The writer
// appends a new one where needed, and readers would believe the first.
func withoutZip64(extra []byte) (kept []byte) {
	for len(extra) >= 4 {
		end := 4 + int(binary.LittleEndian.Uint16(extra[2:]))
		if end > len(extra) {
			break
		}
		if binary.LittleEndian.Uint16(extra) != zip64Field {
			kept = append(kept, extra[:end]...)
		}
		extra = extra[end:]
	}
	return kept
}
