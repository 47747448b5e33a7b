package offload_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"unsafe"

	"github.com/zarrfs/zarrfs/internal/chain"
	"github.com/zarrfs/zarrfs/internal/offload/kernels"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// compileScreens builds the screens' own source for the CPU, where an invalid access
// or an overflow ends the program and fails the test.
func compileScreens(t *testing.T) func(chain.Format, []byte, kernels.Screen) bool {
	t.Helper()
	if _, err := exec.LookPath("g++"); err != nil {
		t.Skip(err)
	}
	// Go's test cache knows only of the files that this process has read.
	dir := t.TempDir()
	storetest.Must(t, os.CopyFS(dir, os.DirFS("kernels")))
	program := filepath.Join(dir, "screen")
	said, err := exec.Command("g++", "-std=c++17", "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover",
		"-o", program, filepath.Join(dir, "testdata/screen.cc")).CombinedOutput()
	if err == nil {
		said, err = exec.Command(program, "sizes").CombinedOutput()
	}
	want := fmt.Sprint(kernels.ZstdTeam, kernels.LZ4Team, kernels.DeflateTeam, kernels.Group, kernels.Margin,
		unsafe.Sizeof(kernels.Screen{}), kernels.NoteSize)
	if err != nil || string(said) != want {
		t.Fatalf("want the sizes %s, got %v: %s", want, err, said)
	}

	cmd := exec.Command(program)
	cmd.Stderr = os.Stderr
	streams, err := cmd.StdinPipe()
	storetest.Must(t, err)
	verdicts, err := cmd.StdoutPipe()
	storetest.Must(t, err)
	storetest.Must(t, cmd.Start())
	t.Cleanup(func() {
		streams.Close()
		storetest.Must(t, cmd.Wait())
	})
	var mu sync.Mutex
	return func(format chain.Format, src []byte, op kernels.Screen) bool {
		mu.Lock()
		defer mu.Unlock()
		var request []byte
		for _, word := range []int64{int64(format), op.Size, op.Decoded, op.Blocks, int64(op.Src % 16)} {
			request = binary.NativeEndian.AppendUint32(request, uint32(word))
		}
		var verdict [1]byte
		// The clean-up reports a program that has ended.
		_, _ = streams.Write(append(request, src...))
		_, _ = io.ReadFull(verdicts, verdict[:])
		return verdict[0] == 1
	}
}
