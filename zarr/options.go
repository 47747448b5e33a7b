package zarr

import (
	"errors"
	"fmt"
	"log/slog"

	"github.com/zarrfs/zarrfs/cache"
	"github.com/zarrfs/zarrfs/gpu"
	"github.com/zarrfs/zarrfs/internal/arrayio"
	"github.com/zarrfs/zarrfs/internal/arrays"
	"github.com/zarrfs/zarrfs/internal/errkind"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// Option is a choice for Open.
type Option func(*settings)

type settings struct {
	arrays.Options
	err error
}

func (s *settings) refuse(format string, args ...any) {
	s.err = errors.Join(s.err, errkind.With(ErrInvalid, fmt.Errorf(format, args...)))
}

// Writable allows writing. Directories, zip files and s3 URLs can be written.
func Writable() Option { return func(s *settings) { s.Writable = true } }

// WithCache gives the store a cache, which others may share, instead of its own.
func WithCache(c *cache.Cache) Option {
	return func(s *settings) {
		engine := (*arrayio.Engine)(c)
		if engine == nil || s.Engine != nil && s.Engine != engine {
			s.refuse("a store takes one cache, and a device brings its own")
		}
		s.Engine = engine
	}
}

// WithDevice has a GPU decode, into its own cache. Another cache beside it is an error.
func WithDevice(d *gpu.Device) Option { return WithCache(d.Cache()) }

// WithDirtyBudget bounds, in bytes, the memory of data that is being written. The
// default is an eighth of RAM, and at most 2 GiB.
func WithDirtyBudget(bytes int64) Option {
	return func(s *settings) {
		if s.DirtyBytes = bytes; bytes < 0 {
			s.refuse("the dirty budget is negative")
		}
	}
}

// WithScratch names a directory for what does not fit in memory, and for what cannot be
// saved. The default is $TMPDIR, or /var/tmp.
func WithScratch(dir string) Option { return func(s *settings) { s.Scratch = dir } }

// WithLog has faults of the store logged. The default is silence.
func WithLog(log *slog.Logger) Option { return func(s *settings) { s.Log = log } }

// Anonymous sends no credentials to S3. Otherwise they are found as the AWS tools do.
func Anonymous() Option { return func(s *settings) { s.Anonymous = true } }

// WithEndpoint names the server of an s3 or gs URL, if it is not Amazon's or Google's.
func WithEndpoint(url string) Option { return func(s *settings) { s.Endpoint = url } }

// SingleWriter promises that nothing else writes to the store. That allows S3 servers
// without conditional writes, and a mount's exclusive locks on any store.
func SingleWriter() Option { return func(s *settings) { s.SingleWriter = true } }

// AllowLossy permits writing arrays whose filters alter values.
func AllowLossy() Option { return func(s *settings) { s.AllowLossy = true } }

// WithTransposedShards says which layout, "spec" or "tensorstore", arrays have whose
// transposition ahead of sharding those two read differently. Without it, such arrays
// are ErrUnsupported.
func WithTransposedShards(layout string) Option {
	return func(s *settings) {
		if s.TransposedShards = metadata.ShardLayout(layout); s.TransposedShards != metadata.SpecLayout && s.TransposedShards != metadata.TensorStoreLayout {
			s.refuse(`transposed shards are "spec" or "tensorstore", not %q`, layout)
		}
	}
}
