package gsstore

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

type fault int

const (
	none      fault = iota
	late            // answers 504, and holds the write for deliverLate
	lostReply       // carries it out, and cuts the connection
)

type object struct {
	Kind, Name, Generation, CRC32C string
	Metadata                       map[string]string
	data                           []byte
}

// fake is the bucket "b". Unlike the emulator, it honours a DELETE's condition,
// answers a URL that it has seen from a cache, and can lose or delay writes.
type fake struct {
	ignores []string // the methods whose conditions it ignores

	mu         sync.Mutex
	objects    map[string]object
	generation int
	cache      map[string]object
	faults     func() fault
	held       []func(http.ResponseWriter)
}

func newFake(root string, objects map[string][]byte) *fake {
	f := &fake{objects: map[string]object{}, cache: map[string]object{}, generation: 1e15}
	for key, data := range objects {
		f.store(object{Name: strings.TrimPrefix(root+"/"+key, "/"), data: data})
	}
	return f
}

func (f *fake) store(o object) object {
	f.generation++
	o.Kind, o.Generation = "storage#object", strconv.Itoa(f.generation)
	f.objects[o.Name] = o
	return o
}

func (f *fake) setFaults(faults func() fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.faults = faults
}

func (f *fake) failOnce(with fault) {
	f.setFaults(func() fault { f.faults = nil; return with })
}

func (f *fake) deliverLate() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	held := f.held
	f.held = nil
	for _, write := range held {
		write(httptest.NewRecorder())
	}
	return len(held)
}

func (f *fake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.Method == http.MethodGet {
		f.read(w, r)
		return
	}
	r = r.Clone(r.Context())
	write, next := func(w http.ResponseWriter) { f.write(w, r, body) }, none
	if f.faults != nil {
		next = f.faults()
	}
	switch next {
	case none:
		write(w)
	case late:
		f.held = append(f.held, write)
		w.WriteHeader(http.StatusGatewayTimeout)
	case lostReply:
		write(httptest.NewRecorder())
		panic(http.ErrAbortHandler)
	}
}

func (f *fake) read(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/storage/v1/b/b/o" {
		f.list(w, r)
		return
	}
	if o, ok := f.objects[strings.TrimPrefix(r.URL.Path, "/storage/v1/b/b/o/")]; ok {
		_ = json.NewEncoder(w).Encode(o)
		return
	}
	o, ok := f.cache[r.URL.String()]
	if !ok {
		o, ok = f.objects[strings.TrimPrefix(r.URL.Path, "/b/")]
	}
	if !ok {
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
		return
	}
	f.cache[r.URL.String()] = o
	w.Header().Set("ETag", fmt.Sprintf("%q", checksum(o.data)))
	w.Header().Set("X-Goog-Generation", o.Generation)
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Now(), bytes.NewReader(o.data))
}

// list sends one name a page.
func (f *fake) list(w http.ResponseWriter, r *http.Request) {
	prefix, page := r.FormValue("prefix"), map[string]any{"kind": "storage#objects"}
	for _, name := range slices.Sorted(maps.Keys(f.objects)) {
		if rest, ok := strings.CutPrefix(name, prefix); ok && name > r.FormValue("pageToken") {
			if dir, _, nested := strings.Cut(rest, "/"); nested && r.FormValue("delimiter") == "/" {
				page["prefixes"] = []string{prefix + dir + "/"}
			} else {
				page["items"] = []object{f.objects[name]}
			}
			page["nextPageToken"] = name
			break
		}
	}
	_ = json.NewEncoder(w).Encode(page)
}

func (f *fake) write(w http.ResponseWriter, r *http.Request, body []byte) {
	o := object{Name: strings.TrimPrefix(r.URL.Path, "/storage/v1/b/b/o/")}
	condition := r.URL.Query().Get("ifGenerationMatch")
	if condition == "" || r.Method == http.MethodPost && !parseUpload(&o, r, body) {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	old, exists := f.objects[o.Name]
	holds := condition == old.Generation || condition == "0" && !exists || slices.Contains(f.ignores, r.Method)
	switch {
	case r.Method == http.MethodDelete && !exists:
		w.WriteHeader(http.StatusNotFound)
	case !holds:
		w.WriteHeader(http.StatusPreconditionFailed)
	case r.Method == http.MethodDelete:
		delete(f.objects, o.Name)
		w.WriteHeader(http.StatusNoContent)
	default:
		_ = json.NewEncoder(w).Encode(f.store(o))
	}
}

func parseUpload(o *object, r *http.Request, body []byte) bool {
	_, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	parts := multipart.NewReader(bytes.NewReader(body), params["boundary"])
	part, err := parts.NextPart()
	if err != nil || json.NewDecoder(part).Decode(o) != nil {
		return false
	}
	if part, err = parts.NextPart(); err == nil {
		o.data, err = io.ReadAll(part)
	}
	return err == nil && o.CRC32C == checksum(o.data)
}

func checksum(data []byte) string {
	return base64.StdEncoding.EncodeToString(binary.BigEndian.AppendUint32(nil, crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))))
}
