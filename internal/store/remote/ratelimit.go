package remote

import (
	"cmp"
	"log/slog"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// minEpoch seconds or more are a moment, not a duration.
	minEpoch = 1e9
	// longPause would look like a hang if nothing explained it.
	longPause = 10 * time.Second
)

// announced is when the last pause that was logged ends, in seconds from 1970.
var announced atomic.Int64

// announce logs a long pause once, however many requests sit it out.
func announce(pause time.Duration) {
	now, last := time.Now(), announced.Load()
	if pause >= longPause && now.Unix() >= last && announced.CompareAndSwap(last, now.Add(pause).Unix()) {
		slog.Warn("waiting, as the server asks", "for", pause.Round(time.Second))
	}
}

// spentQuota finds the seconds until a used-up quota returns, in a RateLimit
// header such as `"api";r=0;t=55`.
var spentQuota = regexp.MustCompile(`;\s*r=0\s*;\s*t=(\d+)`)

// askedPause returns how long a refusal asks us to stay away, or zero. Moments are
// measured on the server's clock.
func askedPause(reply *http.Response) time.Duration {
	header := reply.Header
	now, err := http.ParseTime(header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	pause := parsePause(header.Get("Retry-After"), now)
	// Quotas are reported with every reply, whatever went wrong.
	if pause > 0 || reply.StatusCode != http.StatusTooManyRequests {
		return pause
	}
	for _, match := range spentQuota.FindAllStringSubmatch(strings.Join(header.Values("RateLimit"), ","), -1) {
		pause = max(pause, parsePause(match[1], now))
	}
	for _, prefix := range []string{"RateLimit-", "X-RateLimit-"} {
		if cmp.Or(header.Get(prefix+"Remaining"), "0") == "0" {
			pause = cmp.Or(pause, parsePause(header.Get(prefix+"Reset"), now))
		}
	}
	return pause
}

// parsePause reads seconds from now, seconds from 1970, or a date.
func parsePause(text string, now time.Time) time.Duration {
	end, err := http.ParseTime(text)
	if err != nil {
		seconds, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return 0
		}
		if seconds < minEpoch {
			return time.Duration(seconds) * time.Second
		}
		end = time.Unix(int64(seconds), 0)
	}
	return max(end.Sub(now), 0)
}
