package storetest

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// QuickPolicy retries without making a test wait.
func QuickPolicy() remote.Policy {
	p := remote.DefaultPolicy()
	p.FirstPause, p.LastPause = time.Microsecond, time.Millisecond
	return p
}

// Unreliable spoils one request in eight, in the ways that a busy server or a bad
// network does. It calls spoiled each time.
func Unreliable(next http.Handler, spoiled func()) http.Handler {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(5, 6))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		luck := random.IntN(32)
		mu.Unlock()
		if luck > 3 || luck == 3 && r.Method != http.MethodGet {
			next.ServeHTTP(w, r)
			return
		}
		spoiled()
		switch luck {
		case 0:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 1:
			w.WriteHeader(http.StatusTooManyRequests)
		case 2:
			panic(http.ErrAbortHandler)
		default:
			cutReply(w, r, next)
		}
	})
}

func cutReply(w http.ResponseWriter, r *http.Request, next http.Handler) {
	whole := httptest.NewRecorder()
	next.ServeHTTP(whole, r)
	for name, values := range whole.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(whole.Code)
	_, _ = w.Write(whole.Body.Bytes()[:whole.Body.Len()/2])
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}
