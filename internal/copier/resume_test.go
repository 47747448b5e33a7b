package copier

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/locate"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

var errCrash = errors.New("the machine has stopped")

// groupRig has a group of two arrays to be rechunked, and returns their models.
func groupRig(t *testing.T, format int, seed uint64) (*rig, map[string][]uint16) {
	r, models := newRig(t), map[string][]uint16{}
	for _, group := range []string{"", "g"} {
		doc := metadata.NewGroup(format)
		must(r.from.Put(t.Context(), store.Join(group, doc.Name), store.Any, doc.Text))
	}
	for i, path := range []string{"a", "g/b"} {
		how := metadata.Template{Format: format, Chunks: []int64{1, 12}, Dimensions: []string{"time", "x"}}
		models[path] = write(t, r.from, path, []int64{12, 12}, how, seed+uint64(i), nil)
	}
	if r.request.Chunks, r.memory = sizes("time=-1,x=2"), 1<<8; format == 3 {
		r.request.Shards = sizes("x=4")
	}
	return r, models
}

// crashAfter lets so many changes of the destination happen, and no more.
func (r *rig) crashAfter(changes int64, mode Mode) error {
	var made atomic.Int64
	r.to.SetHook(func(op, _ string) error {
		if (op == storetest.OpPut || op == storetest.OpDelete || op == storetest.OpDeletePrefix) && made.Add(1) > changes {
			return errCrash
		}
		return nil
	})
	defer r.to.SetHook(nil)
	defer r.to.Store.Delete(r.t.Context(), ".zarrfs-claim", store.Any) //nolint:errcheck // Its process would be dead.
	return r.copy(mode)
}

func TestACopyThatStopsAnywhereIsResumed(t *testing.T) {
	for _, format := range []int{2, 3} {
		for _, mode := range []Mode{New, Overwrite} {
			r, models := groupRig(t, format, 0)
			r.mustCopy(New)
			whole := contents(t, r.to, "")
			other, oldModels := groupRig(t, format, 10)
			for changes, finished := int64(0), false; !finished; changes++ {
				if r.to.Store = memstore.New(); mode == Overwrite {
					other.to = r.to
					other.mustCopy(New)
				}
				finished = r.crashAfter(changes, mode) == nil
				left := contents(t, r.to, "")
				checkNothingLooksWhole(t, r.to, left, models, oldModels)
				r.to.SetHook(func(op, key string) error {
					if op == storetest.OpPut && !store.IsMetadata(key) && key[0] != '.' && left[key] == whole[key] {
						t.Errorf("after %d changes, %s is stored again", changes, key)
					}
					return nil
				})
				if _, unfinished := left[recordName]; unfinished || mode == New && left["a/c/0/0"]+left["a/0.0"] == "" {
					r.mustCopy(Resume)
				} else if r.to.SetHook(nil); left["a/c/0/0"]+left["a/0.0"] != whole["a/c/0/0"]+whole["a/0.0"] {
					r.mustCopy(Overwrite) // It had not begun.
				}
				if r.to.SetHook(nil); !maps.Equal(contents(t, r.to, ""), whole) {
					t.Fatalf("format %d, mode %d: after %d changes, the resumed copy differs", format, mode, changes)
				}
			}
		}
	}
}

// checkNothingLooksWhole wants each array that has metadata to be whole, and all to be if the top has.
func checkNothingLooksWhole(t *testing.T, s store.Store, left map[string]string, models, old map[string][]uint16) {
	for path := range models {
		if left[path+"/zarr.json"]+left[path+"/.zarray"] == "" {
			if left["zarr.json"]+left[".zgroup"] != "" {
				t.Fatalf("the group has metadata, but %q has none", path)
			}
		} else if _, got, _ := readBack(t, s, path); !slices.Equal(got, models[path]) && !slices.Equal(got, old[path]) {
			t.Fatalf("%q has metadata, but not its values", path)
		}
	}
}

// stopped returns a rig whose copy lacks only its metadata.
func stopped(t *testing.T) (*rig, map[string][]uint16) {
	r, models := groupRig(t, 3, 0)
	r.to.SetHook(func(op, key string) error {
		if op == storetest.OpPut && store.IsMetadata(key) {
			return errCrash
		}
		return nil
	})
	if err := r.copy(New); !errors.Is(err, errCrash) {
		t.Fatal(err)
	}
	r.to.SetHook(nil)
	return r, models
}

