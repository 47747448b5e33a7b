// Package remote is what the stores behind HTTP share: a client that notices
// stalls, retries, the reading of a reply that may be anything, credentials that
// change, and the record of writes that may still arrive.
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
	"time"
)

const (
	// minAttempts are made however long they take, so that a long transfer that
	// breaks is tried again.
	minAttempts = 3
	// maxAsked bounds the sum of the pauses that a server may ask of one request.
	// It covers Hugging Face, which counts requests in windows of five minutes.
	maxAsked = 6 * time.Minute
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

// Do calls attempt until it returns anything but a transient error. The pauses
// that the server asks for cost no patience, and sitting out a rate limit costs no
// attempt: maxAsked bounds both.
func (p Policy) Do(ctx context.Context, attempt func() error) error {
	start := time.Now()
	var asked time.Duration
	for n, pause := 0, p.FirstPause; ; pause = min(2*pause, p.LastPause) {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		transient, ok := errors.AsType[*transientError](err)
		if !ok {
			return err
		}
		if transient.wait == 0 || Status(err) != http.StatusTooManyRequests {
			n++
		}
		if n >= p.Attempts || n >= minAttempts && time.Since(start)-asked > p.Patience {
			return fmt.Errorf("giving up after %d attempts: %w", n, transient.cause)
		}
		if transient.wait > max(maxAsked-asked, 0) {
			return fmt.Errorf("%w, and asks to wait another %v", transient.cause, transient.wait)
		}
		// Jitter keeps many readers from coming back together.
		sleep := max(pause/2, transient.wait) + rand.N(pause/2+1)
		if transient.wait > 0 {
			asked += sleep
			announce(transient.wait)
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(sleep):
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
	Code   string // the server's name for it, if any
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
		return &transientError{cause: err, wait: askedPause(reply)}
	default:
		return err
	}
}

// Code returns the server's name for the refusal behind an error, if any.
func Code(err error) string {
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		return refusal.Code
	}
	return ""
}

// Status returns the HTTP status behind an error, or zero.
func Status(err error) int {
	if refusal, ok := errors.AsType[*StatusError](err); ok {
		return refusal.Status
	}
	return 0
}
