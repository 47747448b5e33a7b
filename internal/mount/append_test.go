package mount

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const (
	smallStep = 40 // bytes in a row of addSmallArray
	appending = os.O_WRONLY | os.O_APPEND
)

func allowGrow(c *settings) { c.AllowGrow = true }

func steps(seed int, n int64) []byte { return randomBytes(seeded(1000+seed), n*smallStep) }

func headerOf(elements []byte) []byte {
	return npyHeader(128, "<u2", false, int64(len(elements))/smallStep, 20)
}

// add writes at the end of a file as it is at the open.
func (r *rig) add(name string, flags int, p []byte) error {
	f, err := r.Open(name, flags)
	if err != nil {
		return err
	}
	attr, err := f.Stat()
	if err == nil {
		_, err = f.WriteAt(p, int64(attr.Size))
	}
	return errors.Join(err, f.Close())
}

// wantRescued checks that the one thing that is unsaved is some appended bytes.
func (r *rig) wantRescued(reason string, want []byte) {
	r.t.Helper()
	wantLines(r.t, r.fs.Unsaved(), reason)
	path := regexp.MustCompile(`kept as "(.*)"`).FindStringSubmatch(r.fs.Unsaved()[0])
	if path == nil {
		r.t.Fatalf("nothing is kept: %q", r.fs.Unsaved())
	}
	got, err := os.ReadFile(path[1])
	must(r.t, err)
	wantBytes(r.t, "kept", got, want)
}

// waysToAppend each add some steps to an array "a" that has the old ones.
var waysToAppend = map[string]func(r *rig, old, added []byte) error{
	"O_APPEND":        func(r *rig, _, added []byte) error { return r.add("a.raw", appending, added) },
	"O_APPEND to npy": func(r *rig, _, added []byte) error { return r.add("a.npy", appending, added) },
	"seek":            func(r *rig, _, added []byte) error { return r.add("a.raw", os.O_RDWR, added) },
	"longer raw":      func(r *rig, old, added []byte) error { return r.WriteFile("a.raw", slices.Concat(old, added)) },
	"np.save": func(r *rig, old, added []byte) error {
		all := slices.Concat(old, added)
		return r.WriteFile("a.npy", slices.Concat(headerOf(all), all))
	},
	"rename": func(r *rig, old, added []byte) error {
		all := slices.Concat(old, added)
		must(r.t, r.WriteFile("tmp", slices.Concat(headerOf(all), all)))
		return r.Rename("tmp", "a.npy")
	},
	"header last": func(r *rig, old, added []byte) error {
		f := r.open("a.npy", os.O_RDWR)
		return errors.Join(f.tryWrite(added, int64(128+len(old))), f.tryWrite(headerOf(slices.Concat(old, added)), 0), f.Close())
	},
	"header first": func(r *rig, old, added []byte) error {
		f := r.open("a.npy", os.O_RDWR)
		return errors.Join(f.tryWrite(headerOf(slices.Concat(old, added)), 0), f.tryWrite(added, int64(128+len(old))), f.Close())
	},
	"header after a close": func(r *rig, old, added []byte) error {
		err := r.add("a.npy", appending, added)
		f := r.open("a.npy", os.O_RDWR)
		return errors.Join(err, f.tryWrite(headerOf(slices.Concat(old, added)), 0), f.Close())
	},
	"ftruncate and a mapping": func(r *rig, old, added []byte) error {
		f := r.open("a.raw", os.O_RDWR)
		if err := f.Truncate(int64(len(old) + len(added))); err != nil {
			return errors.Join(err, f.Close())
		}
		return errors.Join(f.Store(added, int64(len(old))), f.Close())
	},
}

func TestEveryWayToAppendNeedsTheFlag(t *testing.T) {
	for name, add := range waysToAppend {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t)
			data := d.addSmallArray("a")
			if err := add(d.mount(), data, steps(0, 1)); !errors.Is(err, syscall.EFBIG) && !errors.Is(err, syscall.EINVAL) {
				t.Fatalf("without the flag: %v", err)
			}
			d.want("a", data)

			r := d.mount(allowGrow, func(c *settings) { c.store.Catalog.TTL = time.Hour })
			for i, n := range []int64{1, 2, 1, 9} {
				r.want("a.raw", data)
				must(t, add(r, data, steps(i, n)))
				data = slices.Concat(data, steps(i, n))
				d.want("a", data)
				r.want("a.npy", slices.Concat(headerOf(data), data))
			}
			wantLines(t, slices.Concat(r.fs.Unsaved(), r.fs.Warnings()))
			if got := len(d.keys("a")); got != 1+7*3 {
				t.Fatalf("the array has the keys %q", d.keys("a"))
			}
		})
	}
}

