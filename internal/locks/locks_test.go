package locks

import (
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"sync"
	"sync/atomic"
	"testing"
)

func fileAt(id uint64, p Place) File { return File{id, func() Place { return p }} }

func flock(owner uint64, mode Mode) Lock {
	return Lock{Range: Everything, Mode: mode, Flock: true, Owner: owner}
}

func record(owner uint64, mode Mode, first, last int64) Lock {
	return Lock{Range: Range{first, last}, Mode: mode, Owner: owner}
}

func every(Lock) bool { return true }

func want(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

// newTable returns a mount's table, which must hold no descriptor without a lock.
func newTable(t *testing.T) *Table {
	table := &Table{}
	t.Cleanup(func() {
		for id := range table.byFile {
			want(t, table.Drop(id, every), nil)
		}
		if len(table.spaces)+len(table.byFile) > 0 {
			t.Errorf("left over: %v, %v", table.spaces, table.byFile)
		}
	})
	return table
}

// Owners in two mounts lock two views, and are compared with a mode for each byte.
func TestAgainstAModel(t *testing.T) {
	const size, header = 12, 5
	type owner struct {
		table *Table
		file  File
		shift int64
		modes [size]Mode
	}
	dir, r := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	var owners []*owner
	for range 2 {
		table := newTable(t)
		for _, shift := range []int64{0, 0, header} {
			owners = append(owners, &owner{table: table, shift: shift, file: fileAt(uint64(shift), Place{Dir: dir, Layout: Layout{Header: shift}})})
		}
	}
	for step := range 20000 {
		id, first := r.IntN(len(owners)), r.Int64N(size)
		o, last, mode := owners[id], first+r.Int64N(size-first), Mode(max(0, r.IntN(5)-2))
		var expected error
		for _, other := range owners {
			for _, held := range other.modes[first : last+1] {
				if other != o && min(held, mode) != Unlocked && max(held, mode) == Exclusive {
					expected = ErrBusy
				}
			}
		}
		l := record(uint64(id), mode, first+o.shift, last+o.shift)
		if mode != Unlocked {
			found, err := o.table.Conflict(o.file, l)
			if !errors.Is(busy(found, err), expected) || expected != nil && !found.overlaps(l.Range) {
				t.Fatalf("step %d: %+v meets %+v, error %v; want %v", step, l, found, err, expected)
			}
		}
		want(t, o.table.Set(o.file, l), expected)
		for i := first; i <= last && expected == nil; i++ {
			o.modes[i] = mode
		}
	}
}

func TestRacingMountsNeverBothWin(t *testing.T) {
	file := fileAt(1, Place{Dir: t.TempDir()})
	var inside atomic.Int32
	var mounts sync.WaitGroup
	for range 4 {
		table := newTable(t)
		mounts.Go(func() {
			for won := 0; won < 2000; {
				err := table.Set(file, flock(1, Exclusive))
				if errors.Is(err, ErrBusy) {
					continue
				}
				won++
				others := inside.Add(1) - 1
				_, _ = table.Conflict(file, flock(2, Shared)) // to stay a while
				inside.Add(-1)
				if err = errors.Join(err, table.Drop(1, every)); err != nil || others > 0 {
					t.Errorf("%d others held the lock; error %v", others, err)
					return
				}
			}
		})
	}
	mounts.Wait()
}

func TestWhatConflictsAcrossMounts(t *testing.T) {
	for name, c := range map[string]struct {
		layouts [2]Layout
		locks   [2]Lock
		want    error
	}{
		"flock and fcntl": {locks: [2]Lock{flock(1, Exclusive), record(1, Exclusive, 0, math.MaxInt64)}},
		"the last byte":   {locks: [2]Lock{record(1, Exclusive, math.MaxInt64, math.MaxInt64), record(1, Shared, math.MaxInt64, math.MaxInt64)}, want: ErrBusy},
		"a header":        {[2]Layout{{Header: 128}, {Header: 128}}, [2]Lock{record(1, Exclusive, 3, 3), record(1, Exclusive, 3, 3)}, ErrBusy},
		"a computed view": {[2]Layout{{Whole: true}}, [2]Lock{record(1, Shared, 0, 0), record(1, Exclusive, 99, 99)}, ErrBusy},
		"one file apart":  {[2]Layout{{Apart: "nc"}, {Apart: "nc"}}, [2]Lock{flock(1, Shared), flock(1, Exclusive)}, ErrBusy},
		"two files apart": {[2]Layout{{Apart: "nc"}, {Apart: "json"}}, [2]Lock{flock(1, Shared), flock(1, Exclusive)}, nil},
		"apart and array": {[2]Layout{{Apart: "nc"}}, [2]Lock{flock(1, Shared), flock(1, Exclusive)}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			want(t, newTable(t).Set(fileAt(1, Place{Dir: dir, Layout: c.layouts[0]}), c.locks[0]), nil)
			want(t, newTable(t).Set(fileAt(1, Place{Dir: dir, Layout: c.layouts[1]}), c.locks[1]), c.want)
		})
	}
}

