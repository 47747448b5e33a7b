package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"sync"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/icechunk"
	"github.com/zarrfs/zarrfs/internal/store/kerchunk"
)

const (
	consolidatedKey = ".zmetadata"
	maxDocument     = 64 << 20
)

var (
	rootDocuments = []string{"zarr.json", ".zarray", ".zgroup"}
	// n5Pattern finds the version at the top of a container, or a dataset's own member.
	n5Pattern = regexp.MustCompile(`"n5"\s*:|"blockSize"\s*:`)
)

// openAny returns what is at a location as a store of Zarr keys.
func openAny(ctx context.Context, location string, o Options) (store.Store, error) {
	if s, err := openReferences(ctx, location, o); s != nil || err != nil {
		return s, err
	}
	if o.Writable {
		if err := CheckWritable(ctx, location, o); err != nil {
			return nil, err
		}
	}
	files, err := openWithZips(ctx, location, o)
	if err != nil {
		return nil, err
	}
	if files.Traits().Remote && o.Ref == "" {
		return newUndecided(files, location, o), nil
	}
	s, err := recognise(ctx, files, location, o)
	if err != nil {
		return nil, errors.Join(err, files.Close())
	}
	return s, nil
}

// recognise returns a repository in the files, or else the files themselves.
func recognise(ctx context.Context, files store.Store, location string, o Options) (store.Store, error) {
	format, doubt := icechunk.Detect(ctx, files, "")
	switch {
	case format != 0:
		return openRepository(ctx, files, format, location, o)
	case o.Ref != "":
		return nil, cmp.Or(doubt, errNoRepository)
	}
	for _, key := range rootDocuments {
		if _, err := files.Stat(ctx, key); !errors.Is(err, store.ErrNotFound) {
			return files, nil
		}
	}
	return files, checkForeign(ctx, files)
}

// checkForeign names the other formats that a store with no Zarr metadata at its root
// may be in. A failure to look means nothing: the store may be a plain directory of
// stores.
func checkForeign(ctx context.Context, files store.Store) error {
	var n5, ocdbt, parquet error
	read := func(key string) []byte {
		data, _, _ := files.Get(ctx, key, store.Request{Limit: maxDocument})
		return data
	}
	var group sync.WaitGroup
	group.Go(func() {
		if n5Pattern.Match(read("attributes.json")) {
			n5 = errors.New("this is an N5 store, and zarrfs reads only Zarr; TensorStore can copy it to Zarr")
		}
	})
	group.Go(func() {
		if len(read("manifest.ocdbt")) > 0 {
			ocdbt = errors.New("this is an OCDBT store, a database of TensorStore's, which zarrfs cannot read; TensorStore can copy it to plain Zarr")
		}
	})
	if kerchunk.IsParquetIndex(read(consolidatedKey)) {
		parquet = kerchunk.ErrParquet
	}
	group.Wait()
	return cmp.Or(n5, ocdbt, parquet)
}

// undecided is a remote store that may be a repository. So that an ordinary one pays no
// round trip for that, the first calls go to the files while the question is being
// asked, and are repeated if it turns out to be a repository.
type undecided struct {
	store.Store // the files

	stop    context.CancelFunc
	decided chan struct{} // guards the next three
	// repository is nil for an ordinary store. refusal is for a repository that cannot
	// be opened. doubt counts only if the store has no Zarr metadata either.
	repository     store.Store
	refusal, doubt error

	mu      sync.Mutex
	missing map[string]bool // of the rootDocuments
	foreign func() error
}

func newUndecided(files store.Store, location string, o Options) store.Store {
	ctx, stop := context.WithCancel(context.Background())
	u := &undecided{Store: files, stop: stop, decided: make(chan struct{}), missing: map[string]bool{}}
	u.foreign = sync.OnceValue(func() error { return cmp.Or(checkForeign(ctx, files), u.doubt) })
	go func() {
		defer close(u.decided)
		var format int
		if format, u.doubt = icechunk.Detect(ctx, files, ""); format != 0 {
			u.repository, u.refusal = openRepository(ctx, files, format, location, o)
		}
	}()
	return u
}

// ask makes a call on whichever store this is.
func (u *undecided) ask(ctx context.Context, key string, call func(store.Store) error) (err error) {
	asked := false
	select {
	case <-u.decided:
	default:
		asked, err = true, call(u.Store)
		select {
		case <-u.decided:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	switch {
	case u.refusal != nil:
		return u.explain(u.refusal)
	case u.repository != nil:
		return call(u.repository)
	case !asked:
		err = call(u.Store)
	}
	if u.noteRoot(key, err) {
		return cmp.Or(u.explain(u.foreign()), err)
	}
	return err
}

// noteRoot takes the outcome of a call, and reports whether that shows the root to have
// no Zarr metadata.
func (u *undecided) noteRoot(key string, err error) bool {
	if !slices.Contains(rootDocuments, key) {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, fs.ErrPermission) {
		u.missing[key] = true
	} else {
		delete(u.missing, key)
	}
	return len(u.missing) == len(rootDocuments)
}

// explain makes an error read as one from Open, and never as the absence of a key.
func (u *undecided) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("store %q: %s", u.String(), err.Error())
}

func (u *undecided) Get(ctx context.Context, key string, r store.Request) (data []byte, info store.Info, err error) {
	err = u.ask(ctx, key, func(s store.Store) (err error) {
		data, info, err = s.Get(ctx, key, r)
		return err
	})
	if err == nil && key == consolidatedKey && kerchunk.IsParquetIndex(data) {
		err = u.explain(kerchunk.ErrParquet)
	}
	if err != nil {
		return nil, store.Info{}, err
	}
	return data, info, nil
}

func (u *undecided) Stat(ctx context.Context, key string) (info store.Info, err error) {
	err = u.ask(ctx, key, func(s store.Store) (err error) {
		info, err = s.Stat(ctx, key)
		return err
	})
	return info, err
}

func (u *undecided) List(ctx context.Context, prefix string) (entries []store.Entry, err error) {
	err = u.ask(ctx, "", func(s store.Store) (err error) {
		entries, err = s.List(ctx, prefix)
		return err
	})
	return entries, err
}

// Traits are those of the files until more is known.
func (u *undecided) Traits() store.Traits {
	select {
	case <-u.decided:
		return cmp.Or(u.repository, u.Store).Traits()
	default:
		return u.Store.Traits()
	}
}

func (u *undecided) CheckWritable(ctx context.Context, prefix string) error {
	return store.CheckWritable(ctx, u.Store, prefix)
}

func (u *undecided) Close() error {
	u.stop()
	<-u.decided
	if u.repository != nil {
		return u.repository.Close()
	}
	return u.Store.Close()
}
