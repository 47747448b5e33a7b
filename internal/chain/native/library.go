package native

import (
	"errors"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
)

// recheck is how long a library is taken to be missing. A store may have thousands of
// arrays that need it, and the user may install it at any time.
const recheck = 2 * time.Second

// missingError is a library's absence, and says how to install it.
type missingError string

func (e missingError) Error() string      { return string(e) }
func (missingError) Is(target error) bool { return target == ErrUnavailable }

// IsMissing tells a library's absence from a passing failure to look for it.
func IsMissing(err error) bool { return errors.As(err, new(missingError)) }

type finding struct {
	mu   sync.Mutex
	path string
	err  error
	at   time.Time
}

var findings sync.Map // from a format to its *finding

// Library returns the path of the library that decodes a format, or why there is none.
func Library(format clib.Format) (string, error) {
	entry, _ := findings.LoadOrStore(format, new(finding))
	f, _ := entry.(*finding)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.path == "" && (!IsMissing(f.err) || time.Since(f.at) > recheck) {
		f.path, f.err = shared.run(clib.Job{Format: format}, nil, nil)
		f.at = time.Now()
	}
	return f.path, f.err
}
