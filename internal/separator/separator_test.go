package separator

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func resolve(s store.Store) store.Store {
	meta := metadata.ParseArrayV2([]byte(`{"zarr_format":2,"shape":[40,40],"chunks":[2,2],"dtype":"|u1","order":"C"}`), nil)
	return Resolve(s, "v1.0", meta.Array, slog.New(slog.DiscardHandler))
}

// holding returns a store in which each chunk holds its own name.
func holding(t *testing.T, names string) store.Store {
	s := memstore.New()
	for _, name := range strings.Fields(names) {
		storetest.Put(t, s, "v1.0/"+name, store.Any, name)
	}
	return s
}

func TestEachChunkIsFoundUnderEitherKey(t *testing.T) {
	s := resolve(holding(t, "0.0 7/3 5.5 5/5"))
	for key, want := range map[string]string{"0.0": "0.0", "7.3": "7/3", "5.5": "5.5"} {
		info, err := s.Stat(t.Context(), "v1.0/"+key)
		storetest.Must(t, err)
		for _, condition := range []store.Version{store.Any, info.Version} {
			if got, _, err := s.Get(t.Context(), "v1.0/"+key, store.Request{If: condition}); err != nil || string(got) != want {
				t.Errorf("%s: got %q, %v", key, got, err)
			}
		}
		storetest.Must(t, s.Delete(t.Context(), "v1.0/"+key, info.Version))
		_, _, err = s.Get(t.Context(), "v1.0/"+key, store.Request{})
		storetest.WantError(t, err, store.ErrNotFound)
	}
}

func TestWhereAChunkIsWritten(t *testing.T) {
	for stored, want := range map[string]string{
		"": "1.2", "notes/x": "1.2", "7.3": "1.2", "7/3": "1/2", "7/3 9.9": "1.2", "1/2 9.9": "1/2", "1/2 1.2": "1.2",
	} {
		backing := holding(t, stored)
		storetest.Put(t, resolve(backing), "v1.0/1.2", store.Any, "new")
		storetest.WantObject(t, backing, "v1.0/"+want, []byte("new"))
	}
}

func TestAnArrayThatWasEmptyAtFirst(t *testing.T) {
	backing := holding(t, "")
	s := resolve(backing)
	_, err := s.Stat(t.Context(), "v1.0/4.4")
	storetest.WantError(t, err, store.ErrNotFound)
	storetest.Put(t, backing, "v1.0/4/4", store.Any, "theirs")
	storetest.Put(t, s, "v1.0/1.2", store.Absent, "ours")
	storetest.WantObject(t, backing, "v1.0/1/2", []byte("ours"))
	storetest.WantObject(t, s, "v1.0/4.4", []byte("theirs"))
}

func TestAFailureIsNeitherAbsenceNorAGuess(t *testing.T) {
	broken := errors.New("the connection broke")
	faults := &storetest.Faulty{Store: holding(t, "7/3")}
	faults.SetHook(func(op, key string) error {
		if op == storetest.OpList || key == "v1.0/7/3" {
			return broken
		}
		return nil
	})
	_, _, err := resolve(faults).Get(t.Context(), "v1.0/7.3", store.Request{})
	storetest.WantError(t, err, broken)
	_, err = resolve(faults).Put(t.Context(), "v1.0/1.2", store.Any)
	storetest.WantError(t, err, broken)
}

// secretive is a bucket that denies missing keys.
type secretive struct{ store.Store }

func (secretive) Traits() store.Traits { return store.Traits{Remote: true} }

func (s secretive) Stat(ctx context.Context, key string) (store.Info, error) {
	info, err := s.Store.Stat(ctx, key)
	if err != nil {
		err = fs.ErrPermission
	}
	return info, err
}

func TestABucketThatDeniesMissingKeys(t *testing.T) {
	s := resolve(secretive{holding(t, "7/3")})
	_, err := s.Stat(t.Context(), "v1.0/7.3")
	storetest.Must(t, err)
	_, err = s.Stat(t.Context(), "v1.0/1.2")
	storetest.WantError(t, err, fs.ErrPermission)
}
