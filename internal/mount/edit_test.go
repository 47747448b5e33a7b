package mount

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"syscall"
	"testing"

	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// editor has a.json open, and has read it.
type editor struct {
	openFile
	fields     map[string]any
	attributes map[string]any
	pending    map[string]any // nil removes
}

func (r *rig) edit() *editor {
	e := &editor{openFile: r.open("a.json", os.O_RDWR), pending: map[string]any{}}
	attr, err := e.Stat()
	must(r.t, err)
	must(r.t, json.Unmarshal(e.read(0, int64(attr.Size)), &e.fields))
	e.attributes = e.fields["attributes"].(map[string]any)
	return e
}

func (e *editor) rewrite() {
	attributes := maps.Clone(e.attributes)
	assign(attributes, e.pending)
	e.fields["attributes"] = attributes
	text, err := json.Marshal(e.fields)
	must(e.t, err)
	e.write(text, 0)
	must(e.t, e.Truncate(int64(len(text))))
}

func assign(attributes, changes map[string]any) {
	maps.Copy(attributes, changes)
	maps.DeleteFunc(attributes, func(_ string, v any) bool { return v == nil })
}

// Editors on two mounts and another program change keys in turn. The last to change each wins.
func TestEditsMatchAModel(t *testing.T) {
	for seed := range 4 {
		d, random := newDisk(t), seeded(seed)
		data := d.addSmallArray("a")
		d.put("a/.zattrs", "{}")
		mounts, model := []*rig{d.mount(), d.mount()}, map[string]any{}
		var editors [3]*editor
		for step := range 150 {
			key, value := fmt.Sprint("k", random.IntN(4)), []any{nil, float64(step), fmt.Sprint(step), []any{float64(step)}}[random.IntN(4)]
			switch e, action := &editors[random.IntN(len(editors))], random.IntN(6); {
			case action == 0:
				assign(model, map[string]any{key: value})
				text, _ := json.Marshal(model)
				d.put("a/.zattrs", string(text))
			case *e == nil:
				if *e = mounts[random.IntN(2)].edit(); !reflect.DeepEqual((*e).attributes, model) {
					t.Fatalf("seed %d, step %d: read %v, want %v", seed, step, (*e).attributes, model)
				}
			case action < 4:
				if (*e).pending[key] = value; value == nil && (*e).attributes[key] == nil {
					delete((*e).pending, key)
				}
				(*e).rewrite()
			default:
				must(t, (*e).Sync())
				assign(model, (*e).pending)
				assign((*e).attributes, (*e).pending)
				if clear((*e).pending); action == 5 {
					(*e).close()
					*e = nil
				}
			}
			var stored map[string]any
			if must(t, json.Unmarshal(d.get("a/.zattrs"), &stored)); !reflect.DeepEqual(stored, model) {
				t.Fatalf("seed %d, step %d: the store has %v, want %v", seed, step, stored, model)
			}
		}
		d.want("a", data)
	}
}

func TestAnEditThatTheStoreFailsIsKept(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	r := d.mount()
	e := r.edit()
	e.pending["units"] = "K"
	e.rewrite()
	r.fail(errors.New("the server is down"), storetest.OpPut)
	wantError(t, e.Close(), syscall.EIO)
	wantLines(t, r.fs.Unsaved(), "a.json.unsaved")
	r.fail(nil)
	must(t, r.Rename("a.json.unsaved", "a.json"))
	wantLines(t, r.fs.Unsaved())
	wantBytes(t, "attributes", d.get("a/.zattrs"), []byte(`{"units": "K"}`))
}

func TestAnEditOfAnArrayThatIsGoneStoresNothing(t *testing.T) {
	d := newDisk(t)
	d.addSmallArray("a")
	r := d.mount(allowDelete)
	e := r.edit()
	e.pending["units"] = "K"
	e.rewrite()
	must(t, r.Unlink("a.raw"))
	wantError(t, e.Close(), syscall.ESTALE)
	wantLines(t, d.keys("a"))
}

func TestANewDocumentTakesEditsWhileItIsOpen(t *testing.T) {
	d := newDisk(t)
	r := d.mount()
	const start = `{"shape": [4], "dtype": "<u2", "fill_value": 42, "attributes": {"n": `
	f := r.open("a.json", os.O_WRONLY|os.O_CREATE)
	f.write([]byte(start), 0)
	must(t, f.Flush())
	wantLines(t, d.keys("a"))
	for _, end := range []string{"1}}", "2}}"} {
		f.write([]byte(end), int64(len(start)))
		must(t, f.Sync())
		wantBytes(t, "attributes", d.get("a/.zattrs"), []byte(`{"n": `+end[:2]))
	}
	f.close()
	r.want("a.raw", []byte{42, 0, 42, 0, 42, 0, 42, 0})
	wantLines(t, r.fs.Unsaved())

	// An array that has been written is no longer only a file.
	must(t, r.WriteFile("a.raw", []byte("12345678")))
	wantError(t, r.Rename("a.json", "b.json"), syscall.EPERM)
	d.want("a", []byte("12345678"))
}