func TestAnUnfinishedAppendFailsCloseAndIsKept(t *testing.T) {
	two := steps(0, 2)
	for _, c := range []struct {
		name, reason string
		flags        int
		added        []byte
		declared     int64
	}{
		{"a.raw", "the last step has 7 of its 40 bytes", appending, two[:47], 0},
		{"a.raw", "the last step has 39 of its 40 bytes", os.O_RDWR, two[:39], 0},
		{"a.npy", "start with an .npy header", appending, slices.Concat(headerOf(two), two, two[:32]), 0},
		{"a.npy", "the header says 720 bytes", os.O_RDWR, two, 18},
		{"a.npy", "the header says 640 bytes", os.O_RDWR, two, 16},
	} {
		d := newDisk(t)
		data, r := d.addSmallArray("a"), d.mount(allowGrow)
		before := r.read(c.name)
		f := r.open(c.name, c.flags)
		if f.write(c.added, int64(len(before))); c.declared > 0 {
			f.write(npyHeader(128, "<u2", false, c.declared, 20), 0)
		}
		r.want(c.name, before)
		wantError(t, f.Flush(), syscall.EINVAL)
		must(t, f.Sync()) // as the end of a lock does
		f.Release()
		d.want("a", data)
		r.want(c.name, before)
		r.wantRescued(c.reason, c.added)

		must(t, r.add(c.name, appending, two))
		d.want("a", slices.Concat(data, two))
	}
}

func TestACopyOfTheDescriptorMayFinishAStep(t *testing.T) {
	d := newDisk(t)
	data, r, added := d.addSmallArray("a"), d.mount(allowGrow), steps(0, 1)
	f := r.open("a.raw", appending)
	f.write(added[:10], 600)
	wantError(t, f.Flush(), syscall.EINVAL)
	f.write(added[10:], 610)
	f.close()
	d.want("a", slices.Concat(data, added))
	wantLines(t, r.fs.Unsaved())
}

func TestFsyncAppendsTheStepsThatAreWhole(t *testing.T) {
	for _, flags := range []int{appending, os.O_RDWR} {
		d := newDisk(t)
		data, r, added := d.addSmallArray("a"), d.mount(allowGrow), steps(0, 7)
		f := r.open("a.raw", flags)
		for end := 28; end <= len(added); end += 28 {
			f.write(added[end-28:end], int64(600+end-28))
			must(t, f.Sync())
			d.want("a", slices.Concat(data, added[:end-end%smallStep]))
		}
		f.close()
		wantLines(t, r.fs.Unsaved())
	}
}

func TestAFailedAppendIsTriedAgainOnlyUntilClose(t *testing.T) {
	d := newDisk(t)
	data, r := d.addSmallArray("a"), d.mount(allowGrow)
	f := r.open("a.raw", appending)
	f.write(steps(0, 2), 600)
	r.fail(syscall.ENOSPC, storetest.OpPut)
	wantError(t, f.Sync(), syscall.ENOSPC)
	r.fail(nil)
	must(t, f.Sync())

	f.write(steps(1, 1), 680)
	r.fail(syscall.ENOSPC, storetest.OpPut)
	wantError(t, f.Flush(), syscall.ENOSPC)
	r.fail(nil)
	wantError(t, f.Close(), syscall.ENOSPC)
	r.fs.Drain(t.Context())
	d.want("a", slices.Concat(data, steps(0, 2)))
	r.wantRescued("no space left", steps(1, 1))
}

func TestTruncationNeverShrinks(t *testing.T) {
	d := newDisk(t)
	data, r := d.addSmallArray("a"), d.mount(allowGrow)
	f := r.open("a.raw", os.O_RDWR)
	f.write(steps(0, 2), 600)
	must(t, f.Sync())
	f.write(steps(1, 1), 680)
	must(t, f.Truncate(smallStep))
	f.close()
	data = slices.Concat(data, steps(0, 2))
	d.want("a", data)
	wantError(t, r.WriteFile("a.npy", slices.Concat(headerOf(data[:80]), data[:80])), syscall.EINVAL)

	// What follows half an overwrite is its other half.
	data = steps(2, 18)
	must(t, r.WriteFile("a.raw", data[:200]))
	must(t, r.add("a.raw", appending, data[200:]))
	d.want("a", data)
	wantLines(t, r.fs.Unsaved())
}

