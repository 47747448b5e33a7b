package native

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/chain/native/clib"
)

const (
	obedient = clib.Format("obedient")
	hungSize = 13
)

// This runs ahead of init, so decoder processes have it too.
var _ = func() bool {
	load = func(f clib.Format) (decodeFunc, string, error) {
		if f != obedient {
			return nil, "", errors.New("run `install it`")
		}
		return obey, "libobedient.so", nil
	}
	return true
}()

// obey does what a stream says, or else repeats it.
func obey(dst, src []byte, _ *clib.Job) error {
	switch string(src) {
	case "crash":
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
		fallthrough
	case "hang":
		time.Sleep(time.Hour)
	case "refuse":
		return errors.New("is nonsense")
	case "gorge":
		_, err := unix.Mmap(-1, 0, 2*baseAllowance, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
		return err
	}
	copy(dst, bytes.Repeat(src, len(dst)/len(src)+1))
	return nil
}

func testPool(size int) *pool {
	p := newPool(size)
	p.patience = func(size int) time.Duration {
		if size == hungSize {
			return 200 * time.Millisecond
		}
		return time.Hour
	}
	return p
}

func checkSound(t *testing.T, p *pool, size int) {
	t.Helper()
	head, tail := fmt.Append(nil, size), []byte("/")
	got := make([]byte, size)
	_, err := p.run(clib.Job{Format: obedient}, got, [][]byte{head, nil, tail})
	if want := bytes.Repeat(append(head, tail...), size)[:size]; err != nil || !bytes.Equal(got, want) {
		t.Errorf("a sound chunk of %d bytes gave %.20q, %v", size, got, err)
	}
}

func TestAChunkFailsAlone(t *testing.T) {
	p := testPool(3)
	var all sync.WaitGroup
	for stream, want := range map[string]string{
		"crash": "decoder crashed: signal: killed", "hang": "did not finish", "refuse": "is nonsense", "gorge": "cannot allocate memory",
	} {
		all.Go(func() {
			dst := make([]byte, 100)
			if stream == "hang" {
				dst = dst[:hungSize]
			}
			_, err := p.run(clib.Job{Format: obedient}, dst, [][]byte{[]byte(stream)})
			if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, ErrUnavailable) {
				t.Errorf("%s: got %v, want %q", stream, err, want)
			}
			checkSound(t, p, 100)
		})
	}
	for size := 1; size < 1<<20; size *= 3 {
		all.Go(func() { checkSound(t, p, size) })
	}
	all.Wait()
}

func TestAnIdleDecoderMayBeKilled(t *testing.T) {
	p := testPool(1)
	p.linger = time.Hour
	checkSound(t, p, 10)
	first := p.idle[0]
	checkSound(t, p, 10)
	if len(p.idle) != 1 || p.idle[0] != first {
		t.Error("the decoder was not used again")
	}
	first.child.Kill()
	checkSound(t, p, 10)
}

func TestAnIdleDecoderEnds(t *testing.T) {
	p := testPool(1)
	proc, err := start()
	if err != nil {
		t.Fatal(err)
	}
	p.linger = 0
	p.putIdle(proc)
	for unix.Kill(proc.child.PID(), 0) == nil {
		time.Sleep(time.Millisecond)
	}
	checkSound(t, p, 10)
}

func TestADecoderEndsWithItsParent(t *testing.T) {
	proc, err := start()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := proc.run(clib.Job{Format: obedient}, make([]byte, 1), [][]byte{[]byte("hang")}, 100*time.Millisecond); err == nil {
		t.Error("it did not hang")
	}
	_ = proc.socket.Close() // as this process's end would
	t.Log("it ended with", proc.child.Wait())
}

func TestAMissingLibraryIsNoDamage(t *testing.T) {
	if path, err := Library(obedient); path != "libobedient.so" || err != nil {
		t.Errorf("got %q, %v", path, err)
	}
	_, lookedFor := Library(clib.ZFP)
	for _, err := range []error{lookedFor, Decode(make([]byte, 1), clib.Job{Format: clib.ZFP}, []byte{1})} {
		if !IsMissing(err) || !errors.Is(err, ErrUnavailable) || err.Error() != "run `install it`" {
			t.Errorf("got %v", err)
		}
	}
}
