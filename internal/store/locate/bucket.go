package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/httpstore"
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
	endpoint, err := parseWeb(cmp.Or(o.Endpoint, httpstore.GoogleEndpoint))
	if err != nil || endpoint.User != nil || endpoint.RawQuery != "" {
		return nil, SyntaxError{errors.New("--endpoint has the form https://HOST:PORT, with no credentials in it")}
	}
	if scheme == "gs" {
		return httpstore.NewGoogle(endpoint, bucket, root, remote.DefaultPolicy()), nil
	}
	return s3store.Open(ctx, s3store.Options{
		Bucket: bucket, Root: root, Endpoint: o.Endpoint,
		Anonymous: o.Anonymous, Writable: o.Writable, SingleWriter: o.SingleWriter, Policy: remote.DefaultPolicy(),
	})
}
