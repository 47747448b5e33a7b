package zipstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/zarrfs/zarrfs/internal/store"
)

const (
	// windowSize is the most that one request for a directory or a streamed entry asks for.
	windowSize = 8 << 20
	// tailSize holds the end of an archive, and the directory of about 200 entries.
	tailSize = 16 << 10
	// maxDirectory bounds the directory, at about three million entries.
	maxDirectory = 256 << 20
	// minRecord is the least that an entry takes of it.
	minRecord = 46
)

var errLargeDirectory = fmt.Errorf("its directory exceeds the limit of %d MiB", maxDirectory>>20)

// fetchError is a failure of the store that holds an archive, and says nothing of the archive.
type fetchError struct{ error }

func (e fetchError) Unwrap() error { return e.error }

func isFetchError(err error) bool {
	_, is := errors.AsType[fetchError](err)
	return is
}

// holder is one version of an archive, as an object of another store.
type holder struct {
	store store.Store
	key   string
	info  store.Info
}

// fetch fails with errReplaced rather than give bytes of another version.
func (h holder) fetch(ctx context.Context, offset, length int64, buffer []byte) ([]byte, error) {
	if offset < 0 || length > h.info.Size-offset {
		return nil, io.ErrUnexpectedEOF
	}
	if length == 0 {
		return buffer[:0], nil
	}
	data, info, err := h.store.Get(ctx, h.key, store.Request{Offset: offset, Length: length, If: h.info.Version, Buffer: buffer})
	if errors.Is(err, store.ErrChanged) || errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrRange) || err == nil && info.Size != h.info.Size {
		err = errReplaced
	}
	if err != nil {
		return nil, fetchError{err}
	}
	return data, nil
}

// window reads a part of an archive from start to end, in few requests.
type window struct {
	fetch     func(offset, length int64) ([]byte, error)
	held      []byte
	next, end int64 // of what follows held
}

func (w *window) Read(p []byte) (n int, err error) {
	if len(w.held) == 0 {
		if w.next >= w.end {
			return 0, io.EOF
		}
		if w.held, err = w.fetch(w.next, min(w.end-w.next, windowSize)); err != nil {
			return 0, err
		}
		w.next += int64(len(w.held))
	}
	n = copy(p, w.held)
	w.held = w.held[n:]
	return n, nil
}

// directoryReader gives package zip the end and the directory of an archive.
//
// That package reads an entry in many small steps and with no context, and keeps the
// entry's place to itself. So once fetch is nil, a read only fails with its offset.
type directoryReader struct {
	fetch         func(offset, length int64) ([]byte, error)
	size, fetched int64
	held          []byte
	heldAt        int64
}

// offsetError is where a directoryReader was asked to read.
type offsetError int64

func (e offsetError) Error() string { return fmt.Sprint("a read at ", int64(e)) }

func (d *directoryReader) ReadAt(p []byte, offset int64) (n int, err error) {
	switch {
	case d.fetch == nil:
		return 0, offsetError(offset)
	case offset < 0 || offset >= d.size:
		return 0, io.EOF
	}
	if end := offset + min(int64(len(p)), d.size-offset); offset < d.heldAt || end > d.heldAt+int64(len(d.held)) {
		length := min(d.size-offset, windowSize)
		if d.fetched += length; d.fetched > maxDirectory {
			return 0, errLargeDirectory
		}
		if d.held, err = d.fetch(offset, length); err != nil {
			return 0, err
		}
		d.heldAt = offset
	}
	if n = copy(p, d.held[offset-d.heldAt:]); claimsTooManyEntries(p[:n]) {
		return 0, errLargeDirectory
	} else if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// claimsTooManyEntries looks for a zip64 end record. Package zip makes room for as many
// entries as that claims, if the size allows, and a server can claim any size.
func claimsTooManyEntries(record []byte) bool {
	const length, countAt = 56, 32
	return len(record) == length && bytes.HasPrefix(record, []byte("PK\x06\x06")) &&
		binary.LittleEndian.Uint64(record[countAt:]) > maxDirectory/minRecord
}
