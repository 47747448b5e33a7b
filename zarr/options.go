package zarr

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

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

// Writable allows writing. Directories, local zip files and buckets can be written.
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

// Anonymous sends no credentials to a bucket. Otherwise they are found as its cloud's tools do.
func Anonymous() Option { return func(s *settings) { s.Anonymous = true } }

// WithEndpoint names the server of an s3 or gs URL, if it is not Amazon's or Google's.
func WithEndpoint(url string) Option { return func(s *settings) { s.Endpoint = url } }

// RequesterPays agrees to be charged for the requests to a bucket.
func RequesterPays() Option { return func(s *settings) { s.RequesterPays = true } }

// VirtualHost names an S3 bucket in the endpoint's host name, not in its path.
func VirtualHost() Option { return func(s *settings) { s.VirtualHost = true } }

// WithRef names the branch, tag or snapshot of an Icechunk repository. The default is main.
func WithRef(name string) Option { return func(s *settings) { s.Ref = name } }

// AllowReferences names paths or URLs under which the chunks of Icechunk and Kerchunk
// references may lie. Without it, they must lie under what holds the references.
func AllowReferences(prefixes ...string) Option {
	return func(s *settings) { s.AllowReferences = append(s.AllowReferences, prefixes...) }
}

// Consolidated takes metadata from the consolidated copy, without asking each node. It
// cannot be combined with Writable.
func Consolidated() Option { return func(s *settings) { s.Consolidated = true } }

// Forever is the longest time that WithTTL takes.
const Forever time.Duration = math.MaxInt64

// WithTTL has what the store said trusted for a time, in which other programs' changes may
// go unseen. The default is zero. The Store's own writes are always seen.
func WithTTL(d time.Duration) Option {
	return func(s *settings) {
		if s.TTL = d; d < 0 {
			s.refuse("a time to live cannot be negative")
		}
	}
}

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
