package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"runtime/pprof"
	"syscall"

	"github.com/zarrfs/zarrfs/internal/cores"
	"github.com/zarrfs/zarrfs/internal/daemon"
)

// spareThreads answer the kernel while every core decodes. Without them, a reply
// waits for Go's scheduler to preempt a decoder, which takes 10 ms.
const spareThreads = 4

// serve runs a mount from start to end. The parent is nil in the foreground.
// Cancelling ctx abandons the start, and means nothing afterwards.
func (o *mountOptions) serve(ctx context.Context, parent *daemon.Parent) error {
	runtime.GOMAXPROCS(cores.Count() + spareThreads)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, endingSignals()...)
	// A closed pipe on standard error must not end a mount that has unsaved data.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	var warnings startupWarnings
	var d *daemon.Daemon
	stopProfile, err := startProfile()
	if err == nil {
		defer stopProfile()
		d, err = o.start(ctx, parent != nil, &warnings)
	}

	switch {
	case parent != nil:
		report := daemon.Report{Warnings: warnings.all()}
		if err != nil {
			report.Error, report.ExitCode = err.Error(), exitCode(err)
		}
		if parent.Report(report) != nil {
			// Whoever interrupted `zarrfs mount` expects no mount.
			select {
			case signals <- syscall.SIGHUP:
			default:
			}
		}
	case o.logFile != "":
		for _, line := range warnings.all() {
			warn(line)
		}
	}
	if err != nil {
		return err
	}
	return explainUnsaved(d.Serve(signals))
}

// endingSignals leaves a hang-up alone under nohup.
func endingSignals() []os.Signal {
	signals := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !hangUpIgnored {
		signals = append(signals, syscall.SIGHUP)
	}
	return signals
}

var hangUpIgnored = signal.Ignored(syscall.SIGHUP)

// start does all that can fail.
func (o *mountOptions) start(ctx context.Context, background bool, warnings *startupWarnings) (*daemon.Daemon, error) {
	ctx, stop := signal.NotifyContext(ctx, endingSignals()...)
	defer stop()
	if err := o.resolvePaths(); err != nil {
		return nil, withCode(exitMount, err)
	}
	wasDead, err := daemon.Prepare(o.dir)
	if err != nil {
		return nil, withCode(exitMount, err)
	}
	handler, err := o.openLog(o.dir, background)
	if err != nil {
		return nil, err
	}
	log := slog.New(slog.NewMultiHandler(handler, warningHandler{emit: warnings.add}))
	slog.SetDefault(log) // for what libraries log
	if wasDead {
		log.Warn("removed a dead mount", "dir", o.dir)
	}

	s := &stack{options: o}
	if err := s.start(ctx, log); err != nil {
		return nil, errors.Join(err, s.Close(ctx, true))
	}
	d, err := daemon.New(o.dir, s, log)
	if err != nil {
		return nil, errors.Join(withCode(exitMount, err), s.Close(ctx, false))
	}
	status := s.Status()
	log.Info("mounted", "store", status.Store, "dir", o.dir, "writable", o.Writable, "cores", cores.Count(),
		"pid", status.PID, "version", status.Version)
	return d, nil
}

// startProfile writes a CPU profile to the file that ZARRFS_PROFILE names.
func startProfile() (stop func(), err error) {
	path := os.Getenv("ZARRFS_PROFILE")
	if path == "" {
		return func() {}, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	return func() {
		pprof.StopCPUProfile()
		file.Close()
	}, pprof.StartCPUProfile(file)
}