func TestTwoWritersFromOneLength(t *testing.T) {
	for _, mounts := range []int{1, 2} {
		for _, flags := range [][2]int{{appending, appending}, {os.O_RDWR, appending}, {appending, os.O_RDWR}, {os.O_RDWR, os.O_RDWR}} {
			for _, interleaved := range []bool{false, true} {
				d := newDisk(t)
				data, rigs := d.addSmallArray("a"), []*rig{d.mount(allowGrow), d.mount(allowGrow)}
				reader := rigs[0].open("a.raw", os.O_RDONLY)
				first, second := rigs[0].open("a.raw", flags[0]), rigs[mounts-1].open("a.raw", flags[1])
				if first.write(steps(0, 2), 600); !interleaved {
					must(t, first.Flush())
				}
				err := second.tryWrite(steps(1, 3), 600)
				first.close()
				err = errors.Join(err, second.Close())
				switch data = slices.Concat(data, steps(0, 2)); {
				case flags[1] == appending:
					must(t, err)
					data = slices.Concat(data, steps(1, 3))
				case !errors.Is(err, syscall.EBUSY):
					wantError(t, err, syscall.ESTALE)
				}
				d.want("a", data)
				if attr, _ := reader.Stat(); flags[0] == appending && attr.Size != 600 {
					t.Fatalf("a file that was open has grown to %d bytes", attr.Size)
				}
			}
		}
	}
}

func TestAnAppenderGoesOnBehindOthers(t *testing.T) {
	d := newDisk(t)
	data, r, other := d.addSmallArray("a"), d.mount(allowGrow), d.mount(allowGrow)
	f := r.open("a.raw", appending)
	for i := range 3 {
		f.write(steps(i, 1), int64(600+i*smallStep))
		must(t, other.add("a.raw", appending, steps(10+i, 2)))
		must(t, f.Sync())
		data = slices.Concat(data, steps(10+i, 2), steps(i, 1))
	}
	// It would take the other's steps for its own.
	must(t, f.Truncate(600))
	wantError(t, f.tryWrite(steps(3, 1), 600), syscall.ESTALE)
	f.close()
	d.want("a", data)
}

func TestTwoSavesOfOneFileLeaveNoGap(t *testing.T) {
	d := newDisk(t)
	data, r := d.addSmallArray("a"), d.mount(allowGrow)
	first := r.open("a.raw", os.O_WRONLY|os.O_TRUNC)
	first.write(data[:300], 0)
	second := r.open("a.raw", os.O_WRONLY|os.O_TRUNC)
	wantError(t, first.tryWrite(slices.Concat(data[300:], steps(0, 1)), 300), syscall.ESTALE)
	first.close()
	second.write(slices.Concat(data, steps(1, 1)), 0)
	second.close()
	d.want("a", slices.Concat(data, steps(1, 1)))
}

// setRows does to the metadata what another program's resize does.
func (d disk) setRows(rows int) {
	for _, key := range []string{"a/.zarray", "a/zarr.json"} {
		if text := d.get(key); text != nil {
			d.put(key, regexp.MustCompile(`"shape":\[\d+`).ReplaceAllString(string(text), `"shape":[`+strconv.Itoa(rows)))
		}
	}
}

// expireClaim stands for the death of whoever is appending, or for its lease running out.
func (d disk) expireClaim() {
	if key := "a/.zarrfs-claim"; d.get(key) != nil {
		d.put(key, "{}")
	}
}

// shrunkArrays each store an array of 13 steps that used to have 24, and return the 13.
var shrunkArrays = map[string]func(d disk) []byte{
	"chunks": func(d disk) []byte {
		defer d.setRows(13)
		return d.addArray("a", "<u2", []int64{24, 20}, []int64{4, 14})[:13*smallStep]
	},
	"shards": func(d disk) []byte {
		const little = `{"name":"bytes","configuration":{"endian":"little"}}`
		d.put("a/zarr.json", `{"zarr_format":3,"node_type":"array","shape":[24,20],"data_type":"uint16","fill_value":42,
			"chunk_grid":{"name":"regular","configuration":{"chunk_shape":[6,14]}},"chunk_key_encoding":{"name":"default"},
			"codecs":[{"name":"sharding_indexed","configuration":{"chunk_shape":[2,7],"codecs":[`+little+`],"index_codecs":[`+little+`]}}]}`)
		r := d.mount()
		defer r.unmount()
		must(d.t, r.WriteFile("a.raw", steps(99, 24)))
		d.setRows(13)
		return steps(99, 24)[:13*smallStep]
	},
}

