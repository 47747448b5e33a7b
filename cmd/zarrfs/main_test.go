package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/zarrfs/zarrfs/internal/offload"
)

// asProgram makes the test binary act as zarrfs, so that daemons are child
// processes, and are checked by -race too.
const asProgram = "ZARRFS_TEST_AS_PROGRAM"

// hangLimit only tells a hang from a busy machine.
const hangLimit = 2 * time.Minute

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	os.Exit(m.Run())
}

func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	check(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), hangLimit)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env = append(os.Environ(), asProgram+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	return cmd
}

// zarrfs runs a command that must end with the given exit code.
func zarrfs(t *testing.T, want int, args ...string) (stdout, stderr string) {
	t.Helper()
	cmd := command(t, args...)
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errs
	err := cmd.Run()
	if got := cmd.ProcessState.ExitCode(); got != want {
		t.Fatalf("zarrfs %q: exit code %d (%v), want %d\n%s", args, got, err, want, &errs)
	}
	return out.String(), errs.String()
}

func TestStatusSaysWhyAGPUThatWorkedIsLost(t *testing.T) {
	contains(t, describeGPU(offload.Status{State: offload.Unavailable, Device: "H100", Reason: "it crashed"}), "H100", "it crashed")
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestBadUsage(t *testing.T) {
	for line, want := range map[string]string{
		"moun":                     "mount",
		"mount a":                  "DIR is missing",
		"mount a b c":              "too many",
		"mount a b --cache 4X":     "512M",
		"mount a b --device tpu":   "auto|gpu|cpu",
		"mount a b --views raw,xl": `no view "xl"`,
		"mount a b --codec rar":    "rar",
		"create a --shape 3":       "dtype",
		"status":                   "DIR is missing",
	} {
		_, stderr := zarrfs(t, exitUsage, strings.Fields(line)...)
		contains(t, stderr, want, "--help")
	}
	_, stderr := zarrfs(t, exitUsage, "mount", "a", "")
	contains(t, stderr, "empty")
}

func TestEveryCommandAndFlagIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../../docs/commands.md")
	check(t, err)
	for _, cmd := range newRoot(nil).Commands() {
		if cmd.Hidden {
			continue
		}
		contains(t, cmd.Example, "zarrfs "+cmd.Name())
		contains(t, string(page), "zarrfs "+cmd.Use)
		contains(t, string(page), regexp.MustCompile(`--[a-z-]+`).FindAllString(cmd.Flags().FlagUsages(), -1)...)
	}
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]int64{
		"1": 1, "100B": 100, "64k": 64 << 10, "512M": 512 << 20, "4G": 4 << 30, "4GiB": 4 << 30, "4GB": 4 << 30,
		"4Gi": 4 << 30, "1.5G": 3 << 29, "2 TiB": 2 << 40,
		"": 0, "0": 0, "-1G": 0, "G": 0, "4X": 0, "1e9": 0, "99999999999T": 0, "4\u212a": 0,
	} {
		var got sizeValue
		if err := got.Set(text); int64(got) != want || (err == nil) != (want != 0) {
			t.Errorf("%q gives %d, %v; want %d", text, got, err, want)
		}
	}
}

func FuzzFlagValues(f *testing.F) {
	for _, seed := range []string{"", "4GiB", "1.5k", "100,200", "1,,2", "-1", "9223372036854775808"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var size sizeValue
		if size.Set(text) == nil && size <= 0 {
			t.Errorf("%q is the size %d", text, size)
		}
		var shape, again shapeValue
		if shape.Set(text) == nil && (again.Set(shape.String()) != nil || !slices.Equal(shape, again)) {
			t.Errorf("%q is the shape %v, and then %v", text, shape, again)
		}
	})
}

func FuzzPrintable(f *testing.F) {
	for _, seed := range []string{"temp", "温度 é", "a\x1b[2Jb", "a\nb\tc", "\u202egpj", "\x9b\xff", "\u009b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got := printable(text)
		unsafe := func(r rune) bool { return !unicode.IsGraphic(r) }
		if !utf8.ValidString(got) || strings.ContainsFunc(got, unsafe) {
			t.Errorf("%q is shown as %q", text, got)
		}
		if utf8.ValidString(text) && !strings.ContainsFunc(text, unsafe) && got != text {
			t.Errorf("harmless %q is shown as %q", text, got)
		}
	})
}

func TestMountHelperOptions(t *testing.T) {
	const refused = "refused"
	for line, want := range map[string]string{
		"s d":                                      "mount s d",
		"s d -o rw,dev,suid":                       "mount s d --rw",
		"s d -n -o ro,allow_other -t zarrfs":       "mount s d --rw=false --allow-other",
		"s d -o cache=8G,views=npy:nc":             "mount s d --cache=8G --views=npy,nc",
		"s d -o codec=zstd:5,chunks=1:2":           "mount s d --codec=zstd:5 --chunks=1,2",
		"s d -o nofail,_netdev,x-systemd.after=a":  "mount s d",
		"s d -o endpoint=http://127.0.0.1:9000/=x": "mount s d --endpoint=http://127.0.0.1:9000/=x",
		"s d -s -o strict,typo":                    "mount s d --strict",
		"s d -fv -o ro":                            "",
		"s d -o typo":                              refused,
		"s d -o cache":                             refused,
		"s d -o foreground":                        refused,
		"s d -o remount":                           refused,
		"s d -N 1":                                 refused,
		"s d -o":                                   refused,
		"s":                                        refused,
	} {
		words, err := translateHelper(strings.Fields(line))
		got := strings.Join(words, " ")
		if err != nil {
			got = refused
		}
		if got != want {
			t.Errorf("%q gives %q (%v), want %q", line, got, err, want)
		}
	}
}

func FuzzMountHelper(f *testing.F) {
	f.Add("s d -o ro,cache=1G,x-a")
	f.Add("- -- -o =,= -t")
	f.Fuzz(func(t *testing.T, line string) {
		if words, err := translateHelper(strings.Split(line, " ")); err == nil && words != nil && words[0] != "mount" {
			t.Errorf("%q gives %q", line, words)
		}
	})
}
