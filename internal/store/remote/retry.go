// Package remote is what the stores behind HTTP share: a client that notices
// stalls, retries, and the reading of a reply that may be anything.
//
// No error from this package holds a URL or a reply's text, either of which
// could carry credentials.
package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"
)

const (
	// minAttempts are made however long they take, so that a long transfer that
	// breaks is tried again.
	minAttempts = 3
	// maxRetryAfter bounds the pause that a server may ask for.
	maxRetryAfter = 15 * time.Second
)

// Policy says how patient to be with a server.
type Policy struct {
	Attempts   int
	FirstPause time.Duration // doubles with each attempt
	LastPause  time.Duration
	Stall      time.Duration // an attempt without progress for this long fails
	Patience   time.Duration // no attempt beyond minAttempts starts after this
}

// DefaultPolicy gives up on a server that refuses in about ten seconds, and on
// one that is silent in a minute. The figures are guesses at what users bear.
func DefaultPolicy() Policy {
	return Policy{
		Attempts: 9, FirstPause: 50 * time.Millisecond, LastPause: 4 * time.Second,
		Stall: 20 * time.Second, Patience: 45 * time.Second,
	}
}

// Do calls attempt until it returns anything but a transient error.
func (p Policy) Do(ctx context.Context, attempt func() error) error {
	start := time.Now()
	for n, pause := 1, p.FirstPause; ; n, pause = n+1, min(2*pause, p.LastPause) {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		transient, ok := errors.AsType[*transientError](err)
		if !ok {
			return err
		}
		if n >= p.Attempts || n >= minAttempts && time.Since(start) > p.Patience {
			return fmt.Errorf("giving up after %d attempts: %w", n, transient.cause)
		}
		// Jitter keeps many readers from coming back together.
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(max(pause/2+rand.N(pause/2+1), transient.wait)):
		}
	}
}

type transientError struct {
	cause error
	wait  time.Duration // at the server's request
}

func (e *transientError) Error() string { return e.cause.Error() }
func (e *transientError) Unwrap() error { return e.cause }

// Transient marks an error as worth another attempt.
func Transient(err error) error { return &transientError{cause: err} }

// StatusError is a server's refusal.
type StatusError struct {
	Status int
	Code   string // S3's name for it, if any
}

func (e *StatusError) Error() string {
	text := fmt.Sprintf("the server answered %d %s", e.Status, http.StatusText(e.Status))
	if e.Code != "" {
		text += fmt.Sprintf(" (%.64q)", e.Code)
	}
	return text
}

// Is makes a 403 match fs.ErrPermission.
func (e *StatusError) Is(target error) bool {
	return target == fs.ErrPermission && e.Status == http.StatusForbidden
}

// Refusal returns the error for a reply that is no success.
func Refusal(reply *http.Response, code string) error {
	err := &StatusError{Status: reply.StatusCode, Code: code}
	switch status := reply.StatusCode; {
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, code == "RequestTimeout",
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		seconds, _ := strconv.ParseUint(reply.Header.Get("Retry-After"), 10, 16)
		return &transientError{cause: err, wait: min(time.Duration(seconds)*time.Second, maxRetryAfter)}
	default:
		return err
	}
}

// Status returns the HTTP status behind an error, or zero.
func Status(err error) int {
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		return refusal.Status
	}
	return 0
}
