package s3store

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// firstRegion is asked when the user names none. It redirects to the right one.
const firstRegion = "us-east-1"

// A region becomes part of Amazon's host names, so only these characters will do.
var (
	regionName   = regexp.MustCompile(`^[\w-]{1,63}$`)
	regionInText = regexp.MustCompile(`(?:<Region>|expecting (?:'|&#39;|&apos;))([\w-]{1,63})[<'&]`)
)

// probe lists one name, which shows the bucket's region and most mistakes.
func (s *Store) probe(ctx context.Context) error {
	var page *s3.ListObjectsV2Output
	var region string
	// The SDK's errors leave out the body, so look at the reply on its way there.
	noteRegion := func(o *s3.Options) {
		o.HTTPClient = smithyhttp.ClientDoFunc(func(request *http.Request) (*http.Response, error) {
			reply, err := s.http.Do(request)
			if err == nil {
				region = namedRegion(reply)
			}
			return reply, err
		})
	}
	attempt := func() (err error) {
		page, err = s.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{
			Bucket: &s.bucket, Prefix: new(store.DirPrefix(s.root)), Delimiter: new("/"), MaxKeys: new(int32(1)),
		}, noteRegion)
		return translate(err)
	}
	err := s.Policy.Do(ctx, attempt)
	if err != nil && region != "" && region != s.client.Options().Region {
		s.client = s3.New(s.client.Options(), func(c *s3.Options) { c.Region = region })
		err = s.Policy.Do(ctx, attempt)
	}
	switch {
	case hasCode(err, "AccessDenied"):
		return nil // objects may be readable all the same
	case strings.HasSuffix(remote.Code(err), "DomainForbidden"): // Alibaba's and Tencent's word
		return fmt.Errorf("%w; try --virtual-host", err)
	case err != nil:
		return err
	case !s.writable && len(page.Contents)+len(page.CommonPrefixes) == 0 && !aws.ToBool(page.IsTruncated):
		return fmt.Errorf("%w: the bucket holds nothing under that path", store.ErrNotFound)
	}
	return nil
}

// namedRegion returns the region that a reply names, if any, and leaves its body
// readable.
func namedRegion(reply *http.Response) string {
	if region := reply.Header.Get("X-Amz-Bucket-Region"); regionName.MatchString(region) {
		return region
	}
	if reply.StatusCode < http.StatusBadRequest {
		return ""
	}
	text, _ := io.ReadAll(reply.Body) // the client holds a refusal in memory
	reply.Body = io.NopCloser(bytes.NewReader(text))
	if match := regionInText.FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}
