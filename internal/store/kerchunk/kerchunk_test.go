package kerchunk

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/local"
	"github.com/zarrfs/zarrfs/internal/store/reference"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

const testMemory = 1 << 20

func open(t *testing.T, references string, files map[string][]byte) *Store {
	t.Helper()
	files["refs.json"] = []byte(references)
	dir := storetest.Directory(t, files)
	holder, err := local.Open(dir, false)
	storetest.Must(t, err)
	follower, err := reference.NewFollower(reference.Options{Store: dir})
	storetest.Must(t, err)
	s, err := Open(t.Context(), holder, Options{Key: "refs.json", Memory: testMemory, Follower: follower})
	storetest.Must(t, err)
	t.Cleanup(func() { storetest.Must(t, s.Close()) })
	return s
}

func TestContract(t *testing.T) {
	for name, refer := range map[string]func(data []byte, files map[string][]byte) any{
		"inline": func(data []byte, _ map[string][]byte) any {
			quoted, _ := json.Marshal(data)
			return "base64:" + strings.Trim(string(quoted), `"`)
		},
		"ranges": func(data []byte, files map[string][]byte) any {
			offset := len(files["all"])
			files["all"] = append(append(files["all"], data...), "gap"...)
			return []any{"all", offset, len(data)}
		},
		"whole files": func(data []byte, files map[string][]byte) any {
			name := fmt.Sprint(len(files))
			files[name] = data
			return []string{name}
		},
	} {
		t.Run(name, func(t *testing.T) {
			storetest.Run(t, func(t *testing.T, objects map[string][]byte) func() store.Store {
				references, files := map[string]any{}, map[string][]byte{}
				for key, data := range objects {
					references[key] = refer(data, files)
				}
				text, err := json.MarshalIndent(references, "", "\t")
				storetest.Must(t, err)
				return func() store.Store { return open(t, string(text), files) }
			})
		})
	}
}

const version1 = "\uFEFF" + `{
	"refs": {
		".zgroup": {"a": [NaN, "}\"", {}]}, "text": "old", "text": "\u00e9\n", "/ignored": "",
		"plain": ["{{u}}1", 1, 2], "called": ["{{ f(c='2') }}"], "g/0.b": "replaced"
	},
	"version": 1,
	"templates": {"u": "file", "f": "file{{c}}"},
	"gen": [
		{"key": "g/{{i}}.{{j}}", "url": "{{u}}1", "offset": "{{(i + 1) * 2}}", "length": 2,
			"dimensions": {"i": {"stop": 3, "step": 2}, "j": ["a", "b"]}},
		{"key": "h/{{i}}", "url": "{{f(c=i)}}", "dimensions": {"i": {"start": 2, "stop": 0, "step": -1}}},
		{"key": "never", "url": "x", "dimensions": {"i": {"start": 1, "stop": 1}}}
	]
}`

func TestVersion1(t *testing.T) {
	for _, text := range []string{version1, string(zstd.EncodeTo(nil, []byte(version1)))} {
		s := open(t, text, map[string][]byte{"file1": []byte("0123456789"), "file2": []byte("two")})
		storetest.WantListing(t, s, "", ".zgroup", "called", "g/", "h/", "plain", "text")
		storetest.WantListing(t, s, "g", "0.a", "0.b", "2.a", "2.b")
		storetest.WantListing(t, s, "h", "1", "2")
		for key, want := range map[string]string{
			".zgroup": `{"a": [NaN, "}\"", {}]}`, "text": "é\n", "plain": "12", "called": "two", "g/0.b": "23", "g/2.a": "67", "h/2": "two",
		} {
			storetest.WantObject(t, s, key, []byte(want))
		}
	}
}

func render(text string) (string, error) {
	parsed, err := parseTemplate(text)
	if err != nil {
		return "", err
	}
	return parsed.render(scope{"i": int64(7), "s": "ab", "long": strings.Repeat("x", maxText)})
}

