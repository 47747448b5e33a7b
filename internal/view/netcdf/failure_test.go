package netcdf

import (
	"context"
	"errors"
	"testing"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/view/viewtest"
)

var errBroken = errors.New("the connection broke")

// flaky is a remote store that cannot list one prefix.
type flaky struct {
	store.Store
	prefix string
}

func (flaky) Traits() store.Traits { return store.Traits{Remote: true} }

func (s flaky) List(ctx context.Context, prefix string) ([]store.Entry, error) {
	if prefix == s.prefix {
		return nil, errBroken
	}
	return s.Store.List(ctx, prefix)
}

type unreachable struct{ *viewtest.Store }

func (unreachable) Stored(context.Context, *catalog.Node, int64) ([]byte, error) {
	return nil, errBroken
}

func (unreachable) ReadAt(context.Context, *catalog.Node, []byte, int64) error { return errBroken }

func TestAServersFailureLeavesNoTimesUnread(t *testing.T) {
	s := viewtest.New(t)
	s.Array("time", "<M8[s]", "{}", 2)
	env, root := s.Open("")
	env.Catalog, env.Source = catalog.New(flaky{env.Catalog.(*catalog.Catalog).Store(), "none"}, nil), unreachable{s}
	if _, err := Kind.Build(t.Context(), env, root); !errors.Is(err, errBroken) {
		t.Errorf("got %v", err)
	}
}

func TestAServersFailureLeavesNothingOut(t *testing.T) {
	s := viewtest.New(t)
	s.Group("sub", "{}")
	s.Strings("names", "", []int64{2}, []int64{2})
	env, root := s.Open("")
	objects := env.Catalog.(*catalog.Catalog).Store()

	env.Catalog = catalog.New(flaky{objects, "sub"}, nil)
	if _, err := Kind.Build(t.Context(), env, root); !errors.Is(err, errBroken) {
		t.Errorf("with no listing of a sub-group, got %v", err)
	}
	env.Catalog, env.Source = catalog.New(flaky{objects, "none"}, nil), unreachable{s}
	if _, err := Kind.Build(t.Context(), env, root); !errors.Is(err, errBroken) {
		t.Errorf("with no chunk of strings, got %v", err)
	}
}
