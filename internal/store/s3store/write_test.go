package s3store

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

var conditionalKinds = map[string]s3test.Kind{"Amazon": s3test.Amazon, "MinIO": s3test.MinIO, "Ceph": s3test.Ceph}

func openFake(t *testing.T, kind s3test.Kind) (*Store, *s3test.Server) {
	f := s3test.New(kind)
	return mustOpen(t, serve(t, f)), f
}

func TestServersAreToldApart(t *testing.T) {
	for kind, want := range map[s3test.Kind]server{
		s3test.Amazon:            {conditionalDelete: true},
		s3test.MinIO:             {},
		s3test.Ceph:              {conditionalDelete: true, unquotedETags: true},
		s3test.IgnoresIfMatch:    {unconditional: true},
		s3test.IgnoresConditions: {unconditional: true},
		s3test.RefusesConditions: {unconditional: true},
	} {
		f := s3test.New(kind)
		o := serve(t, f)
		if _, err := Open(t.Context(), o); want.unconditional != strings.Contains(fmt.Sprint(err), "--single-writer") {
			t.Errorf("kind %d: %v", kind, err)
		}
		o.SingleWriter = true
		s := mustOpen(t, o)
		if left := f.Objects(); s.server != want || len(left) > 0 {
			t.Errorf("kind %d is taken for %+v, and holds %q", kind, s.server, left)
		}
		version := storetest.Put(t, s, "k", store.Absent, "one")
		storetest.Put(t, s, "k", version, "two")
		for _, stale := range []store.Version{store.Absent, version} {
			_, err := s.Put(t.Context(), "k", stale)
			storetest.WantError(t, err, store.ErrChanged)
		}
		storetest.WantObject(t, s, "k", []byte("two"))

		for seed := range uint64(10) {
			f.SetFaults(s3test.Seeded(seed, 2))
			s := mustOpen(t, o)
			if f.DeliverLate(); s.server != want {
				t.Errorf("with faults, kind %d is taken for %+v", kind, s.server)
			}
			storetest.WantListing(t, s, "", "k")
		}
		if f.Spoiled() == 0 {
			t.Errorf("kind %d met no fault", kind)
		}
	}
}

func TestReadingWritesNothing(t *testing.T) {
	f := s3test.New(s3test.RefusesConditions)
	f.Put("k", nil)
	f.SetFaults(func(method, key string) s3test.Fault { t.Error(method, key); return s3test.None })
	o := serve(t, f)
	o.Writable = false
	mustOpen(t, o)
}

func TestAConflictIsRetriedAndIsNoChange(t *testing.T) {
	s, f := openFake(t, s3test.Amazon)
	f.SetFaults(s3test.Next(s3test.Conflict, s3test.None, s3test.Conflict))
	storetest.Must(t, s.Delete(t.Context(), "k", storetest.Put(t, s, "k", store.Absent, "one")))
	if f.Spoiled() != 2 {
		t.Errorf("%d conflicts, want one for each write", f.Spoiled())
	}
	f.SetFaults(func(string, string) s3test.Fault { return s3test.Conflict })
	if _, err := s.Put(t.Context(), "k", store.Absent); errors.Is(err, store.ErrChanged) || remote.Status(err) != http.StatusConflict {
		t.Error(err)
	}
}

// Few contents, so that a key keeps returning to states that late requests name.
// The empty one is deleted where that is safe, as a chunk of fill values is.
func TestALateWriteUndoesNothing(t *testing.T) {
	for name, kind := range conditionalKinds {
		t.Run(name, func(t *testing.T) {
			s, f := openFake(t, kind)
			random, late := rand.New(rand.NewPCG(1, 2)), 0
			f.SetFaults(s3test.Seeded(3, 4))
			for step := range 300 {
				key, text := fmt.Sprint(step/15), []string{"", "a", "b"}[random.IntN(3)]
				condition, err := s.Current(t.Context(), key)
				storetest.Must(t, err)
				if err = store.ErrUnsafeDelete; text == "" {
					err = s.Delete(t.Context(), key, condition)
				} else if random.IntN(2) == 0 {
					condition = store.Any
				}
				if errors.Is(err, store.ErrUnsafeDelete) {
					_, err = s.Put(t.Context(), key, condition, []byte(text))
				}
				storetest.Must(t, err)
				if random.IntN(4) == 0 {
					late += f.DeliverLate()
				}
				if got := string(f.Objects()[key]); got != text {
					t.Fatalf("step %d: wrote %q, and found %q", step, text, got)
				}
			}
			if late == 0 {
				t.Error("no write was late")
			}
		})
	}
}

func TestALateDeleteSparesTheSuccessor(t *testing.T) {
	for name, kind := range conditionalKinds {
		for _, fault := range []s3test.Fault{s3test.Late, s3test.LostReply} {
			for _, remove := range []func(*Store) error{
				func(s *Store) error { return s.Delete(t.Context(), "a/k", store.Any) },
				func(s *Store) error { return s.DeletePrefix(t.Context(), "a") },
			} {
				s, f := openFake(t, kind)
				storetest.Put(t, s, "a/k", store.Absent, "same")
				f.SetFaults(s3test.Next(fault))
				storetest.Must(t, remove(s))
				if f.Spoiled() != 1 {
					t.Errorf("%s: fault %d never happened", name, fault)
				}
				storetest.WantMissing(t, s, "a/k")
				_, err := s.Put(t.Context(), "a/k", store.Absent, []byte("same"))
				f.DeliverLate()
				if kind == s3test.MinIO && fault == s3test.Late {
					storetest.WantError(t, err, errUnanswered)
				} else if got := string(f.Objects()["a/k"]); err != nil || got != "same" {
					t.Errorf("%s, fault %d: got %q and %v", name, fault, got, err)
				}
			}
		}
	}
}
