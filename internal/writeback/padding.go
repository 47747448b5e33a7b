package writeback

import (
	"context"
	"fmt"

	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
)

// A commit sets an object's padding to the fill value, which clears what a shrink has
// left there. But an append stores its steps in the padding before it changes the shape,
// and holds the array's claim from before the first until after the second. So a commit
// that has seen an object, then no claim, and then its own shape, undoes no append. One
// that sees a claim keeps the padding as it is stored.
//
// So does any commit to a remote store, whose versions may be hashes of the content. An
// append of just what a shrink had left changes no version there, and would be undone.

// OpenAppend is Open for the holder of an array's claim, under the shape that it is about
// to give it. Every put follows a check that began after the object's version was learned.
// With storeFill, no chunk is left absent for being all fill value.
func (p *Pool) OpenAppend(a *arrayio.Array, storeFill bool, check Check) *Array {
	w := p.Open(a, check)
	w.appends, w.storesFill = true, storeFill
	return w
}

// mayHoldSteps reports whether an append may have stored to the padding of an object that
// has been seen.
func (r *rewrite) mayHoldSteps(ctx context.Context, d *attempt) (bool, error) {
	if r.appends || d.info.Version == store.Absent || !r.frame.overhangs() {
		return false, nil
	}
	if r.base.Store.Traits().Remote {
		return true, nil
	}
	return catalog.IsClaimed(ctx, r.base.Store, r.base.Path)
}

// overhangs reports whether there is padding along the first axis.
func (f frame) overhangs() bool { return len(f.stored) > 0 && f.inside[0] < f.stored[0] }

// mergeAround is merge that keeps the padding of a stored chunk.
func (a *Array) mergeAround(e *edit, old []byte) (*blob, error) {
	a.encoders.enter(a.base.Encoder.Width())
	defer a.encoders.leave()
	size := a.bytesIn(e.frame.stored)
	room, buf, err := a.pool.arena.borrow(size + e.zeros.size)
	if err != nil {
		return nil, err
	}
	defer a.pool.arena.put(buf)
	decoded, tight, interior := room[:size], room[size:], a.interior(e.frame)
	if err := a.decode(decoded, old, e.frame); err != nil {
		if !e.covered {
			return nil, fmt.Errorf("%w: %w", errDamaged, err)
		}
		_ = a.decode(decoded, nil, e.frame) // No append has stored what is damaged.
	}
	interior.Gather(tight, decoded)
	if err := e.layOver(tight); err != nil {
		return nil, err
	}
	interior.Scatter(decoded, tight)
	return a.encode(decoded, e.frame)
}