func fillSteps(n int) []byte { return bytes.Repeat([]byte{42, 0}, n*smallStep/2) }

func TestWhatAShrinkLeftNeverShows(t *testing.T) {
	for name, store := range shrunkArrays {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t)
			data, r := store(d), d.mount(allowGrow)
			must(t, r.add("a.raw", appending, fillSteps(6)))
			f := r.open("a.raw", os.O_WRONLY)
			f.write(steps(0, 1), 23*smallStep)
			f.close()
			d.mount().want("a.raw", slices.Concat(data, fillSteps(6), make([]byte, 4*smallStep), steps(0, 1)))
		})
	}
}

// ownKey matches the array's chunks, metadata and claim, and the empty key of a sync.
var ownKey = regexp.MustCompile(`^$|^a/(c/|\d|\.zarr|zarr\.json)`)

// beforeEachRequest appends six steps once for each such request that this takes. Ahead of that
// request something happens, while the appender stands still; its error fails all later ones.
func beforeEachRequest(t *testing.T, happen func(d disk, other *rig) error, check func(other *rig, old, added []byte, err error)) {
	t.Helper()
	for name, store := range shrunkArrays {
		for at, reached := 0, true; reached && !t.Failed(); at++ {
			t.Run(fmt.Sprint(name, "/", at), func(t *testing.T) {
				d := newDisk(t)
				old, r, other := store(d), d.mount(allowGrow), d.mount(allowGrow)
				f := r.open("a.raw", appending)
				f.write(steps(0, 6), int64(len(old)))
				var mu sync.Mutex
				var failure error
				requests := 0
				r.faults.SetHook(func(_, key string) error {
					mu.Lock()
					defer mu.Unlock()
					if !ownKey.MatchString(key) {
						return failure
					}
					if requests++; requests == at+1 {
						failure = happen(d, other)
					}
					return failure
				})
				err := f.Close()
				mu.Lock()
				defer mu.Unlock()
				if reached = requests > at; reached {
					check(other, old, steps(0, 6), err)
				}
			})
		}
	}
}

func (r *rig) wantOneOf(name string, wants ...[]byte) []byte {
	r.t.Helper()
	got := r.read(name)
	if !slices.ContainsFunc(wants, func(want []byte) bool { return bytes.Equal(got, want) }) {
		wantBytes(r.t, name, got, wants[0])
	}
	return got
}

func TestACrashLeavesTheOldArrayOrTheNew(t *testing.T) {
	var crashed disk
	beforeEachRequest(t, func(d disk, _ *rig) error {
		crashed = d
		return errors.New("the daemon is dead")
	}, func(next *rig, old, added []byte, err error) {
		crashed.expireClaim()
		if err == nil {
			old, added = slices.Concat(old, added), nil
		}
		got := next.wantOneOf("a.raw", old, slices.Concat(old, added))
		must(next.t, next.add("a.raw", appending, fillSteps(7)))
		next.want("a.raw", slices.Concat(got, fillSteps(7)))
	})
}

func TestAnAppenderThatWasTakenForDeadMixesNothing(t *testing.T) {
	rival := slices.Concat(steps(1, 1), fillSteps(8))
	beforeEachRequest(t, func(d disk, other *rig) error {
		d.expireClaim()
		return other.add("a.raw", appending, rival)
	}, func(other *rig, old, added []byte, err error) {
		if err != nil {
			other.want("a.raw", slices.Concat(old, rival))
		} else {
			other.wantOneOf("a.raw", slices.Concat(old, rival, added), slices.Concat(old, added, rival))
		}
	})
}

