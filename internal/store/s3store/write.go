package s3store

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

const (
	// MaxObject is the most that S3 takes in one request.
	MaxObject = 5 << 30
	// deleteWorkers is how many objects DeletePrefix removes at once.
	deleteWorkers = 32
)

// Put implements store.Store.
func (s *Store) Put(ctx context.Context, key string, ifVersion store.Version, parts ...[]byte) (version store.Version, err error) {
	defer store.Annotate(&err, "put", key)
	if err := s.checkWrite(key); err != nil {
		return store.Any, err
	}
	body := remote.Lend(parts)
	defer body.End()
	if body.Size() > MaxObject {
		return store.Any, fmt.Errorf("%w: %d bytes, and S3 takes %d at once", store.ErrTooLarge, body.Size(), int64(MaxObject))
	}
	put := func(current store.Version) (err error) {
		version, err = s.upload(ctx, key, current, body)
		return err
	}
	switch {
	case s.server.unconditional:
		if err := s.CheckVersion(ctx, key, ifVersion); err != nil {
			return store.Any, err
		}
		err = put(store.Any)
	case ifVersion == store.Any:
		err = s.OnCurrent(ctx, key, put)
	case ifVersion == store.Absent || s.server.amazon:
		err = put(ifVersion)
	default:
		// MinIO lets If-Match pass when the object has been deleted.
		if err = s.CheckVersion(ctx, key, ifVersion); err == nil {
			err = put(ifVersion)
		}
	}
	return version, err
}

// Delete implements store.Store. Where the server ignores If-Match on a DELETE,
// looking first would still lose a write that came in between. And removing a key
// makes If-None-Match hold again for a request that is still on its way.
func (s *Store) Delete(ctx context.Context, key string, ifVersion store.Version) (err error) {
	defer store.Annotate(&err, "delete", key)
	if err := s.checkWrite(key); err != nil {
		return err
	}
	if ifVersion == store.Any {
		return s.deleteAny(ctx, key)
	}
	quiet := len(s.unanswered.Conditions(key)) == 0
	if ifVersion != store.Absent && s.server.conditionalDelete && quiet {
		return s.remove(ctx, key, ifVersion)
	}
	if err := s.CheckVersion(ctx, key, ifVersion); err != nil || ifVersion == store.Absent && quiet {
		return err
	}
	return store.ErrUnsafeDelete
}

func (s *Store) deleteAny(ctx context.Context, key string) error {
	return s.OnCurrent(ctx, key, func(current store.Version) error {
		if current == store.Absent {
			return nil
		}
		return s.remove(ctx, key, current)
	})
}

// remove deletes an object that has been seen to exist, on the condition that it
// still has that version if the server can tell.
func (s *Store) remove(ctx context.Context, key string, seen store.Version) error {
	if !s.server.conditionalDelete {
		seen = store.Any
	}
	input := &s3.DeleteObjectInput{Bucket: &s.bucket, Key: s.object(key)}
	input.IfMatch, _ = s.server.headers(seen)
	attempts, open := 0, false
	err := s.Policy.Do(ctx, func() error {
		if attempts++; attempts == 2 && open {
			if _, err := s.head(ctx, key); remote.Status(err) == http.StatusNotFound {
				open = false // only the reply was lost
				return nil
			}
		}
		output, err := s.client.DeleteObject(ctx, input)
		if err == nil && rawReply(output.ResultMetadata).ContentLength != 0 { //nolint:bodyclose // the SDK has closed it
			return errNotS3 // a proxy's web page, perhaps
		}
		err = translateWrite(err)
		open = open || mayArriveLate(err)
		return err
	})
	if open {
		s.noteUnanswered(key, seen)
	}
	switch {
	case hasCode(err, "NoSuchKey") && (seen == store.Any || attempts > 1):
		return nil
	case isChanged(err):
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
	return s.eachPage(ctx, dir, nil, func(page []listed) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(deleteWorkers)
		for _, item := range page {
			rest, ok := strings.CutPrefix(item.name, dir+"/")
			if !ok { // whatever the server listed
				continue
			}
			group.Go(func() error {
				err := s.remove(ctx, prefix+"/"+rest, item.version)
				if errors.Is(err, store.ErrChanged) {
					err = s.deleteAny(ctx, prefix+"/"+rest)
				}
				return err
			})
		}
		return group.Wait()
	})
}

// translateWrite also retries a 409. S3 answers so while another write of the key
// is under way, which may yet fail: it does not say that the object has changed.
func translateWrite(err error) error {
	if err = translate(err); remote.Status(err) == http.StatusConflict {
		return remote.Transient(err)
	}
	return err
}

// isChanged includes NoSuchKey, S3's answer to If-Match on a deleted object.
func isChanged(err error) bool {
	return remote.Status(err) == http.StatusPreconditionFailed || hasCode(err, "NoSuchKey")
}

func (s *Store) checkWrite(key string) error {
	if !s.writable {
		return store.ErrReadOnly
	}
	return store.CheckKey(key)
}

func (s *Store) head(ctx context.Context, key string) (head *s3.HeadObjectOutput, err error) {
	err = s.Policy.Do(ctx, func() (err error) {
		head, err = s.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &s.bucket, Key: s.object(key)})
		return translate(err)
	})
	return head, err
}
