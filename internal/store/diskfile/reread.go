package diskfile

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// readAttempts bounds the reads of a file that keeps changing under us.
	readAttempts = 3
	// WithheldTimeout bounds the wait for a file that is shown but not delivered.
	WithheldTimeout = 30 * time.Second
	// quiet is for how long a file is left alone so that it can be uploaded: rclone
	// starts 5 s after the last close, even a reader's.
	quiet = 7 * time.Second
	// hiccup is for how long EIO is doubted. FUSE's drivers answer it for whatever
	// surprises them, such as a rename during a read.
	hiccup = time.Second
)

// Reread calls read again, within bounds, while it fails for a reason that passes.
func Reread(ctx context.Context, read func() error) error {
	start := time.Now()
	for attempt := 1; ; {
		err := read()
		waited := time.Since(start)
		switch {
		case WasOvertaken(err) && attempt < readAttempts:
			attempt++
		case errors.Is(err, ErrWithheld) && waited < WithheldTimeout, errors.Is(err, unix.EIO) && waited < hiccup:
			pause := min(firstPause+waited, time.Second/4)
			if errors.Is(err, errUnsettled) {
				// By the clock, so that all who wait are quiet together.
				pause = time.Until(time.Now().Truncate(quiet).Add(quiet))
			}
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(pause):
			}
		default:
			return err
		}
	}
}

// WasOvertaken reports whether a read failed because its file changed. NFS says so
// with ESTALE.
func WasOvertaken(err error) bool {
	return errors.Is(err, ErrModified) || errors.Is(err, unix.ESTALE)
}
