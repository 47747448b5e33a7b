package remote

import (
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
)

// ErrUnanswered refuses a write that no condition could protect.
var ErrUnanswered = errors.New("an earlier request got no answer, and could undo this write")

// MayArriveLate reports whether a write's failure leaves its fate open. A 5xx may
// come from a gateway that has merely stopped waiting.
func MayArriveLate(err error) bool {
	if op, ok := errors.AsType[*net.OpError](err); err == nil || ok && op.Op == "dial" || errors.Is(err, ErrCredentials) {
		return false
	}
	status := Status(err)
	return status == 0 || status >= http.StatusInternalServerError && status != http.StatusNotImplemented
}

// Unanswered holds the conditions of writes that may still arrive. The zero value
// is empty.
type Unanswered struct {
	mu     sync.Mutex
	byKey  map[string]map[store.Version]time.Time // when each expires
	pruned time.Time
}

// Add records a write that the server would accept for as long as life.
func (u *Unanswered) Add(key string, condition store.Version, life time.Duration) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if time.Since(u.pruned) > life {
		u.pruned = time.Now()
		for key := range u.byKey {
			u.expire(key)
		}
	}
	if u.byKey == nil {
		u.byKey = map[string]map[store.Version]time.Time{}
	}
	if u.byKey[key] == nil {
		u.byKey[key] = map[store.Version]time.Time{}
	}
	u.byKey[key][condition] = time.Now().Add(life)
}

// Conditions returns those of a key. store.Any stands for a write that had none.
func (u *Unanswered) Conditions(key string) []store.Version {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.expire(key)
	return slices.Collect(maps.Keys(u.byKey[key]))
}

func (u *Unanswered) expire(key string) {
	maps.DeleteFunc(u.byKey[key], func(_ store.Version, end time.Time) bool { return time.Now().After(end) })
	if len(u.byKey[key]) == 0 {
		delete(u.byKey, key)
	}
}
