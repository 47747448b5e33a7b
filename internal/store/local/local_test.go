package local

import (
	"testing"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestContract(t *testing.T) {
	for name, writable := range map[string]bool{"read-only": false, "writable": true} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
				dir := storetest.Directory(t, objects)
				return func() store.Store {
					s, err := Open(dir, writable)
					storetest.Must(t, err)
					return s
				}
			})
		})
	}
}
