package locks

import (
	"cmp"
	"errors"
	"slices"
)

// spaceKey is a directory's identity, or else a Place's name.
type spaceKey struct {
	device, inode uint64
	name          string
}

// space is one mount's locks on one array. Its board never shows less than them.
type space struct {
	key      spaceKey
	board    *board // nil if there is none
	unshared error  // why not
	locks    []held
}

func newSpace(p Place) (*space, error) {
	b, key, err := openBoard(p.Dir)
	if _, lasting := errors.AsType[noBoardError](err); lasting {
		return &space{key: spaceKey{name: p.Name}, unshared: err}, nil
	}
	if err != nil {
		return nil, err
	}
	return &space{key: key, board: b}, nil
}

// conflict answers in the offsets of want's file.
func (s *space) conflict(want held) (Lock, error) {
	i := slices.IndexFunc(s.locks, want.conflicts)
	if i < 0 {
		return s.conflictOnBoard(want)
	}
	found := s.locks[i]
	if found.file != want.file {
		found.Range = want.layout.toFile(found.covered())
	}
	return found.Lock, nil
}

func (s *space) conflictOnBoard(want held) (Lock, error) {
	for _, mode := range []Mode{Exclusive, Shared} {
		if s.board == nil || max(mode, want.Mode) != Exclusive {
			break
		}
		if r, found, err := s.board.find(zoneOf(want.Flock, mode), want.covered()); found || err != nil {
			return Lock{Range: want.layout.toFile(r), Mode: mode, Flock: want.Flock}, err
		}
	}
	return Lock{}, nil
}

func busy(found Lock, err error) error {
	if err == nil && found.Mode != Unlocked {
		return ErrBusy
	}
	return err
}

// take is the protocol of the package's comment.
func (s *space) take(want held) error {
	if err := busy(s.conflict(want)); err != nil {
		return err
	}
	if s.board != nil {
		err := s.board.post(zoneOf(want.Flock, want.Mode), want.covered())
		if err == nil {
			err = busy(s.conflictOnBoard(want))
		}
		if err != nil {
			return errors.Join(err, s.withdraw(want))
		}
	}
	return s.replace(want)
}

// replace cuts a range out of its holder's locks, and puts the new lock there.
func (s *space) replace(next held) error {
	var kept, cut []held
	for _, h := range s.locks {
		if !h.sameHolder(next) || !h.overlaps(next.Range) {
			kept = append(kept, h)
			continue
		}
		cut = append(cut, h)
		for _, rest := range h.without(next.Range) {
			h.Range = rest
			kept = append(kept, h)
		}
	}
	if next.Mode != Unlocked {
		kept = append(kept, next)
	}
	s.locks = kept
	return s.withdraw(cut...)
}

func (s *space) drop(match func(held) bool) error {
	var dropped []held
	s.locks = slices.DeleteFunc(s.locks, func(h held) bool {
		if !match(h) {
			return false
		}
		dropped = append(dropped, h)
		return true
	})
	return s.withdraw(dropped...)
}

// withdraw takes locks off the board, except where the list still has their like.
func (s *space) withdraw(gone ...held) (err error) {
	if s.board == nil {
		return nil
	}
	for _, g := range gone {
		zone, rest := zoneOf(g.Flock, g.Mode), g.covered()
		var staying []Range
		for _, h := range s.locks {
			if r := h.covered(); zoneOf(h.Flock, h.Mode) == zone && r.overlaps(rest) {
				staying = append(staying, r)
			}
		}
		slices.SortFunc(staying, func(a, b Range) int { return cmp.Compare(a.First, b.First) })
		for _, r := range append(staying, Range{rest.Last + 1, rest.Last + 1}) {
			if rest.First < r.First {
				err = errors.Join(err, s.board.clear(zone, Range{rest.First, r.First - 1}))
			}
			rest.First = max(rest.First, r.Last+1)
		}
	}
	return err
}

// adopt moves all of a file's locks here from another space, or none.
func (s *space) adopt(from *space, file uint64, layout Layout) error {
	ofFile := func(h held) bool { return h.file == file }
	for _, h := range from.locks {
		if !ofFile(h) {
			continue
		}
		h.layout = layout
		if err := s.take(h); err != nil {
			return errors.Join(err, s.drop(ofFile))
		}
	}
	return from.drop(ofFile)
}
