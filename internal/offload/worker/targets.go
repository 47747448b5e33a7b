package worker

import (
	"sync"

	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/offload/cuda"
	"github.com/zarrfs/zarrfs/internal/offload/wire"
)

// targets are the open ranges of other processes' allocations. Only the control
// goroutine changes them.
type targets struct {
	byID    sync.Map // from uint64 to target
	imports map[[64]byte]*allocation
}

// allocation is opened once however many ranges of it are in use.
type allocation struct {
	base        cuda.Ptr
	size, users int64
}

type target struct {
	handle [64]byte
	start  cuda.Ptr
	length int64
}

func (t *targets) attach(driver cuda.Driver, r wire.Request) error {
	a := t.imports[r.Handle]
	if a == nil {
		base, size, err := driver.Import(r.Handle)
		if err != nil {
			return refusal{err}
		}
		if a = (&allocation{base: base, size: size}); t.imports == nil {
			t.imports = map[[64]byte]*allocation{}
		}
		t.imports[r.Handle] = a
	}
	a.users++
	t.byID.Store(r.Target, target{r.Handle, a.base.Add(r.Offset), r.Length})
	if r.Offset >= 0 && r.Length >= 0 && r.Length <= a.size-r.Offset {
		return nil
	}
	if err := t.detach(driver, r.Target); err != nil {
		return err
	}
	return refuse("%d bytes at %d exceed the allocation's %d", r.Length, r.Offset, a.size)
}

func (t *targets) detach(driver cuda.Driver, id uint64) error {
	closing := t.get(id)
	t.byID.Delete(id)
	a := t.imports[closing.handle]
	if a.users--; a.users > 0 {
		return nil
	}
	delete(t.imports, closing.handle)
	return driver.CloseImport(a.base)
}

// get returns an empty target for an unknown id.
func (t *targets) get(id uint64) target {
	value, _ := t.byID.Load(id)
	found, _ := value.(target)
	return found
}

// check is the last guard of memory that is not ours.
func (t target) check(p grid.Piece) error {
	end := p.BufOff + p.Run
	for _, d := range p.Dims {
		end += (d.Count - 1) * d.BufStride
	}
	if p.BufOff < 0 || end > t.length {
		return refuse("bytes %d to %d are outside the buffer's %d", p.BufOff, end, t.length)
	}
	return nil
}
