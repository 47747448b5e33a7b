package remote

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestRefusalsShareASearch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		searches := 0
		c := Credentials[int]{Find: func(context.Context) (Source[int], error) {
			time.Sleep(time.Second)
			searches++
			found := searches
			return func(context.Context) (int, error) { return found, nil }, nil
		}}
		used, err := c.Get(t.Context(), time.Now())
		if err != nil {
			t.Fatal(err)
		}
		// refuseMany returns how many of them will be tried again.
		refuseMany := func(blamed bool) int {
			sent, again := time.Now(), make(chan bool, 100)
			var group sync.WaitGroup
			for i := range cap(again) {
				group.Go(func() {
					time.Sleep(time.Duration(1+i) * 50 * time.Millisecond)
					if _, ok := errors.AsType[*transientError](c.Refused(t.Context(), used, sent, refuse(http.StatusForbidden), blamed)); ok {
						again <- true
					}
				})
			}
			group.Wait()
			used = searches
			return len(again)
		}
		if n := refuseMany(true); n != 100 || searches != 2 {
			t.Errorf("blamed: %d retries and %d searches", n, searches)
		}
		if n := refuseMany(false); n != 0 || searches != 2 {
			t.Errorf("denied soon after: %d retries and %d searches", n, searches)
		}
		time.Sleep(SearchInterval)
		if n := refuseMany(false); n != 100 || searches != 3 {
			t.Errorf("denied later: %d retries and %d searches", n, searches)
		}
	})
}