func TestOnlyOneOfTwoUpgradesWaits(t *testing.T) {
	file, a, b := fileAt(1, Place{Dir: t.TempDir()}), newTable(t), newTable(t)
	want(t, a.Set(file, flock(1, Shared)), nil)
	want(t, b.Set(file, flock(1, Shared)), nil)
	want(t, a.Set(file, flock(1, Exclusive)), ErrBusy)
	want(t, b.Set(file, flock(1, Exclusive)), nil)
}

func TestWithoutABoard(t *testing.T) {
	// procfs stands for any file system that is not known to be local.
	for _, dir := range []string{"", "/proc", t.TempDir() + "/gone"} {
		table, p := newTable(t), Place{Name: "a", Dir: dir}
		want(t, table.Set(fileAt(1, p), flock(1, Exclusive)), ErrUnshared)
		want(t, table.Set(fileAt(1, p), flock(1, Shared)), nil)
		p.Alone = true
		want(t, table.Set(fileAt(2, p), flock(2, Exclusive)), ErrBusy)
		want(t, table.Drop(1, every), nil)
		want(t, table.Set(fileAt(2, p), flock(2, Exclusive)), nil)
	}
}

func TestLocksFollowAFile(t *testing.T) {
	private, public := fileAt(1, Place{Name: "new", Alone: true}), fileAt(1, Place{Dir: t.TempDir()})
	a, b := newTable(t), newTable(t)
	want(t, a.Set(private, record(1, Exclusive, 0, 0)), nil)
	want(t, a.Set(private, record(1, Exclusive, 5, 5)), nil)
	want(t, b.Set(public, record(1, Shared, 5, 5)), nil)

	want(t, a.Follow(public), ErrBusy)
	want(t, b.Set(public, record(1, Shared, 0, 0)), nil)
	want(t, a.Set(private, record(2, Shared, 0, 0)), ErrBusy)

	want(t, b.Drop(1, every), nil)
	want(t, a.Follow(public), nil)
	want(t, b.Set(public, record(1, Shared, 5, 5)), ErrBusy)
}

func TestARemadeDirectoryIsUsed(t *testing.T) {
	dir := t.TempDir()
	file, a, b := fileAt(1, Place{Dir: dir}), newTable(t), newTable(t)
	want(t, a.Set(file, record(1, Shared, 0, 0)), nil)
	want(t, errors.Join(os.Remove(dir), os.Mkdir(dir, 0o700)), nil)
	want(t, b.Set(file, flock(1, Exclusive)), nil)
	want(t, a.Set(file, flock(1, Exclusive)), ErrBusy)
}

func TestTooManyLocks(t *testing.T) {
	file, table := fileAt(1, Place{}), newTable(t)
	for i := range int64(maxLocks) {
		want(t, table.Set(file, record(1, Shared, 2*i, 2*i)), nil)
	}
	want(t, table.Set(file, record(1, Shared, 1, 1)), errTooMany)
	want(t, table.Set(file, record(1, Unlocked, 0, 0)), nil)
	want(t, table.Set(file, record(1, Shared, 1, 1)), nil)
}
