package remote

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// SearchInterval spaces the searches that follow a denial which may have nothing
	// to do with the credentials. Some buckets deny every missing key, and a search
	// can run a program or call a service.
	SearchInterval = 30 * time.Second
	// sourceTimeout bounds the wait for such a program or service.
	sourceTimeout = time.Minute
)

// ErrCredentials means that a request was not sent, or was turned away, for want
// of good credentials. It says nothing about the key, so it is no fs.ErrPermission.
var ErrCredentials = errors.New("no valid credentials")

// Source gives credentials, and itself replaces those that it knows to expire.
type Source[T any] func(context.Context) (T, error)

// Credentials outlive their Source. Libraries read a user's files once, but a
// mount lasts longer than a login, and may hold unsaved data when that ends.
type Credentials[T comparable] struct {
	// Find looks in all the places afresh. Its errors and its Source's hold no secret.
	Find func(context.Context) (Source[T], error)

	flight singleflight.Group
	last   atomic.Pointer[search[T]]
}

type search[T any] struct {
	began  time.Time
	source Source[T] // the last one that worked, if any did
	err    error
}

// Get returns credentials. If their source fails it searches for another, unless
// that has been done since the given moment.
func (c *Credentials[T]) Get(ctx context.Context, since time.Time) (T, error) {
	value, err := c.fetch(ctx)
	if err != nil {
		if err = c.search(ctx, since); err == nil {
			value, err = c.fetch(ctx)
		}
	}
	if err != nil {
		err = fmt.Errorf("%w: %w", ErrCredentials, err)
	}
	return value, err
}

// Refused returns the error for a request, made at sent, whose credentials the
// server blamed or may have. It is transient if there are others by now.
func (c *Credentials[T]) Refused(ctx context.Context, used T, sent time.Time, refusal error, blamed bool) error {
	since := sent.Add(-SearchInterval)
	if blamed {
		since, refusal = sent, fmt.Errorf("%w: %s", ErrCredentials, refusal.Error())
	}
	if err := c.search(ctx, since); err != nil && blamed {
		return fmt.Errorf("%w, and %w", refusal, err)
	}
	if now, err := c.fetch(ctx); err == nil && now != used {
		return Transient(refusal)
	}
	return refusal
}

func (c *Credentials[T]) fetch(ctx context.Context) (none T, _ error) {
	last := c.last.Load()
	if last == nil || last.source == nil {
		return none, ErrCredentials
	}
	return shared(ctx, &c.flight, fmt.Sprintf("%p", last), last.source)
}

func (c *Credentials[T]) search(ctx context.Context, since time.Time) error {
	_, err := shared(ctx, &c.flight, "search", func(ctx context.Context) (value T, _ error) {
		next := search[T]{began: time.Now()}
		if last := c.last.Load(); last != nil {
			if last.began.After(since) {
				return value, last.err
			}
			next.source = last.source
		}
		source, err := c.Find(ctx)
		if err == nil {
			value, err = source(ctx)
		}
		if next.err = err; err == nil {
			next.source = source
		}
		c.last.Store(&next)
		return value, err
	})
	return err
}

// shared makes one call for all who want it at once. Each can stop waiting without
// failing the others.
func shared[T any](ctx context.Context, flight *singleflight.Group, key string, call Source[T]) (none T, _ error) {
	select {
	case <-ctx.Done():
		return none, context.Cause(ctx)
	case result := <-flight.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sourceTimeout)
		defer cancel()
		return call(ctx)
	}):
		return result.Val.(T), result.Err
	}
}
