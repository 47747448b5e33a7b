package vfs

import (
	"syscall"
	"testing"
)

func TestGrantedAcrossOwners(t *testing.T) {
	owner := Owner{1, 1}
	for _, c := range []struct{ uid, gid, mode, want uint32 }{
		{1, 1, 0o750, 0o750}, {1, 2, 0o750, 0o700}, {2, 1, 0o750, 0o050}, {2, 2, 0o750, 0}, {2, 2, 0o755, 0o555}, {1, 2, 0o705, 0o700},
	} {
		if got := granted(&syscall.Stat_t{Uid: c.uid, Gid: c.gid, Mode: c.mode}, owner); got != c.want {
			t.Errorf("%+v: got %o", c, got)
		}
	}
}
