package main

import (
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/spf13/cobra"

	"github.com/zarrfs/zarrfs/internal/daemon"
)

// maxStartupWarnings bounds what `zarrfs mount` prints; the log has the rest.
const maxStartupWarnings = 20

type logOptions struct {
	logFile   string
	logLevel  string
	logFormat string
}

func (o *logOptions) addFlags(cmd *cobra.Command) {
	o.logLevel, o.logFormat = "info", "text"
	cmd.Flags().StringVar(&o.logFile, "log-file", "", "log to `FILE` (default: the file that 'zarrfs status' names)")
	addChoice(cmd, &o.logLevel, "log-level", "the least that is logged", "debug", "info", "warn", "error")
	addChoice(cmd, &o.logFormat, "log-format", "the form of a log line", "text", "json")
}

// openLog sets logFile to the file in use, and returns the handler that writes it.
func (o *logOptions) openLog(mountPoint string, background bool) (_ slog.Handler, err error) {
	if o.logFile == "" && background {
		if o.logFile, err = daemon.DefaultLog(mountPoint); err != nil {
			return nil, err
		}
	}
	var out io.Writer = os.Stderr
	if o.logFile != "" {
		if out, err = daemon.OpenLog(o.logFile, background); err != nil {
			return nil, err
		}
	}
	var level slog.Level
	if err := level.UnmarshalText([]byte(o.logLevel)); err != nil {
		return nil, err
	}
	options := &slog.HandlerOptions{Level: level}
	if o.logFormat == "json" {
		return slog.NewJSONHandler(out, options), nil
	}
	return slog.NewTextHandler(out, options), nil
}

// startupWarnings keeps the first warnings of a mount for the user who waits.
type startupWarnings struct {
	mu    sync.Mutex
	lines []string
}

func (w *startupWarnings) add(line string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.lines) < maxStartupWarnings && !slices.Contains(w.lines, line) {
		w.lines = append(w.lines, line)
	}
}

func (w *startupWarnings) all() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.lines)
}
