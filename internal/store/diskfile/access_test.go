package diskfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestACopyIsPrivateFromItsCreation(t *testing.T) {
	path := target(t)
	storetest.Must(t, os.Chmod(path, 0o640))
	created := fs.ModePerm
	sys.open = func(name string, flags int, mode fs.FileMode) (*os.File, error) {
		if name == path+tempSuffix {
			created = mode
		}
		return os.OpenFile(name, flags, mode)
	}
	storetest.Must(t, put(t.Context(), path, []byte("new")))
	if info, err := os.Stat(path); err != nil || created != 0o600 || info.Mode() != 0o640 {
		t.Errorf("created with mode %v, and ended as %v, %v", created, info, err)
	}
}

// readableBy returns an access list that lets in the owner and one other user.
func readableBy(user uint32) []byte {
	const nobody = ^uint32(0)
	acl, _ := binary.Append([]byte{2, 0, 0, 0}, binary.LittleEndian, []struct {
		Tag, Permissions uint16
		ID               uint32
	}{{1, 6, nobody}, {2, 4, user}, {aclFileGroup, 0, nobody}, {16, 4, nobody}, {32, 0, nobody}})
	return acl
}

func TestACopyHasTheAccessListOfItsSource(t *testing.T) {
	for _, want := range [][]byte{nil, readableBy(1001)} {
		path := target(t)
		storetest.Must(t, os.Chmod(path, 0o640))
		err := unix.Setxattr(filepath.Dir(path), "system.posix_acl_default", readableBy(1002), 0)
		if errors.Is(err, errors.ErrUnsupported) && os.Getenv("CI") != "true" {
			t.Skip("this file system has no access lists")
		}
		if storetest.Must(t, err); want != nil {
			storetest.Must(t, unix.Setxattr(path, aclName, want, 0))
		}
		storetest.Must(t, put(t.Context(), path, []byte("new")))
		got := make([]byte, 100)
		if n, _ := unix.Getxattr(path, aclName, got); !bytes.Equal(got[:max(n, 0)], want) {
			t.Errorf("got the list %x, want %x", got[:max(n, 0)], want)
		}
	}
}
