package zipstore

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/klauspost/compress/flate"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/diskfile"
)

// flagEncrypted is a bit of an entry's flags.
const flagEncrypted = 1 << 0

// methods holds the reader of each compression method, and the most that it can
// expand its input.
var methods = map[uint16]struct {
	open     zip.Decompressor
	maxRatio uint64
}{
	zip.Store:       {io.NopCloser, 1},
	zip.Deflate:     {flate.NewReader, 1032},
	methodDeflate64: {newInflater64, maxRatio64},
}

// archive is one version of the zip file, open and indexed.
type archive struct {
	file    diskfile.File
	reader  *zip.Reader
	names   naming
	top     string // the folder that holds the store, with its slash, or ""
	objects map[string]object
	keys    []string // of objects, sorted
}

// object is the entry that wins a key.
type object struct {
	*zip.File
	// version does not rest on the CRC: all chunks of one size that end in their
	// own CRC-32 have the same one.
	version store.Version
	open    func() (io.ReadCloser, error) // nil for the File's own
}

func (o object) info() store.Info {
	return store.Info{Size: int64(o.UncompressedSize64), Version: o.version, Modified: o.Modified}
}

// openArchive leaves the indexing to the caller.
func openArchive(path string) (*archive, error) {
	file, err := diskfile.Open(path)
	if err != nil {
		return nil, err
	}
	reader, err := readDirectory(file, file.Info.Size)
	if err != nil {
		file.Close()
		return nil, err
	}
	return &archive{file: file, reader: reader, names: newNaming(reader.File)}, nil
}

func readDirectory(file io.ReaderAt, size int64) (*zip.Reader, error) {
	source := &oneDisk{ReaderAt: file}
	reader, err := zip.NewReader(source, size)
	source.opened = true
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) { // naming deals with those
		return nil, fmt.Errorf("neither a directory nor a complete zip file: %w", err)
	}
	for number, method := range methods {
		reader.RegisterDecompressor(number, method.open)
	}
	room := uint64(size)
	for _, f := range reader.File {
		if f.CompressedSize64 > room {
			return nil, errors.New("the zip file's entries overlap or run past its end")
		}
		room -= f.CompressedSize64
	}
	return reader, nil
}

// oneDisk mends the zip64 locator of Windows' large archives, which counts no disks.
// archive/zip reads that record by itself, and ignores it unless it counts one.
type oneDisk struct {
	io.ReaderAt
	opened bool // what is read from now on is data
}

func (d *oneDisk) ReadAt(p []byte, offset int64) (int, error) {
	const locatorSize, disksAt = 20, 16
	n, err := d.ReaderAt.ReadAt(p, offset)
	if !d.opened && n == locatorSize && string(p[:4]) == "PK\x06\x07" && p[disksAt] == 0 {
		p[disksAt] = 1
	}
	return n, err
}

// topFolder returns the one folder that holds every entry, or "".
func (a *archive) topFolder() string {
	top := ""
	for _, f := range a.reader.File {
		key, ok := a.names.key(f)
		if !ok || key == ".DS_Store" {
			continue
		}
		folder, _, nested := strings.Cut(key, "/")
		if !nested || top != "" && top != folder {
			return ""
		}
		top = folder
	}
	return store.DirPrefix(top)
}

// index finds the objects under top. Of entries with one name the last wins,
// because writers replace an entry by appending.
func (a *archive) index(top string) {
	a.top, a.objects = top, make(map[string]object, len(a.reader.File))
	for i, f := range a.reader.File {
		if key, ok := a.key(f); ok {
			a.objects[key] = object{File: f, version: store.Version(fmt.Sprint(a.file.Info.Version, "#", i))}
		}
	}
	a.keys = slices.Sorted(maps.Keys(a.objects))
}

func (a *archive) key(f *zip.File) (string, bool) {
	key, ok := a.names.key(f)
	key, inside := strings.CutPrefix(key, a.top)
	return key, ok && inside
}

// check refuses an entry whose bytes we cannot give, before its size is trusted.
func (o object) check() error {
	method, known := methods[o.Method]
	switch {
	case o.Flags&flagEncrypted != 0:
		return errors.New("the zip entry is encrypted")
	case o.Mode()&fs.ModeSymlink != 0:
		return errors.New("the zip entry is a symbolic link")
	case !known:
		return fmt.Errorf("the zip entry uses compression method %d; only stored, Deflate and Deflate64 entries can be read", o.Method)
	case o.Method == zip.Store && o.UncompressedSize64 != o.CompressedSize64,
		o.UncompressedSize64/method.maxRatio > o.CompressedSize64:
		return fmt.Errorf("the zip entry claims %d bytes but stores %d", o.UncompressedSize64, o.CompressedSize64)
	}
	return nil
}

// readAll fills p, which has the entry's size, and checks the CRC.
func (o object) readAll(p []byte) error {
	return o.stream(func(r io.Reader) error {
		_, err := io.ReadFull(r, p)
		return err
	})
}

// stream lets consume read the entry, then checks its length and CRC.
func (o object) stream(consume func(io.Reader) error) error {
	if o.open == nil {
		o.open = o.Open
	}
	r, err := o.open()
	if err != nil {
		return err
	}
	if err = consume(r); err == nil {
		_, err = io.Copy(io.Discard, r) // the checks are made at the end
	}
	return errors.Join(err, r.Close())
}
