package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/gsstore"
	"github.com/zarrfs/zarrfs/internal/store/remote"
	"github.com/zarrfs/zarrfs/internal/store/s3store"
)

var bucketPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)

// openBucket takes the path literally, with no percent-decoding, as the aws and
// gcloud commands do.
func openBucket(ctx context.Context, scheme, rest string, o Options) (store.Store, error) {
	bucket, root, _ := strings.Cut(rest, "/")
	root = strings.Trim(root, "/")
	if !bucketPattern.MatchString(bucket) || store.CheckPrefix(root) != nil {
		return nil, SyntaxError{fmt.Errorf("expected %s://BUCKET/PATH, with no credentials in it", scheme)}
	}
	endpoint, err := parseWeb(cmp.Or(o.Endpoint, gsstore.GoogleEndpoint))
	if err != nil || endpoint.User != nil || endpoint.RawQuery != "" {
		return nil, SyntaxError{errors.New("--endpoint has the form https://HOST:PORT, with no credentials in it")}
	}
	if o.Anonymous && o.RequesterPays {
		return nil, SyntaxError{errors.New("--requester-pays needs an account to charge, so it cannot go with --anonymous")}
	}
	if scheme == "gs" {
		return gsstore.Open(ctx, gsstore.Options{
			Bucket: bucket, Root: root, Endpoint: endpoint, Policy: remote.DefaultPolicy(),
			Anonymous: o.Anonymous, Writable: o.Writable, RequesterPays: o.RequesterPays,
		})
	}
	return s3store.Open(ctx, s3store.Options{
		Bucket: bucket, Root: root, Endpoint: o.Endpoint, Policy: remote.DefaultPolicy(),
		Anonymous: o.Anonymous, Writable: o.Writable, SingleWriter: o.SingleWriter,
		RequesterPays: o.RequesterPays, VirtualHost: o.VirtualHost,
	})
}
