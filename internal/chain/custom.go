package chain

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
	"github.com/zarrfs/zarrfs/internal/chain/compress"
	"github.com/zarrfs/zarrfs/internal/panics"
)

// Custom is a bytes-to-bytes codec that a program has brought. Package codec has
// its contract.
type Custom interface {
	Encode(dst, src []byte) ([]byte, error)
	Decode(dst, src []byte) (int, error)
	MaxEncodedSize(size int64) int64
}

// Buffers are as large as a codec's bound, so one that says "anything" gets these.
const (
	maxCustomGrowth  = 16
	customHeaderRoom = 1 << 20
)

var customs sync.Map // from a name to its definition

// Register makes a name mean a codec, in both Zarr formats.
func Register(name string, configure func(config json.RawMessage) (Custom, error)) error {
	if name == "" || configure == nil {
		return errors.New("a codec needs a name and a function")
	}
	d := definition{role: bytesToBytes, bind: func(b *binder, p *params) (err error) {
		defer panics.Contain(&err)
		config, err := json.Marshal(p.fields)
		if err != nil {
			return err
		}
		if p.fields == nil {
			config = []byte("{}")
		}
		c, err := configure(config)
		if err == nil && c == nil {
			err = errors.New("its function returned no codec")
		}
		b.add(customStage{c})
		return err
	}}
	bare := strings.TrimPrefix(name, "numcodecs.")
	if _, builtIn := known[bare]; builtIn || bare == "pickle" {
		return fmt.Errorf("the codec %q is built in", name)
	}
	if _, taken := customs.LoadOrStore(name, d); taken {
		return fmt.Errorf("the codec %q is already registered", name)
	}
	return nil
}

// registered finds a custom codec, also as zarr-python names one of numcodecs in v3.
func registered(spelling string) (definition, bool) {
	d, ok := customs.Load(spelling)
	if !ok {
		d, ok = customs.Load(strings.TrimPrefix(spelling, "numcodecs."))
	}
	found, _ := d.(definition)
	return found, ok
}

// customStage holds a codec to its contract, so that its faults are errors.
type customStage struct{ Custom }

// bound is what the codec promises, within what any buffer is worth.
func (s customStage) bound(size int64) int64 {
	return max(0, min(s.MaxEncodedSize(size), maxCustomGrowth*size+customHeaderRoom))
}

func (s customStage) encodedForm(f form) (_ form, err error) {
	defer panics.Contain(&err)
	return form{size: s.bound(f.size)}, nil
}

// encode stores nothing that could not be read back. The codec never sees what dst
// holds, which may be a shard's other chunks.
func (s customStage) encode(dst, src []byte, f form) (_ []byte, err error) {
	defer panics.Contain(&err)
	encoded, err := s.Encode(dst[len(dst):], src)
	if err != nil {
		return nil, err
	}
	if n, most := int64(len(encoded)), s.bound(int64(len(src))); n > most || n == 0 && len(src) > 0 {
		return nil, fmt.Errorf("made %d bytes, but may make from 1 to %d", n, most)
	}
	check := buffers.Get(len(src))
	defer check.Release()
	back := check.Bytes[:len(src)]
	for i, b := range src {
		back[i] = ^b // so that a byte that is left alone differs
	}
	if n, err := s.decode(back, encoded, f); err != nil || !bytes.Equal(back[:n], src) {
		return nil, errors.Join(errors.New("does not decode what it has encoded"), err)
	}
	return append(dst, encoded...), nil
}

func (s customStage) decode(dst, src []byte, _ form) (n int, err error) {
	defer panics.Contain(&err)
	n, err = s.Decode(slices.Clip(dst), slices.Clip(src))
	if errors.Is(err, io.ErrShortBuffer) || err == nil && (n < 0 || n > len(dst)) {
		return 0, compress.ErrTooLong
	}
	if err != nil {
		// Its identity must not pass for one of ours, such as a missing chunk.
		return 0, errors.New(err.Error())
	}
	return n, nil
}
