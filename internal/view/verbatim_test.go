package view_test

import (
	"bytes"
	"testing"

	"github.com/zarrfs/zarrfs/internal/view"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

func TestOnlyRangesWithinStoredElementsAreVerbatim(t *testing.T) {
	s := viewtest.New(t)
	s.Array("a", "<u2", "{}", 4)
	s.Array("half", "<f2", "{}", 2)
	_, a := s.Open("a")
	_, half := s.Open("half")
	file := view.Concat(view.NewPlain([]byte("abc"), a), view.WideElements(half))
	file.Place(file.Size()+2, view.Recoded{File: view.Elements(a)})
	found := 0
	for off := range file.Size() {
		for n := int64(1); n <= file.Size()-off; n++ {
			if array, at := view.Verbatim(file, off, n); array != nil {
				if found++; !bytes.Equal(s.Read(view.Elements(array), at, n), s.Read(file, off, n)) {
					t.Errorf("%d bytes at %d are not those at %d of %s", n, off, at, array.Path)
				}
			}
		}
	}
	if ranges := 8 * 9 / 2; found != 2*ranges {
		t.Errorf("%d ranges are verbatim, of twice %d", found, ranges)
	}
}