func TestTemplates(t *testing.T) {
	for text, want := range map[string]string{
		"{ {{i}}}":                      "{ 7}",
		"{{1 + i * 2 - 3 - 1}}":         "11",
		"{{ -i // 2}} {{ -i % 3 }}":     "-4 2",
		`{{'d%03d' % i ~ ".nc"}}`:       "d007.nc",
		"{{s + '}}' + s}}{{'%s.' % i}}": "ab}}ab7.",
	} {
		if got, err := render(text); got != want {
			t.Errorf("%s: got %q, %v; want %q", text, got, err, want)
		}
	}
	for _, text := range []string{
		"{{none}}", "{{i / 2}}", "{{i ** 2}}", "{{1.5}}", "{{i | int}}", "{{i", "{{}}", "{{(i}}", "{% if i %}", "{{-i}}", "{{i // 0}}",
		"{{s * 2}}", "{{1 + i ~ 1}}", "{{'%x' % i}}", "{{s(a=1)}}", "{{9223372036854775807 + 1}}", "{{long}}x", "{{long ~ s}}",
	} {
		if got, err := render(text); err == nil {
			t.Errorf("%s: got %q", text, got)
		}
	}
}

func TestBadFiles(t *testing.T) {
	gen := func(rest string) string { return `{"version": 1, "gen": [{"key": "k", "url": "u", ` + rest + `}]}` }
	for text, want := range map[string]string{
		`{}`:                                               "no Zarr array",
		`{".zgroup": "{}", "a": ["u", 1, 2]`:               "cut short",
		`{".zgroup": "{}"} {"a": "more"}`:                  "invalid",
		`{".zgroup": "{}", "a": null}`:                     `"a"`,
		`{".zgroup": "{}", "a": ["u", 1]}`:                 "OFFSET",
		`{".zgroup": "{}", "a": [null]}`:                   "OFFSET",
		`{".zgroup": "{}", "a": ["u", -1, 2]}`:             "no offset",
		`{".zgroup": "base64:*"}`:                          "base64",
		`{"version": 2}`:                                   "version",
		`{"metadata": {}, "record_size": 1000}`:            "Parquet",
		"PAR1":                                             "Parquet",
		gen(`"offset": "1"`):                               "both or neither",
		gen(`"dimensions": {"i": {"stop": 1, "step": 0}}`): "step",
		gen(`"dimensions": {"i": {"stop": 1000}, "j": {"stop": 1000}}`):         "--cache",
		string(zstd.EncodeTo(nil, []byte("{"+strings.Repeat(" ", testMemory)))): "--cache",
	} {
		if _, err := parse(t.Context(), []byte(text), testMemory); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.80q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(version1))
	f.Add([]byte(`{".zarray": "base64:e30=", "0": ["u", 1, 2], "1": ["u"]}`))
	f.Fuzz(func(t *testing.T, file []byte) {
		x, _ := parse(t.Context(), file, 1<<16)
		for i, e := range x {
			if at, found := x.search(e.key); !found || at != i || e.part.Offset+e.part.Length < 0 {
				t.Errorf("entry %d is %+v", i, e)
			}
		}
	})
}

// FuzzMembers holds the cutting of objects to encoding/json.
func FuzzMembers(f *testing.F) {
	f.Add(`{"a\\": [1, {"]": "\""}], "b" : null }`)
	f.Fuzz(func(t *testing.T, text string) {
		var want map[string]json.RawMessage
		got := map[string]json.RawMessage{}
		err := eachMember([]byte(text), func(name string, value []byte) error { got[name] = value; return nil })
		if json.Unmarshal([]byte(text), &want) != nil || want == nil || strings.ToValidUTF8(text, "") != text {
			return
		}
		if err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("got %s, %v; want %s", got, err, want)
		}
	})
}

func FuzzTemplate(f *testing.F) {
	f.Add(`a{{ '%03d' % (i * -2 // 3) ~ f(x=s, y=1) }}`)
	f.Fuzz(func(t *testing.T, text string) {
		if got, _ := render(text); len(got) > maxText {
			t.Errorf("got %d bytes", len(got))
		}
	})
}
