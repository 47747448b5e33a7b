package s3store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

const (
	// MaxObject is the most that S3 takes in one request.
	MaxObject = 5 << 30
	// writerLabel names the metadata by which a Put recognises its own object.
	writerLabel = "zarrfs-put"
	// deleteWorkers is how many objects DeletePrefix removes at once.
	deleteWorkers = 32
)

// Put implements store.Store.
func (s *Store) Put(ctx context.Context, key string, ifVersion store.Version, parts ...[]byte) (_ store.Version, err error) {
	defer store.Annotate(&err, "put", key)
	if err := s.checkWrite(key); err != nil {
		return store.Any, err
	}
	body := lend(parts)
	defer body.end()
	if body.size > MaxObject {
		return store.Any, fmt.Errorf("%w: %d bytes, and S3 takes %d at once", store.ErrTooLarge, body.size, int64(MaxObject))
	}
	input := s3.PutObjectInput{Bucket: &s.bucket, Key: s.object(key), Metadata: map[string]string{writerLabel: rand.Text()}}
	switch ifVersion {
	case store.Any:
	case store.Absent:
		input.IfNoneMatch = new("*")
	default:
		input.IfMatch = new(string(ifVersion))
		if !s.amazon {
			// MinIO lets If-Match pass when the object has been deleted.
			if err := s.checkVersion(ctx, key, ifVersion); err != nil {
				return store.Any, err
			}
		}
	}
	return s.upload(ctx, input, body)
}

func (s *Store) upload(ctx context.Context, input s3.PutObjectInput, body *loan) (version store.Version, err error) {
	attempts := 0
	err = s.Policy.Do(ctx, func() error {
		attempts++
		attempt := input
		attempt.Body = io.NewSectionReader(body, 0, body.size)
		output, err := s.client.PutObject(ctx, &attempt)
		if err != nil {
			return translate(err)
		}
		if version = store.Version(aws.ToString(output.ETag)); version == store.Any {
			return errNotS3
		}
		return nil
	})
	if !isConflict(err) {
		return version, err
	}
	if attempts > 1 {
		// The other writer may be an attempt of ours whose reply was lost.
		return s.ownVersion(ctx, input)
	}
	return store.Any, store.ErrChanged
}

func (s *Store) ownVersion(ctx context.Context, put s3.PutObjectInput) (store.Version, error) {
	var head *s3.HeadObjectOutput
	err := s.Policy.Do(ctx, func() (err error) {
		head, err = s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: put.Bucket, Key: put.Key})
		return translate(err)
	})
	if err != nil && remote.Status(err) != http.StatusNotFound {
		return store.Any, err
	}
	if err != nil || head.Metadata[writerLabel] != put.Metadata[writerLabel] {
		return store.Any, store.ErrChanged
	}
	return store.Version(aws.ToString(head.ETag)), nil
}

// isConflict includes 409, by which S3 reports a race between two conditional
// writes, and NoSuchKey, its answer to If-Match on a deleted object.
func isConflict(err error) bool {
	status := remote.Status(err)
	return status == http.StatusPreconditionFailed || status == http.StatusConflict || hasCode(err, "NoSuchKey")
}

// Delete implements store.Store. MinIO and others ignore If-Match on a DELETE,
// and looking first would still lose a write that came in between; so only
// Amazon is trusted with a condition.
func (s *Store) Delete(ctx context.Context, key string, ifVersion store.Version) (err error) {
	defer store.Annotate(&err, "delete", key)
	if err := s.checkWrite(key); err != nil {
		return err
	}
	switch {
	case ifVersion == store.Any:
		return s.remove(ctx, s.object(key), nil)
	case ifVersion == store.Absent:
		return s.checkVersion(ctx, key, ifVersion)
	case s.amazon:
		return s.remove(ctx, s.object(key), new(string(ifVersion)))
	}
	if err := s.checkVersion(ctx, key, ifVersion); err != nil {
		return err
	}
	return store.ErrUnsafeDelete
}

func (s *Store) remove(ctx context.Context, object, ifMatch *string) error {
	attempts := 0
	err := s.Policy.Do(ctx, func() error {
		attempts++
		output, err := s.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: object, IfMatch: ifMatch})
		if err == nil && rawReply(output.ResultMetadata).ContentLength != 0 { //nolint:bodyclose // the SDK has closed it
			return errNotS3 // a proxy's web page, perhaps
		}
		return translate(err)
	})
	switch {
	case hasCode(err, "NoSuchKey") && (ifMatch == nil || attempts > 1):
		return nil
	case isConflict(err):
		return store.ErrChanged
	default:
		return err
	}
}

// DeletePrefix implements store.Store.
func (s *Store) DeletePrefix(ctx context.Context, prefix string) (err error) {
	defer store.Annotate(&err, "delete under", prefix)
	if err := s.checkWrite(prefix); err != nil {
		return err
	}
	dir := *s.object(prefix)
	return s.eachPage(ctx, dir, nil, func(names []string) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(deleteWorkers)
		for _, name := range names {
			if strings.HasPrefix(name, dir+"/") { // whatever the server listed
				group.Go(func() error { return s.remove(ctx, &name, nil) })
			}
		}
		return group.Wait()
	})
}

func (s *Store) checkWrite(key string) error {
	if !s.writable {
		return store.ErrReadOnly
	}
	return store.CheckKey(key)
}

func (s *Store) checkVersion(ctx context.Context, key string, ifVersion store.Version) error {
	info, err := s.Stat(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return ifVersion.Check(store.Absent)
	} else if err != nil {
		return err
	}
	return ifVersion.Check(info.Version)
}
