package memstore_test

import (
	"testing"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/memstore"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
		s := memstore.New()
		for key, data := range objects {
			storetest.Put(t, s, key, store.Absent, string(data))
		}
		return func() store.Store { return &storetest.Faulty{Store: s} }
	})
}
