package remote

import (
	"errors"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func refuse(status int, pairs ...string) error {
	header := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		header.Add(pairs[i], pairs[i+1])
	}
	return Refusal(&http.Response{StatusCode: status, Header: header}, "")
}

func TestRetriesEnd(t *testing.T) {
	for _, c := range []struct {
		status      int
		header      []string
		least, most time.Duration
	}{
		{429, nil, 5 * time.Second, 11 * time.Second},
		{429, []string{"Retry-After", "-3"}, 5 * time.Second, 11 * time.Second},
		{429, []string{"Retry-After", "1"}, maxAsked - time.Second, maxAsked + 4*time.Second},
		{429, []string{"Retry-After", "50000"}, 0, 0},
		{429, []string{"Retry-After", "Fri, 31 Dec 9999 23:59:59 GMT"}, 0, 0},
		{429, []string{"RateLimit", `"api";r=7;t=200`, "X-RateLimit-Remaining", "7", "X-RateLimit-Reset", "200"}, 5 * time.Second, 11 * time.Second},
		{503, []string{"Retry-After", "5"}, 40 * time.Second, 46 * time.Second},
		{503, []string{"RateLimit-Reset", "200"}, 5 * time.Second, 11 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			err := DefaultPolicy().Do(t.Context(), func() error { return refuse(c.status, c.header...) })
			if took := time.Since(start); Status(err) != c.status || took < c.least || took > c.most {
				t.Errorf("%d %q: %v after %v", c.status, c.header, err, took)
			}
			if _, again := errors.AsType[*transientError](err); again {
				t.Error("an outer loop would retry a final error")
			}
		})
	}
}

func TestARateLimitIsSatOut(t *testing.T) {
	const window = 300 * time.Second
	serverNow := time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC) // far from our clock
	end := serverNow.Add(window)
	for _, header := range [][]string{
		{"Retry-After", "300"},
		{"Retry-After", end.Format(http.TimeFormat)},
		{"RateLimit", `"day";r=9;t=80000, "resolvers";r=0;t=300`},
		{"RateLimit-Reset", "300"},
		{"X-RateLimit-Reset", strconv.FormatInt(end.Unix(), 10), "X-RateLimit-Remaining", "0"},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, attempts := time.Now(), 0
			err := DefaultPolicy().Do(t.Context(), func() error {
				if attempts++; time.Since(start) < window {
					return refuse(http.StatusTooManyRequests, append(header, "Date", serverNow.Format(http.TimeFormat))...)
				}
				return nil
			})
			if took := time.Since(start); err != nil || attempts != 2 || took > window+time.Second {
				t.Errorf("%q: %v after %v and %d attempts", header, err, took, attempts)
			}
		})
	}
}
