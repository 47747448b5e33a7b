package vfs

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/store"
)

// Entry is one name in a directory.
type Entry struct {
	Name  string
	Inode uint64
	IsDir bool
}

// Listing is a directory's entries, sorted by name.
//
// "rm -r" and its kin keep a directory open, unlink every name that it listed, and
// give up on the directory if one fails. But computed views cannot be removed, and an
// array's views all go with the first. So with Config.AllowDelete, the thread that
// holds a Listing, and no other, may unlink each of its names once, to no effect if
// need be.
type Listing struct {
	Entries []Entry

	table   *removerTable // nil if it gives no such right
	key     remover
	names   sync.Map    // of the files that it has not unlinked
	started atomic.Bool // it has deleted an array
}

type remover struct {
	thread uint32
	dir    string
}

// removerTable holds each thread's latest open Listing of each directory.
type removerTable struct{ open sync.Map }

func (t *removerTable) add(ctx context.Context, dir string, l *Listing) {
	l.table, l.key = t, remover{threadOf(ctx), dir}
	for _, e := range l.Entries {
		if !e.IsDir {
			l.names.Store(e.Name, nil)
		}
	}
	t.open.Store(l.key, l)
}

// find returns the caller's Listing of a directory, or an empty one.
func (t *removerTable) find(ctx context.Context, dir string) *Listing {
	if l, ok := t.open.Load(remover{threadOf(ctx), dir}); ok {
		return l.(*Listing)
	}
	return &Listing{}
}

// Close ends the Listing, which may be nil.
func (l *Listing) Close() {
	if l != nil && l.table != nil {
		l.table.open.CompareAndDelete(l.key, l)
	}
}

// take reports whether a name was listed, and has not been taken before.
func (l *Listing) take(name string) bool {
	_, listed := l.names.LoadAndDelete(name)
	return listed
}

// placeholder returns what the Listing's holder finds under a name that is gone.
func (l *Listing) placeholder(f *FS, name string) (Node, error) {
	if _, listed := l.names.Load(name); !listed || !l.started.Load() {
		return nil, errNoEntry
	}
	return &placeholder{fs: f, id: f.newID(inodeNumber(l.key.dir, name)), listing: l, name: name}, nil
}

// placeholder is an empty file that exists only to be unlinked.
type placeholder struct {
	fs      *FS
	id      ID
	listing *Listing
	name    string
}

func (p *placeholder) Path() string { return store.Join(p.listing.key.dir, p.name) }

func (p *placeholder) Attr() Attr {
	a := Attr{ID: p.id, Mode: 0o666, BlockSize: pageSize, Modified: p.fs.started}
	p.fs.restrict(&a, p.listing.key.dir)
	return a
}

func (p *placeholder) Stat(context.Context) Attr { return p.Attr() }

func (p *placeholder) Change(context.Context, Change) error { return quietError(syscall.EOPNOTSUPP) }

// Open makes the caller look the name up again, and find it gone.
func (p *placeholder) Open(context.Context, uint32) (Handle, error) {
	p.listing.take(p.name)
	return nil, ErrOutdated
}
