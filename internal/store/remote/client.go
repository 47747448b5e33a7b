package remote

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"
)

const (
	// maxIdle connections are kept, enough for all the requests of a busy mount.
	maxIdle = 256
	// minProgress bytes must move in each Policy.Stall, so that a server cannot
	// hold a request for ever by dripping.
	minProgress = 4 << 10
	// maxHeader bounds a reply's headers.
	maxHeader = 256 << 10
)

// NewClient returns a client that follows no redirects and marks the failures of
// the network as transient. A nil config trusts the system's authorities.
func (p Policy) NewClient(config *tls.Config) *http.Client {
	// HTTP/2 would squeeze all requests through one connection's window.
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	if config != nil {
		config = config.Clone()
		config.NextProtos = nil
	}
	return &http.Client{
		Transport: &watchedTransport{stall: p.Stall, Transport: &http.Transport{
			Proxy:                  http.ProxyFromEnvironment,
			DialContext:            (&net.Dialer{Timeout: p.Stall}).DialContext,
			TLSClientConfig:        config,
			TLSHandshakeTimeout:    p.Stall,
			Protocols:              &protocols,
			MaxIdleConns:           maxIdle,
			MaxIdleConnsPerHost:    maxIdle,
			IdleConnTimeout:        time.Minute,
			ExpectContinueTimeout:  time.Second,
			MaxResponseHeaderBytes: maxHeader,
			DisableCompression:     true,
		}},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// watchedTransport ends a request that stops making progress. A plain timeout
// would have to suit both a large shard on a slow link and a dead server.
type watchedTransport struct {
	*http.Transport
	stall time.Duration
}

func (t *watchedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(request.Context())
	timer := time.AfterFunc(t.stall, func() { cancel(fmt.Errorf("the server stalled for %v", t.stall)) })
	progress := func() { timer.Reset(t.stall) }
	finish := func() { timer.Stop(); cancel(nil) }

	request = request.WithContext(ctx)
	if request.Body != nil && request.Body != http.NoBody {
		request.Body = &watchedBody{body: request.Body, progress: progress, closed: func() {}}
	}
	reply, err := t.Transport.RoundTrip(request)
	if err != nil {
		finish()
		return nil, classify(err)
	}
	progress()
	reply.Body = &watchedBody{body: reply.Body, progress: progress, closed: finish}
	if reply.StatusCode < http.StatusBadRequest {
		return reply, nil
	}
	// The text of a refusal tells a missing key from a missing bucket, so half of
	// it is no answer.
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxDiscard))
	if err != nil {
		return nil, err
	}
	reply.Body = io.NopCloser(bytes.NewReader(text))
	return reply, nil
}

type watchedBody struct {
	body             io.ReadCloser
	progress, closed func()
	moved            int
}

func (b *watchedBody) Read(p []byte) (int, error) {
	// A read of a chunked body returns only once p is full, so keep p modest.
	n, err := b.body.Read(p[:min(len(p), 64*minProgress)])
	if b.moved += n; b.moved >= minProgress {
		b.moved = 0
		b.progress()
	}
	if err != nil && err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		err = Transient(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.closed()
	return b.body.Close()
}

// classify takes every failure to get a reply for transient, except two that
// mean a mistake in the address or the set-up.
func classify(err error) error {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return err
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return err
	}
	return Transient(err)
}

// EscapePath leaves only unreserved characters and slashes. A "+" is legal in a
// path, but S3 reads it as a space.
func EscapePath(key string) string {
	return strings.NewReplacer("+", "%20", "%2F", "/").Replace(url.QueryEscape(key))
}

var queryString = regexp.MustCompile(`\?[^\s"]*`)

// WithoutURL strips an error of http.Client.Do of the URLs that it quotes.
func WithoutURL(err error) error {
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err
	}
	if text := err.Error(); queryString.MatchString(text) {
		return errors.New(queryString.ReplaceAllString(text, ""))
	}
	return err
}
