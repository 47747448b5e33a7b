package s3store

import (
	"context"
	"crypto/rand"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// writerLabel names the metadata by which a Put recognises its own object.
const writerLabel = "zarrfs-put"

// upload is one object to be stored, in as many attempts as that takes.
type upload struct {
	*Store
	key       string
	condition store.Version
	body      *remote.Loan
	metadata  map[string]string
}

// upload sends the condition as it is, and leaves the server to judge it.
func (s *Store) upload(ctx context.Context, key string, condition store.Version, body *remote.Loan) (store.Version, error) {
	u := upload{s, key, condition, body, map[string]string{writerLabel: rand.Text()}}
	attempt := u.whole
	if multipart, err := needsMultipart(s.unanswered.Conditions(key), condition, body); err != nil {
		return store.Any, err
	} else if multipart {
		attempt = u.multipart
	}
	var etag *string
	attempts := 0
	err := s.Policy.Do(ctx, func() (err error) {
		attempts++
		etag, err = attempt(ctx)
		return err
	})
	switch {
	case isChanged(err) && attempts > 1:
		// The other writer may be an attempt of ours whose reply was lost.
		return u.ownVersion(ctx)
	case isChanged(err):
		return store.Any, store.ErrChanged
	case err == nil && aws.ToString(etag) == "":
		return store.Any, errNotS3
	default:
		return store.Version(aws.ToString(etag)), err
	}
}

func (u upload) whole(ctx context.Context) (etag *string, _ error) {
	input := &s3.PutObjectInput{
		Bucket: &u.bucket, Key: u.object(u.key), Metadata: u.metadata, Body: u.body.Reader(),
	}
	input.IfMatch, input.IfNoneMatch = u.server.headers(u.condition)
	output, err := u.client.PutObject(ctx, input)
	if err == nil {
		return output.ETag, nil
	}
	if err = translateWrite(err); mayArriveLate(err) {
		u.noteUnanswered(u.key, u.condition)
	}
	return nil, err
}

// multipart uploads the body as a single part. That takes three requests, but
// gives another ETag, and an attempt can be called off.
func (u upload) multipart(ctx context.Context) (etag *string, err error) {
	bucket, object := &u.bucket, u.object(u.key)
	begun, err := u.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: bucket, Key: object, Metadata: u.metadata})
	if err != nil {
		return nil, translateWrite(err)
	}
	defer func() {
		if err != nil && !u.abort(ctx, begun.UploadId) {
			u.noteUnanswered(u.key, u.condition)
		}
	}()
	first := new(int32(1))
	part, err := u.client.UploadPart(ctx, &s3.UploadPartInput{
		Bucket: bucket, Key: object, UploadId: begun.UploadId, PartNumber: first, Body: u.body.Reader(),
	})
	if err != nil {
		return nil, translateWrite(err)
	}
	input := &s3.CompleteMultipartUploadInput{
		Bucket: bucket, Key: object, UploadId: begun.UploadId,
		MultipartUpload: &types.CompletedMultipartUpload{Parts: []types.CompletedPart{{ETag: part.ETag, PartNumber: first}}},
	}
	input.IfMatch, input.IfNoneMatch = u.server.headers(u.condition)
	output, err := u.client.CompleteMultipartUpload(ctx, input)
	if err != nil {
		return nil, translateWrite(err)
	}
	return output.ETag, nil
}

// abort reports whether the upload can no longer be completed.
func (u upload) abort(ctx context.Context, id *string) bool {
	err := u.Policy.Do(ctx, func() error {
		_, err := u.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: &u.bucket, Key: u.object(u.key), UploadId: id})
		return translateWrite(err)
	})
	return err == nil || hasCode(err, "NoSuchUpload")
}

func (u upload) ownVersion(ctx context.Context) (store.Version, error) {
	head, err := u.head(ctx, u.key)
	if err != nil && remote.Status(err) != http.StatusNotFound {
		return store.Any, err
	}
	if err != nil || head.Metadata[writerLabel] != u.metadata[writerLabel] {
		return store.Any, store.ErrChanged
	}
	return store.Version(aws.ToString(head.ETag)), nil
}