func TestAnEditOfTheLastStepUndoesNoAppend(t *testing.T) {
	// The longer edit leaves nothing of the last chunks, and so has no need to read them.
	for _, edit := range [][]byte{steps(1, 1)[:6], steps(1, 1)} {
		beforeEachRequest(t, func(_ disk, other *rig) error {
			f, err := other.Open("a.raw", os.O_WRONLY)
			if err == nil {
				_, err = f.WriteAt(edit, 12*smallStep)
				err = errors.Join(err, f.Close())
			}
			return err
		}, func(other *rig, old, added []byte, err error) {
			must(other.t, err)
			copy(old[12*smallStep:], edit)
			other.want("a.raw", slices.Concat(old, added))
		})
	}
}

func TestAProgramThatTakesNoTurnKeepsItsSteps(t *testing.T) {
	var first bool
	beforeEachRequest(t, func(d disk, other *rig) error {
		size := len(other.read("a.raw"))
		first = size == 13*smallStep
		d.setRows(size/smallStep + 4)
		f := other.open("a.raw", os.O_WRONLY)
		return errors.Join(f.tryWrite(steps(1, 4), int64(size)), f.Close())
	}, func(other *rig, old, added []byte, err error) {
		switch {
		case err != nil:
			other.want("a.raw", slices.Concat(old, steps(1, 4)))
		case first:
			other.want("a.raw", slices.Concat(old, steps(1, 4), added))
		default:
			other.want("a.raw", slices.Concat(old, added, steps(1, 4)))
		}
	})
}

func TestAnAppendCostsTheSameHoweverLongTheArray(t *testing.T) {
	for _, rows := range []int{15, 4e12 + 3} {
		d := newDisk(t)
		d.addSmallArray("a")
		d.setRows(rows)
		d.put("a/.zarray", `{"dimension_separator":".",`+string(d.get("a/.zarray")[1:]))
		r := d.mount(allowGrow)
		f := r.open("a.raw", appending)
		var chunks sync.Map
		r.faults.SetHook(func(op, key string) error {
			if op == storetest.OpList && key == "a" || regexp.MustCompile(`\d$`).MatchString(key) {
				chunks.Store(key, true)
			}
			return nil
		})
		f.write(steps(0, 2), int64(rows)*smallStep)
		f.close()
		for key := range chunks.Range {
			if !regexp.MustCompile(fmt.Sprintf(`^a/(%d|%d)\.[012]$`, rows/4, rows/4+1)).MatchString(key.(string)) {
				t.Errorf("appending to %d rows asked for %q", rows, key)
			}
		}
		wantBytes(t, "the end", r.open("a.raw", os.O_RDONLY).read(int64(rows)*smallStep, 2*smallStep), steps(0, 2))
	}
}

// One handle at a time writes, truncates and syncs on both sides of the array's end.
func TestAppendsAgainstModel(t *testing.T) {
	for seed := range 20 {
		d, random := newDisk(t), seeded(seed)
		all, r := d.addSmallArray("a"), d.mount(allowGrow) // the array, and then what waits past its end
		name, header := []string{"a.raw", "a.npy"}[seed%2], int64(seed%2*128)
		size, length, f := int64(len(all)), int64(len(all)), r.open(name, os.O_RDWR)
		setLength := func(n int64) {
			all = append(all, make([]byte, max(0, n-int64(len(all))))...)[:max(size, n)]
			clear(all[min(length, n):n])
			length = n
		}
		for range 60 {
			at, whole := max(0, size-100+random.Int64N(200)), int64(len(all))/smallStep*smallStep
			switch random.IntN(7) {
			case 0, 1, 2:
				p := randomBytes(random, 1+random.Int64N(60))
				f.write(p, header+at)
				setLength(max(length, at+int64(len(p))))
				copy(all[at:], p)
			case 3, 4:
				at -= at % []int64{1, smallStep}[random.IntN(2)]
				must(t, f.Truncate(header+at))
				setLength(at)
			case 5:
				must(t, f.Sync())
				size = whole
				d.want("a", all[:size])
			case 6:
				if whole == int64(len(all)) {
					f.close()
					size = whole
				} else {
					wantError(t, f.Close(), syscall.EINVAL)
					all = all[:size]
				}
				d.want("a", all)
				f = r.open(name, os.O_RDWR)
				if attr, _ := f.Stat(); int64(attr.Size) != header+length {
					length = size // which a truncated file may return to
				}
			}
			if attr, _ := f.Stat(); int64(attr.Size) != header+length {
				t.Fatalf("seed %d: the size is %d, want %d", seed, attr.Size, header+length)
			}
			wantBytes(t, fmt.Sprint("seed ", seed), f.read(header, length), all[:length])
		}
		r.unmount()
	}
}
