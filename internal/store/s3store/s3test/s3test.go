// Package s3test is an S3 server in memory, for tests. It has the habits of real
// servers, and can lose or delay writes.
//
//	server := s3test.New(s3test.Amazon)
//	s, err := s3store.Open(ctx, s3store.Options{
//		Bucket: s3test.Bucket, Endpoint: s3test.Serve(t, server), Writable: true, Policy: storetest.QuickPolicy(),
//	})
//	server.SetFaults(s3test.Seeded(seed, 8))
//	... write ...
//	server.DeliverLate()
//
// Every fault is answered at once, so no test waits for a timeout.
//
// ETags come from contents, so a late write's condition holds again once another
// client has removed its key or put the earlier bytes back. No client can prevent
// that: deliver late writes before such a step.
package s3test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
)

const (
	// Bucket is the only bucket.
	Bucket = "bucket"
	// AccessKey is what Serve puts in the environment. Nothing checks it.
	AccessKey = "SECRETKEYID"
)

// Kind says what a server makes of a write's conditions.
type Kind int

const (
	// Amazon honours them all.
	Amazon Kind = iota
	// MinIO ignores If-Match on a DELETE, and on a PUT of a missing object.
	MinIO
	// Ceph matches an ETag only without its quotes.
	Ceph
	// IgnoresIfMatch honours If-None-Match alone.
	IgnoresIfMatch
	// IgnoresConditions carries out every write.
	IgnoresConditions
	// RefusesConditions answers 501, as Backblaze B2 does.
	RefusesConditions
)

// Fault is what goes wrong with one write.
type Fault int

const (
	// None lets it through.
	None Fault = iota
	// Late answers 504, as a gateway that has given up, and holds the write for
	// DeliverLate.
	Late
	// LostReply carries it out, and cuts the connection.
	LostReply
	// Conflict answers 409, and does nothing.
	Conflict
)

// Server is an http.Handler that holds one bucket.
type Server struct {
	kind Kind

	mu           sync.Mutex
	objects      map[string]object
	uploads      map[string]object // by ID
	uploadsBegun int
	faults       func(method, key string) Fault
	held         []request
	spoiled      int
}

type request struct {
	*http.Request
	key  string
	body []byte
}

// New returns a server with an empty bucket.
func New(kind Kind) *Server {
	return &Server{kind: kind, objects: map[string]object{}, uploads: map[string]object{}}
}

// Serve serves a handler on loopback until the test ends, and returns its URL. It
// calls Isolate.
func Serve(t testing.TB, handler http.Handler) (endpoint string) {
	Isolate(t, AccessKey, "secret")
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// Isolate keeps the SDK, here and in child processes, from the developer's own
// account and from any host. The test cannot be parallel.
func Isolate(t testing.TB, accessKey, secret string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_ACCESS_KEY_ID", accessKey)
	t.Setenv("AWS_SECRET_ACCESS_KEY", secret)
}

// SetFaults sets, or with nil removes, the function that decides the fate of each
// write. It is called for one write at a time, and must not call the server.
func (s *Server) SetFaults(faults func(method, key string) Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = faults
}

// Spoiled returns how many writes have met a fault.
func (s *Server) Spoiled() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.spoiled
}

// Seeded spoils about one write in n, but never three of a key in a row, so that
// a client that retries gets through.
func Seeded(seed uint64, n int) func(method, key string) Fault {
	random, streak := rand.New(rand.NewPCG(seed, 0)), map[string]int{}
	return func(_, key string) Fault {
		if streak[key] == 2 || random.IntN(n) != 0 {
			delete(streak, key)
			return None
		}
		streak[key]++
		return []Fault{Late, LostReply, Conflict}[random.IntN(3)]
	}
}

// Next gives the next writes these faults, and later ones none.
func Next(faults ...Fault) func(method, key string) Fault {
	return func(string, string) (fault Fault) {
		if len(faults) > 0 {
			fault, faults = faults[0], faults[1:]
		}
		return fault
	}
}

// DeliverLate lets the held writes arrive, oldest first, and returns how many
// there were.
func (s *Server) DeliverLate() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.held
	s.held = nil
	for _, r := range held {
		s.apply(httptest.NewRecorder(), r)
	}
	return len(held)
}

// Put stores an object, as another client that meets no faults.
func (s *Server) Put(key string, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[key] = newObject(bytes.Clone(data), nil)
}

// Delete removes an object, as another client that meets no faults.
func (s *Server) Delete(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, key)
}

// Objects returns a copy of the bucket's contents.
func (s *Server) Objects() map[string][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	objects := make(map[string][]byte, len(s.objects))
	for key, o := range s.objects {
		objects[key] = bytes.Clone(o.data)
	}
	return objects
}

// Direct returns a way into the same bucket that meets no faults, for a second
// client.
func (s *Server) Direct() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.serve(w, r, false) })
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.serve(w, r, true) }

func (s *Server) serve(w http.ResponseWriter, raw *http.Request, faulty bool) {
	body, err := io.ReadAll(raw.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	bucket, key, _ := strings.Cut(raw.URL.Path[1:], "/")
	if bucket != Bucket {
		Refuse(w, http.StatusNotFound, "NoSuchBucket")
		return
	}
	r := request{raw.Clone(raw.Context()), key, body}
	s.mu.Lock()
	defer s.mu.Unlock()
	fault := None
	if faulty && s.faults != nil && r.Method != http.MethodGet && r.Method != http.MethodHead {
		fault = s.faults(r.Method, key)
	}
	if fault != None {
		s.spoiled++
	}
	switch fault {
	case None:
		s.apply(w, r)
	case Late:
		s.held = append(s.held, r)
		w.WriteHeader(http.StatusGatewayTimeout)
	case LostReply:
		s.apply(httptest.NewRecorder(), r)
		panic(http.ErrAbortHandler)
	case Conflict:
		Refuse(w, http.StatusConflict, "ConditionalRequestConflict")
	}
}
