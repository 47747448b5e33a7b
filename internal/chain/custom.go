package chain

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/zarrfs/zarrfs/internal/chain/compress"
)

// Custom is a bytes-to-bytes codec that a program has brought. Package codec has
// its contract.
type Custom interface {
	Encode(dst, src []byte) ([]byte, error)
	Decode(dst, src []byte) (int, error)
	MaxEncodedSize(size int64) int64
}

var customs sync.Map // from a name to its definition

// Register makes a name mean a codec, in both Zarr formats.
func Register(name string, configure func(config json.RawMessage) (Custom, error)) error {
	if name == "" || configure == nil {
		return errors.New("a codec needs a name and a function")
	}
	d := definition{role: bytesToBytes, bind: func(b *binder, p *params) (err error) {
		defer contain(&err)
		config, err := json.Marshal(p.fields)
		if err != nil {
			return err
		}
		if p.fields == nil {
			config = []byte("{}")
		}
		c, err := configure(config)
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

func (s customStage) encodedForm(f form) (_ form, err error) {
	defer contain(&err)
	return form{size: max(0, s.MaxEncodedSize(f.size))}, nil
}

func (s customStage) encode(dst, src []byte, _ form) (encoded []byte, err error) {
	defer contain(&err)
	encoded, err = s.Encode(dst, src)
	// What is stored beyond the bound could not be read back.
	if n, most := int64(len(encoded)-len(dst)), s.MaxEncodedSize(int64(len(src))); err == nil && (n < 0 || n > most) {
		return nil, fmt.Errorf("made %d bytes, but promised at most %d", n, most)
	}
	return encoded, err
}

func (s customStage) decode(dst, src []byte, _ form) (n int, err error) {
	defer contain(&err)
	n, err = s.Decode(dst[:len(dst):len(dst)], src)
	if errors.Is(err, io.ErrShortBuffer) || err == nil && (n < 0 || n > len(dst)) {
		return 0, compress.ErrTooLong
	}
	return n, err
}

func contain(err *error) {
	if p := recover(); p != nil {
		*err = fmt.Errorf("panic: %v", p)
	}
}
