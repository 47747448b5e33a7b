package metadata

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
)

var lenient = map[string]string{
	`{"a": NaN, "b": [Infinity, -Infinity]}`:            `{"a":"NaN","b":["Infinity","-Infinity"]}`,
	`{"n": 18446744073709551615, "x": -1.50E+3}`:        `{"n":18446744073709551615,"x":-1.50E+3}`,
	"\uFEFF{\r\n\t\"a\" : true ,\r\"b\":null}\r\n\r\n":  `{"a":true,"b":null}`,
	`{"z": 1, "a": {}, "z": [], "": "NaN"}`:             `{"z":[],"a":{},"":"NaN"}`,
	`{"s": "\ud83d\ude00 \"<&>\" \\", "half":"\ud83d"}`: `{"s":"😀 \"<&>\" \\","half":"�"}`,
	"{\"latin\": \"\xb0C\", \"raw\": \"a\nb\"}":         `{"latin":"�C","raw":"a\nb"}`,
	`null`: `{}`,
}

func TestLenientJSON(t *testing.T) {
	for text, want := range lenient {
		doc, err := newParser([]byte(text)).document("")
		if got := string(strict(doc)); err != nil || got != want {
			t.Errorf("%q: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestRefusedJSON(t *testing.T) {
	for text, cause := range map[string]string{
		"": "empty", "\xff\xfe{\x00}\x00": "UTF-16", "[]": `expected "{"`, "<html>": "<html>",
		"{\n\"a\": 1,\n}": "line 3", `{"a": 01}`: "expected", `{"a": 1.}`: "a value", `{"a": -}`: "a value",
		`{"a": "b`: "ends", `{"a": "\`: "ends", `{"a": "\x"}`: "escapes", `{} {}`: "end of the document",
		"{\"a\": \"\x01\"}": "an escape", `{"a" 1}`: `":"`, `{"a": nan}`: "a value", "{\"a\": \x1b[0m}": `\x1b`,
		`{"a":` + strings.Repeat("[", 1<<20):             "nests deeper",
		`{"a":[` + strings.Repeat("0,", 2<<20) + "0]}":   "in memory",
		"{" + strings.Repeat(" ", MaxDocumentSize) + "}": "limit of 64 MiB",
	} {
		if _, err := newParser([]byte(text)).document(""); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.30q: got %v, want %q", text, err, cause)
		}
	}
}

func decodeStandard(t *testing.T, text []byte) (v map[string]any) {
	t.Helper()
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if err := d.Decode(&v); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return v
}

// Whatever encoding/json reads as an object, we must read as the same one.
func FuzzJSON(f *testing.F) {
	for text := range lenient {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		doc, err := newParser(text).document("")
		if err == nil && !json.Valid(strict(doc)) {
			t.Fatalf("wrote %s", strict(doc))
		}
		if len(text) > MaxNesting || !bytes.HasPrefix(text, []byte("{")) || !utf8.Valid(text) || !json.Valid(text) {
			return
		}
		if diff := cmp.Diff(decodeStandard(t, text), decodeStandard(t, strict(doc))); err != nil || diff != "" {
			t.Error(err, diff)
		}
	})
}
