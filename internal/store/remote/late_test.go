package remote

import (
	"errors"
	"io"
	"io/fs"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

func TestUnansweredRequestsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var u Unanswered
		u.Add("old", store.Any, time.Hour)
		u.Add("kept", store.Any, time.Hour)
		time.Sleep(time.Hour / 2)
		u.Add("kept", store.Absent, time.Hour)
		time.Sleep(time.Hour/2 + time.Second)
		u.Add("new", store.Any, time.Hour)
		if len(u.byKey) != 2 || len(u.Conditions("kept")) != 1 {
			t.Error(u.byKey)
		}
	})
}

func TestLoan(t *testing.T) {
	l := Lend([][]byte{nil, []byte("a"), []byte("bcd"), {}, []byte("ef")})
	if err := iotest.TestReader(l.Reader(), []byte("abcdef")); err != nil {
		t.Error(err)
	}
	l.End()
	if _, err := io.ReadAll(l.Reader()); !errors.Is(err, fs.ErrClosed) {
		t.Error(err)
	}
}
