package copier

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/locate"
)

// probeOverlap finds what no comparison of names can, such as a web server in front of the
// destination. It puts a file there for a moment, and looks for it in the source.
func (d *destination) probeOverlap(ctx context.Context, empty bool) error {
	// Each place in the destination may be any of some in the source.
	inSource := append(tails(d.store.String()), "")
	for _, n := range d.nodes {
		if !empty && n.shown.Path != "" {
			inSource = append(inSource, n.shown.Path)
		}
	}
	if err := d.probe(ctx, "", inSource); err != nil || empty {
		return err
	}
	for _, dir := range tails(d.request.Source) {
		if entries, _ := d.store.List(ctx, dir); len(entries) > 0 {
			if err := d.probe(ctx, dir, []string{""}); err != nil {
				return err
			}
		}
	}
	return nil
}

// tails returns each run of a location's last names.
func tails(location string) (paths []string) {
	for rest, more := strings.TrimRight(location, "/"), true; more; _, rest, more = strings.Cut(rest, "/") {
		if store.CheckKey(rest) == nil {
			paths = append(paths, rest)
		}
	}
	return paths
}

func (d *destination) probe(ctx context.Context, dir string, inSource []string) error {
	const name = ".zarrfs-probe"
	token := rand.Text()
	if _, err := d.store.Put(ctx, store.Join(dir, name), store.Any, []byte(token)); err != nil {
		return fmt.Errorf("%s: %w", d.store, err)
	}
	var seen atomic.Bool
	err := each(ctx, inSource, func(ctx context.Context, path string) error {
		// Some servers answer every request, and a failure shows nothing.
		if text, _, _ := d.source.Store().Get(ctx, store.Join(path, name), store.Request{Limit: 1 << 10}); string(text) == token {
			seen.Store(true)
		}
		return nil
	})
	if seen.Load() {
		err = RefusalError{fmt.Errorf("%w: what is written to %s shows in %s", locate.ErrOverlap, d.store, d.source.Store())}
	}
	return errors.Join(err, d.store.Delete(context.WithoutCancel(ctx), store.Join(dir, name), store.Any))
}
