package arrays

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/grid"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/writeback"
)

// maxAppendTries is how often an append starts again behind a writer that took no turn.
const maxAppendTries = 8

// ErrFixed means that an array cannot have the length that an append would give it.
var ErrFixed = errors.New("the array cannot grow")

var errOvertaken = fmt.Errorf("%w: its end has moved", ErrStale)

// Sink takes the bytes of an append, by their offsets from its start.
type Sink interface {
	WriteAt(p []byte, off int64) error
	WriteZeros(off, n int64) error
}

// Append adds whole steps to the first axis of an array: all of them, or none. It is not
// safe for concurrent use.
type Append struct {
	to       *Version
	atAnyEnd bool
	doubted  bool // a put of the shape has failed, and may yet have happened
}

// StepSize returns the bytes of one position on the first axis, or zero if there is no
// such thing to append.
func (v *Version) StepSize() int64 {
	if len(v.Meta.Shape) == 0 {
		return 0
	}
	return grid.Volume(v.Meta.Shape[1:]) * v.Meta.Type.Size
}

// NewAppend returns an Append that goes at the Version's end, and fails with ErrStale if
// that is no longer the array's. With atAnyEnd, it then goes behind what others have added.
func (v *Version) NewAppend(atAnyEnd bool) *Append { return &Append{to: v, atAnyEnd: atAnyEnd} }

// Commit appends a positive number of steps, all of whose bytes pour writes, perhaps more
// than once. It returns the Version that ends with them. After a failure it may be called
// again, and never appends anything twice.
//
//  1. Take the array's turn: a claim in the store, which one appender holds at a time.
//  2. Look at the array. Its end is where the steps go.
//  3. If the previous turn did not end cleanly, give the metadata another version.
//  4. Write every byte of the steps, as unsaved bytes of the longer shape that no reader
//     has. So nothing lasts of what a crash or a shrink has left there.
//  5. Commit them. For each object: learn its version, then check that the turn is
//     ours and the shape the old one, then put on condition of that version.
//  6. Make them durable. Read the metadata, check the turn and the shape, and put the new
//     shape on condition of the version read. That put is the append.
//  7. Give up the turn. If steps 3 to 6 failed, leave its claim there, expired.
//
// Until step 6 only bytes past the end have changed, so a crash leaves the old array.
//
// A holder that was taken for dead may go on, and a dead one's requests may arrive. What
// the new holder has put by then has another version, and whatever it has not, it
// will put later. That is why it stores even chunks of fill values. Step 3 does the
// same for the shape.
//
// A program that takes no turn changes the shape before its chunks, so steps 5 and 6 see it.
// A writer of the old steps spares what lies past the end for as long as there is a
// claim, and afterwards sees the new shape.
func (p *Append) Commit(ctx context.Context, steps int64, pour func(Sink) error) (grown *Version, err error) {
	a := p.to.Array
	select {
	case a.appending <- struct{}{}:
		defer func() { <-a.appending }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	defer a.times.expire()
	for try := 1; ; try++ {
		grown, err = p.try(ctx, steps, pour)
		if errors.Is(err, writeback.ErrOutdated) || errors.Is(err, catalog.ErrArrayChanged) {
			err = errOvertaken
		}
		lostRace := errors.Is(err, errOvertaken) && p.atAnyEnd || errors.Is(err, catalog.ErrTurnLost)
		switch {
		case err == nil:
			return grown, nil
		case p.doubted && !errors.Is(err, catalog.ErrInDoubt):
			return nil, fmt.Errorf("array %q: %w; %w", a.Name(), err, catalog.ErrInDoubt)
		case p.doubted || !lostRace || try == maxAppendTries:
			return nil, fmt.Errorf("array %q: %w", a.Name(), err)
		}
	}
}

func (p *Append) try(ctx context.Context, steps int64, pour func(Sink) error) (*Version, error) {
	// A claim must not be put where the array has gone.
	if _, err := p.to.Look(ctx); err != nil {
		return nil, err
	}
	turn, err := p.to.store.cfg.Catalog.TakeTurn(ctx, p.to.Path)
	if err != nil {
		return nil, err
	}
	clean, finishing := !turn.Inherited, context.WithoutCancel(ctx)
	defer func() { turn.End(finishing, clean) }()

	old, err := p.end(ctx)
	if err != nil {
		return nil, err
	}
	length := old.Meta.Shape[0] + min(steps, math.MaxInt64-old.Meta.Shape[0])
	meta, err := turn.Prepare(ctx, old.Meta, length)
	if _, impossible := errors.AsType[catalog.SpecError](err); impossible {
		return nil, fmt.Errorf("%w to %d steps: %w", ErrFixed, length, err)
	} else if err != nil {
		return nil, err
	}
	clean = false
	if err := old.storePastEnd(ctx, turn, meta, pour); err != nil {
		return nil, err
	}
	if err := turn.SetLength(finishing, old.Meta, length); err != nil {
		if errors.Is(err, catalog.ErrInDoubt) {
			p.to, p.atAnyEnd, p.doubted = old, false, true
		}
		return nil, err
	}
	clean = true
	old.times.noteWrite()
	return old.under(meta)
}

// end is step 2.
func (p *Append) end(ctx context.Context) (*Version, error) {
	now, err := p.to.Look(ctx)
	switch {
	case err != nil:
		return nil, err
	case !slices.Equal(now.Meta.Shape[1:], p.to.Meta.Shape[1:]):
		return nil, fmt.Errorf("%w: its steps have another shape", ErrStale)
	case !p.atAnyEnd && !p.to.isWhole():
		return nil, errOvertaken
	}
	return now, nil
}

// isWhole reports whether the Version is all of the array, and was never cut.
func (v *Version) isWhole() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Equal(v.current.Meta.Shape, v.Meta.Shape) && slices.Equal(v.keptShape(), v.Meta.Shape)
}

// storePastEnd is steps 4 and 5.
func (v *Version) storePastEnd(ctx context.Context, turn *catalog.Turn, meta *metadata.Array, pour func(Sink) error) error {
	w := v.store.cfg.Writes.OpenAppend(v.stored.Reshaped(meta), turn.Inherited, func(ctx context.Context, after time.Time) ([]int64, error) {
		if err := turn.Check(ctx, after); err != nil {
			return nil, err
		}
		if err := v.confirm(ctx, after); err != nil {
			return nil, err
		}
		if !v.isWhole() {
			return nil, writeback.ErrOutdated
		}
		return meta.Shape, nil
	})
	defer w.Discard()
	if err := pour(pastEnd{w, v.Meta.Size()}); err != nil {
		return err
	}
	return w.Flush(ctx)
}

// pastEnd is the Sink of an append.
type pastEnd struct {
	unsaved *writeback.Array
	start   int64
}

func (s pastEnd) WriteAt(p []byte, off int64) error { return s.unsaved.WriteAt(p, s.start+off) }
func (s pastEnd) WriteZeros(off, n int64) error     { return s.unsaved.WriteZeros(s.start+off, n, nil) }

// Report has Store.Lost describe the bytes of an Append that the store does not have. An
// empty text withdraws that.
func (p *Append) Report(text string) {
	s := p.to.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.lost, p); text != "" && len(s.lost) < maxLost {
		s.lost[p] = text
	}
}