func TestResumingDecodesNothingThatIsStored(t *testing.T) {
	r, models := stopped(t)
	r.mustCopy(Resume)
	if r.expect("a", models["a"]); r.stats.BytesDecodedCPU > 0 || r.warnings.Len() > 0 {
		t.Errorf("%d bytes were decoded. %s", r.stats.BytesDecodedCPU, &r.warnings)
	}
}

func TestResumingRefusesAnotherCopy(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"source":    func(r *rig) { r.request.Source = "elsewhere" },
		"path":      func(r *rig) { r.request.Path = "g" },
		"selection": func(r *rig) { r.request.Selection = "time=1:" },
		"chunks":    func(r *rig) { r.request.Chunks = sizes("time=-1,x=4") },
		"codec":     func(r *rig) { r.request.Codec = "gzip" },
		"arrays":    func(r *rig) { write(t, r.from, "new", []int64{1}, metadata.Template{}, 0, nil) },
		"record":    func(r *rig) { must(r.to.Put(t.Context(), recordName, store.Any, []byte("{"))) },
	} {
		r, _ := stopped(t)
		change(r)
		before := contents(t, r.to, "")
		if err := r.copy(Resume); err == nil || !strings.Contains(err.Error(), "--overwrite") || !maps.Equal(before, contents(t, r.to, "")) {
			t.Errorf("another %s: %v", name, err)
		}
	}
}

func TestResumingCopiesAChangedArrayAgain(t *testing.T) {
	for name, change := range map[string]func(*rig) error{
		"removed": func(r *rig) error { return r.from.Delete(t.Context(), "a/c/3/0", store.Any) },
		"replaced": func(r *rig) error {
			_, err := r.from.Put(t.Context(), "a/c/3/0", store.Any, []byte(contents(t, r.from, "a")["a/c/4/0"]))
			return err
		},
	} {
		r, models := stopped(t)
		if err := change(r); err != nil {
			t.Fatal(err)
		}
		r.mustCopy(Resume)
		_, now, _ := readBack(t, r.from, "a")
		r.expect("a", now)
		r.expect("g/b", models["g/b"])
		if said := r.warnings.String(); !strings.Contains(said, `\"a\" has changed`) || strings.Contains(said, "g/b") {
			t.Errorf("a chunk was %s, and the warnings are %q", name, said)
		}
	}
}

func TestASourceThatChangesMeanwhileFailsTheCopy(t *testing.T) {
	for _, request := range []Request{{}, {Codec: "gzip"}, {Shards: sizes("time=2")}} {
		for _, removed := range []bool{false, true} {
			r, _ := groupRig(t, 3, 0)
			r.request = request
			r.to.SetHook(func(op, key string) error {
				if op != storetest.OpPut || key != recordName {
					return nil
				} else if removed {
					return r.from.Delete(t.Context(), "a/c/3/0", store.Any)
				}
				_, err := r.from.Put(t.Context(), "a/c/3/0", store.Any, []byte(contents(t, r.from, "a")["a/c/4/0"]))
				return err
			})
			if err := r.copy(New); !errors.Is(err, ErrSourceChanged) || contents(t, r.to, "")["a/zarr.json"] != "" {
				t.Errorf("%+v: %v", request, err)
			}
		}
	}
}

func TestOnlyOneCopyWorksAtADestination(t *testing.T) {
	r, _ := stopped(t)
	claim := must(catalog.New(r.to, nil).Claim(t.Context(), ""))
	defer claim.Release(t.Context()) //nolint:errcheck // It only ends a timer.
	for _, mode := range []Mode{Overwrite, Resume} {
		if err := r.copy(mode); !errors.Is(err, catalog.ErrExists) {
			t.Errorf("mode %d: %v", mode, err)
		}
	}
}

func TestOverwritingKeepsWhatIsNotZarr(t *testing.T) {
	r, _ := groupRig(t, 3, 0)
	r.mustCopy(New)
	must(r.to.Put(t.Context(), "g/b/notes.txt", store.Any, []byte("mine")))
	r.request.Path = "a"
	r.mustCopy(Overwrite)
	if left := contents(t, r.to, ""); len(left) != 5 || left["g/b/notes.txt"] != "mine" {
		t.Errorf("the destination has %q", slices.Sorted(maps.Keys(left)))
	}
}

func TestAnOverlapUnderAnotherNameIsFound(t *testing.T) {
	r, _ := groupRig(t, 3, 0)
	r.to.Store = r.from.Store
	before := contents(t, r.from, "")
	if err := r.copy(Overwrite); !errors.Is(err, locate.ErrOverlap) || !maps.Equal(before, contents(t, r.from, "")) {
		t.Error(err)
	}
}
