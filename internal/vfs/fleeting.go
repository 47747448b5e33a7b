package vfs

import (
	"context"
	"time"
	"weak"
)

// fleeting is a selection as its user holds it. The kernel keeps every name until it is
// short of memory, so the view itself lasts only while it is recent or open.
type fleeting struct {
	path string
	attr Attr
	view weak.Pointer[computed]
}

var _ File = (*fleeting)(nil)

func newFleeting(n *computed) *fleeting {
	f := &fleeting{n.Path(), n.Attr(), weak.Make(n)}
	f.attr.Fleeting = true
	return f
}

func (f *fleeting) Path() string { return f.path }

func (f *fleeting) Attr() Attr {
	a := f.attr
	a.Modified, a.Guessed = time.Now(), true
	return a
}

func (f *fleeting) Stat(ctx context.Context) Attr {
	if n := f.view.Value(); n != nil {
		return n.Stat(ctx)
	}
	return f.Attr()
}

func (f *fleeting) Change(_ context.Context, c Change) error {
	if c.Size != nil {
		return errSelected
	}
	return nil
}

func (f *fleeting) Open(ctx context.Context, flags uint32) (Handle, error) {
	if isChanging(flags) {
		return nil, errSelected
	}
	if n := f.view.Value(); n != nil {
		return n.Open(ctx, flags)
	}
	return nil, ErrOutdated
}
