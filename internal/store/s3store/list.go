package s3store

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

var errNotS3 = errors.New("the reply is not that of an S3 server")

// List implements store.Store.
func (s *Store) List(ctx context.Context, prefix string) (entries []store.Entry, err error) {
	defer store.Annotate(&err, "list", prefix)
	if err := store.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	dir := *s.object(prefix)
	err = s.eachPage(ctx, dir, new("/"), func(page []listed) error {
		for _, item := range page {
			if entry, ok := store.Child(dir, item.name); ok && !strings.HasPrefix(entry.Name, remote.TrialPrefix) {
				entries = append(entries, entry)
			}
		}
		return nil
	})
	if hasCode(err, "AccessDenied") {
		return nil, fmt.Errorf("%w: %w", store.ErrNoListing, err)
	} else if err != nil {
		return nil, err
	}
	return store.Tidy(entries), nil
}

// listed is an object or a common prefix.
type listed struct {
	name    string // in the bucket
	version store.Version
}

// eachPage visits what is under dir in the bucket.
func (s *Store) eachPage(ctx context.Context, dir string, delimiter *string, visit func([]listed) error) error {
	return s.Policy.EachPage(ctx, func(token string) (string, error) {
		input := &s3.ListObjectsV2Input{
			Bucket: &s.bucket, Prefix: new(store.DirPrefix(dir)), Delimiter: delimiter,
			EncodingType: types.EncodingTypeUrl, // XML cannot carry every character
		}
		if token != "" {
			input.ContinuationToken = &token
		}
		page, err := s.client.ListObjectsV2(ctx, input)
		if err != nil {
			return "", translate(err)
		}
		// The SDK reads a web page as an empty listing.
		next := aws.ToString(page.NextContinuationToken)
		if page.IsTruncated == nil || *page.IsTruncated && next == "" {
			return "", errNotS3
		}
		if !*page.IsTruncated {
			next = ""
		}
		items, err := pageItems(page)
		if err != nil {
			return "", err
		}
		return next, visit(items)
	})
}

func pageItems(page *s3.ListObjectsV2Output) (items []listed, err error) {
	for _, object := range page.Contents {
		items = append(items, listed{aws.ToString(object.Key), store.Version(aws.ToString(object.ETag))})
	}
	for _, dir := range page.CommonPrefixes {
		items = append(items, listed{name: aws.ToString(dir.Prefix)})
	}
	if page.EncodingType != types.EncodingTypeUrl {
		return items, nil
	}
	for i := range items {
		if items[i].name, err = url.QueryUnescape(items[i].name); err != nil {
			return nil, errNotS3
		}
	}
	return items, nil
}
