package pages

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
)

func noise(seed byte, pages int64) []byte {
	p := make([]byte, pages*Size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(p)
	return p
}

func held(t *testing.T, scratch string) *Given {
	t.Helper()
	g := new(Given)
	g.Hold(scratch)
	t.Cleanup(g.Release)
	return g
}

func showing(file []byte) func([]byte, int64) error {
	return func(p []byte, off int64) error { copy(p, file[off:]); return nil }
}

func wantRecalled(t *testing.T, g *Given, want []byte, off int64, present func([]byte, int64) error) {
	t.Helper()
	got := noise(99, int64(len(want))/Size)
	if err := g.Recall(got, off, present); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the pages at %d are wrong; error %v", off, err)
	}
}

func TestRecallsWhatWasGivenAndAmended(t *testing.T) {
	g, file := held(t, t.TempDir()), noise(1, 6)
	clear(file[4*Size:])
	g.Record(file[:4*Size], 0)
	g.Record(file[4*Size:], 4*Size)
	wantRecalled(t, g, file, 0, nil)
	patch := noise(2, 4)[:3*Size+10]
	g.Amend(patch, Size+5)
	copy(file[Size+5:], patch)
	wantRecalled(t, g, file, 0, nil)
	if err := g.Recall(make([]byte, Size), 6*Size, showing(make([]byte, 7*Size))); !errors.Is(err, ErrForgotten) {
		t.Errorf("a page that was never given: %v", err)
	}
}

func TestAPageWithoutACopyIsToldByThePresentBytesOrNotAtAll(t *testing.T) {
	for _, scratch := range []string{t.TempDir(), t.TempDir() + "/missing"} {
		g, file := held(t, scratch), noise(1, 5)
		g.copies().size = 3 * Size
		g.Record(file, 0)
		wantRecalled(t, g, file, 0, showing(file))
		changed := bytes.Clone(file)
		changed[7]++
		if err := g.Recall(make([]byte, Size), 0, showing(changed)); !errors.Is(err, ErrForgotten) {
			t.Errorf("a page that another writer changed: %v", err)
		}
	}
}
