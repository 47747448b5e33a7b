package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
)

// progress is a bar on standard error, if that is a terminal. One that cannot be drawn is
// no reason to stop.
type progress struct{ bar *progressbar.ProgressBar }

// newProgress counts things, or else bytes.
func newProgress(doing string, bytes bool) progress {
	if !isTerminal(os.Stderr) {
		return progress{}
	}
	return progress{progressbar.NewOptions64(1,
		progressbar.OptionSetWriter(os.Stderr),
		progressbar.OptionSetDescription(doing),
		progressbar.OptionShowCount(),
		progressbar.OptionShowBytes(bytes),
		progressbar.OptionUseIECUnits(true),
		progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionClearOnFinish(),
	)}
}

func (p progress) plan(total int64) {
	if p.bar != nil {
		p.bar.ChangeMax64(max(total, 1))
	}
}

func (p progress) add(n int64) {
	if p.bar != nil {
		_ = p.bar.Add64(n)
	}
}

// clear makes room for a line.
func (p progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}
