package icechunk

import (
	"bytes"
	"context"
	"encoding/base32"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/klauspost/compress/zstd"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/reference"
)

// Every metadata file starts with the magic, 24 bytes that name its writer, and a
// byte each for its format, its kind and its compression.
const (
	magic      = "ICE🧊CHUNK"
	headerSize = len(magic) + 24 + 3

	snapshotFile = 1
	manifestFile = 2
	repoFile     = 6

	// maxPayload is the most that FlatBuffers can address.
	maxPayload = 1<<31 - 1
	// maxWindow is what zstd's highest level uses.
	maxWindow = 128 << 20
)

// objectID names a snapshot, a manifest or a chunk file.
type objectID [12]byte

var crockford = base32.NewEncoding("0123456789ABCDEFGHJKMNPQRSTVWXYZ").WithPadding(base32.NoPadding)

func (id objectID) String() string { return crockford.EncodeToString(id[:]) }

func parseID(text string) (id objectID, ok bool) {
	text = strings.ToUpper(text)
	decoded, _ := crockford.DecodeString(text)
	copy(id[:], decoded)
	return id, id.String() == text
}

// fetch reads a metadata file that has to exist.
func fetch(ctx context.Context, s store.Store, key string, limit int64) ([]byte, error) {
	file, _, err := s.Get(ctx, key, store.Request{Limit: limit})
	if errors.Is(err, store.ErrTooLarge) {
		return nil, fmt.Errorf("%s: %w", key, tooLarge(limit))
	}
	return file, reference.Required(err)
}

func tooLarge(limit int64) error {
	return fmt.Errorf("it needs over %d MiB of memory; a larger --cache allows more", limit>>20)
}

// unpack returns the FlatBuffer in a metadata file, if it has at most limit bytes.
func unpack(file []byte, kind byte, limit int64) ([]byte, error) {
	if len(file) < headerSize || !bytes.HasPrefix(file, []byte(magic)) {
		return nil, errors.New("not a file of Icechunk's")
	}
	format, actual, compression := file[headerSize-3], file[headerSize-2], file[headerSize-1]
	switch {
	case format != 1 && format != 2:
		return nil, fmt.Errorf("Icechunk format %d is not supported; 1 and 2 are", format) //nolint:staticcheck // a name
	case actual != kind:
		return nil, fmt.Errorf("a file of kind %d in place of kind %d", actual, kind)
	case compression == 0:
		return file[headerSize:], nil
	case compression != 1:
		return nil, fmt.Errorf("unknown compression %d", compression)
	}
	return inflate(file[headerSize:], min(limit, maxPayload))
}

// inflate streams, because older writers do not record the size.
func inflate(frame []byte, limit int64) ([]byte, error) {
	decoder, err := zstd.NewReader(bytes.NewReader(frame),
		zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(maxWindow))
	if err != nil {
		return nil, err
	}
	defer decoder.Close()
	payload, err := io.ReadAll(io.LimitReader(decoder, limit+1))
	if err != nil {
		return nil, fmt.Errorf("%w: zstd: %s", errDamaged, err.Error())
	}
	if int64(len(payload)) > limit {
		return nil, tooLarge(limit)
	}
	return payload, nil
}
