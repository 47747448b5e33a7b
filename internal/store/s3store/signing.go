package s3store

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// credentialCodes are the refusals that certainly concern the credentials.
var credentialCodes = []string{
	"ExpiredToken", "ExpiredTokenException", "InvalidAccessKeyId", "InvalidSecurity", "InvalidToken", "InvalidTokenId",
	"SignatureDoesNotMatch", "TokenRefreshRequired",
}

// credentials run the SDK's search again when the server turns them away. The SDK
// renews only those whose expiry it knows, by our clock, and rereads no file.
type credentials struct {
	remote.Credentials[aws.Credentials]
}

// addCredentials makes cfg's clients sign their requests.
func addCredentials(ctx context.Context, cfg *aws.Config) error {
	c := new(credentials)
	c.Find = findCredentials
	if _, err := c.Retrieve(ctx); err != nil {
		return fmt.Errorf("%w (for a public bucket, use --anonymous)", err)
	}
	cfg.Credentials = c
	cfg.APIOptions = append(cfg.APIOptions, func(stack *middleware.Stack) error {
		return stack.Initialize.Add(middleware.InitializeMiddlewareFunc("RenewCredentials", c.watch), middleware.Before)
	})
	return nil
}

// Retrieve implements aws.CredentialsProvider.
func (c *credentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	return c.Get(ctx, time.Now())
}

func (c *credentials) watch(ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler) (
	out middleware.InitializeOutput, metadata middleware.Metadata, err error,
) {
	used, err := c.Retrieve(ctx)
	if err != nil {
		return out, metadata, translatedError{err}
	}
	sent := time.Now()
	out, metadata, err = next.HandleInitialize(ctx, in)
	refusal := translate(err)
	status := remote.Status(refusal)
	blamed := status == http.StatusUnauthorized || slices.Contains(credentialCodes, remote.Code(refusal))
	// The reply to a HEAD has no code of its own, so an expired token is a BadRequest.
	if blamed || status == http.StatusForbidden || hasCode(refusal, "BadRequest") {
		err = translatedError{c.Refused(ctx, used, sent, refusal, blamed)}
	}
	return out, metadata, err
}

func findCredentials(ctx context.Context) (remote.Source[aws.Credentials], error) {
	cfg, err := loadConfig(ctx)
	if err != nil {
		return nil, withoutSecrets(err)
	}
	return func(ctx context.Context) (aws.Credentials, error) {
		found, err := cfg.Credentials.Retrieve(ctx)
		if err != nil {
			return aws.Credentials{}, withoutSecrets(err)
		}
		// The same keys with another expiry are not worth another attempt.
		found.CanExpire, found.Expires = false, time.Time{}
		return found, nil
	}, nil
}

// withoutSecrets drops what a credential_process printed and what a token service
// wrote. It wraps nothing, lest that service's answer be taken for the bucket's.
func withoutSecrets(err error) error {
	if _, ok := errors.AsType[*processcreds.ProviderError](err); ok {
		return errors.New("the profile's credential_process failed")
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		return fmt.Errorf("the service that issues them answered %.64q", api.ErrorCode())
	}
	return errors.New(err.Error())
}

// blamesClock reports whether the SDK puts a refusal down to our clock. It has then
// measured the difference, and will sign the next request with the server's time.
func blamesClock(err error) bool {
	verdict, ok := errors.AsType[interface {
		error
		RetryableError() bool
	}](err)
	return ok && verdict.RetryableError()
}

// signer leaves Accept-Encoding out of the signature. Google's front end, like some
// proxies, rewrites that header before the signature is checked.
type signer struct{ s3.HTTPSignerV4 }

func (s signer) SignHTTP(ctx context.Context, keys aws.Credentials, request *http.Request, payloadHash, service, region string,
	at time.Time, options ...func(*v4.SignerOptions),
) error {
	request.Header.Del("Accept-Encoding")
	defer request.Header.Set("Accept-Encoding", "identity")
	return s.HTTPSignerV4.SignHTTP(ctx, keys, request, payloadHash, service, region, at, options...)
}
