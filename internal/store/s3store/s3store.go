// Package s3store is a store in an S3 bucket.
//
// Every write carries a condition that the server has been seen to honour, so a
// request that arrives late undoes nothing; late.go closes the gaps in that.
//
// Versions are ETags. Only NoSuchKey means that a key is missing. Errors carry
// the server's code but not its message, which may quote credentials. The SDK's
// own retries are off, because they do not cover the reading of a body.
package s3store

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// Options say where a store is and how to reach it.
type Options struct {
	Bucket    string
	Root      string // the prefix of the store's keys; may be empty
	Endpoint  string // overrides the environment and the profile
	Anonymous bool
	Writable  bool
	// SingleWriter allows writing to a server that has no conditional writes.
	SingleWriter  bool
	RequesterPays bool
	VirtualHost   bool // name the bucket in the host, also with an Endpoint
	Policy        remote.Policy
}

// Store is a store.Store in a bucket.
type Store struct {
	remote.Reader
	client     *s3.Client
	http       *http.Client
	bucket     string
	root       string
	writable   bool
	server     server
	unanswered remote.Unanswered
}

var _ store.Store = (*Store)(nil)

// Open finds credentials and the bucket's region, and checks that the bucket
// exists and, unless the store is writable, that something is under the root.
// If it is, Open checks that the server honours conditions.
func Open(ctx context.Context, o Options) (*Store, error) {
	s, err := newStore(ctx, o)
	if err != nil {
		return nil, err
	}
	if err = s.probe(ctx); err == nil && o.Writable && !s.server.amazon {
		err = s.tryConditions(ctx, o.SingleWriter)
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func newStore(ctx context.Context, o Options) (*Store, error) {
	// This configuration's own credentials are never asked for.
	cfg, err := loadConfig(ctx, config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	if err != nil {
		return nil, err
	}
	if !o.Anonymous {
		if err := addCredentials(ctx, &cfg); err != nil {
			return nil, err
		}
	}
	if o.RequesterPays {
		cfg.APIOptions = append(cfg.APIOptions, smithyhttp.SetHeaderValue("X-Amz-Request-Payer", "requester"))
	}
	var authorities *tls.Config
	if custom, ok := cfg.HTTPClient.(*awshttp.BuildableClient); ok {
		authorities = custom.GetTransport().TLSClientConfig // AWS_CA_BUNDLE
	}
	s := &Store{http: o.Policy.NewClient(authorities), bucket: o.Bucket, root: o.Root, writable: o.Writable}
	s.Reader = remote.Reader{Policy: o.Policy, ExactETags: true, Send: s.send}
	s.client = s3.NewFromConfig(cfg, func(c *s3.Options) {
		if o.Endpoint != "" {
			c.BaseEndpoint = &o.Endpoint
		}
		if c.BaseEndpoint == nil {
			s.server = server{amazon: true, conditionalDelete: true}
		}
		c.HTTPClient, c.Retryer, c.Logger = s.http, aws.NopRetryer{}, logging.Nop{}
		c.RetryMaxAttempts = 0
		c.HTTPSignerV4 = signer{c.HTTPSignerV4}
		c.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		if !s.server.amazon {
			// Few other servers have a DNS name a bucket, or take trailing checksums.
			c.UsePathStyle = !o.VirtualHost
			c.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		}
	})
	return s, nil
}

func loadConfig(ctx context.Context, more ...func(*config.LoadOptions) error) (aws.Config, error) {
	return config.LoadDefaultConfig(ctx, append(more, config.WithDefaultRegion(firstRegion), config.WithLogger(logging.Nop{}))...)
}

func (s *Store) send(ctx context.Context, key, byteRange string) (*http.Response, error) {
	input := &s3.GetObjectInput{Bucket: &s.bucket, Key: s.object(key)}
	if byteRange != "" {
		input.Range = &byteRange
	}
	output, err := s.client.GetObject(ctx, input)
	if err = translate(err); hasCode(err, "NoSuchKey") {
		return nil, store.ErrNotFound
	} else if err != nil {
		return nil, err
	}
	reply := rawReply(output.ResultMetadata)
	reply.Body = output.Body
	// S3 never compresses: the header is only a label that the uploader chose.
	reply.Header.Del("Content-Encoding")
	return reply, nil
}

// rawReply returns the reply that the SDK records for every successful call.
func rawReply(result middleware.Metadata) *http.Response {
	return awsmiddleware.GetRawResponse(result).(*smithyhttp.Response).Response
}

func (s *Store) object(key string) *string { return new(store.Join(s.root, key)) }

// translate turns an error of the SDK into one of package remote.
func translate(err error) error {
	if err == nil {
		return nil
	}
	if done, ok := errors.AsType[translatedError](err); ok {
		return done.error
	}
	reply := failedReply(err) //nolint:bodyclose // the SDK has closed it
	if reply == nil {
		return remote.WithoutURL(err)
	}
	if reply.StatusCode < http.StatusMultipleChoices {
		return remote.Transient(errors.New("the reply was cut short or garbled"))
	}
	code := ""
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		code = api.ErrorCode()
	}
	if blamesClock(err) {
		return remote.Transient(fmt.Errorf("%w: the server answered %q, and its clock differs from ours", remote.ErrCredentials, code))
	}
	return remote.Refusal(reply, code)
}

// translatedError carries an error of package remote up through the SDK.
type translatedError struct{ error }

func failedReply(err error) *http.Response {
	if e, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && e.Response != nil && e.Response.StatusCode != 0 {
		return e.Response.Response
	}
	return nil
}

func hasCode(err error, code string) bool { return remote.Code(err) == code }

// Sync implements store.Store. S3 acknowledges only what is durable.
func (*Store) Sync(context.Context) error { return nil }

// Traits implements store.Store.
func (s *Store) Traits() store.Traits { return store.Traits{Writable: s.writable, Remote: true} }

func (s *Store) String() string { return "s3://" + store.Join(s.bucket, s.root) }

// Close implements store.Store.
func (s *Store) Close() error {
	s.http.CloseIdleConnections()
	return nil
}
