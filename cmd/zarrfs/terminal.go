package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/zarrfs/zarrfs/gpu"
)

// printable escapes whatever could move the cursor, forge a line or reorder text.
func printable(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(text[:size])
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func byteSize(n int64) string { return humanize.IBytes(uint64(n)) }

// plural returns "1 chunk" or "2 chunks".
func plural(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return humanize.Comma(n) + " " + noun
}

// warningHandler is a slog.Handler that turns warnings and errors into plain lines.
type warningHandler struct {
	emit  func(line string)
	attrs []slog.Attr
}

// terminalLog is the log of the commands that end at once.
func terminalLog() *slog.Logger { return slog.New(warningHandler{emit: warn}) }

func (h warningHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn
}

func (h warningHandler) Handle(_ context.Context, record slog.Record) error {
	var facts []string
	noGPU := false
	record = record.Clone()
	record.AddAttrs(h.attrs...)
	record.Attrs(func(attr slog.Attr) bool {
		err, _ := attr.Value.Any().(error)
		noGPU = noGPU || errors.Is(err, gpu.ErrUnavailable)
		facts = append(facts, attr.Key+": "+attr.Value.Resolve().String())
		return true
	})
	line := record.Message
	switch {
	case noGPU: // most machines are like this, and the reason runs to several lines
		line = "no usable GPU: " + line + " (`zarrfs doctor` says why; --device cpu silences this)"
	case len(facts) > 0:
		line += " (" + strings.Join(facts, "; ") + ")"
	}
	h.emit(line)
	return nil
}

func (h warningHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningHandler{emit: h.emit, attrs: slices.Concat(h.attrs, attrs)}
}

func (h warningHandler) WithGroup(string) slog.Handler { return h }
