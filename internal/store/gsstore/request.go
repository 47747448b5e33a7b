package gsstore

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// maxDocument bounds a reply of the JSON API: a thousand names of up to 1 KiB.
const maxDocument = 16 << 20

var (
	errNotGoogle = errors.New("the reply is not that of a Cloud Storage server")
	// refusalCode finds a refusal's name in the format of either API.
	refusalCode = regexp.MustCompile(`(?:<Code>|"reason":\s*")(\w+)`)
)

// request can be sent more than once.
type request struct {
	method string
	path   string // escaped
	query  url.Values
	header http.Header
	body   *remote.Loan
}

// token is what authorises a request. The zero value is anonymous.
type token struct {
	bearer string
	payer  string // the project to charge
}

// send returns a successful reply or an error. A store that only reads looks for
// credentials when it is first denied, so a public bucket never depends on them.
func (s *Store) send(ctx context.Context, r request) (*http.Response, error) {
	if s.private.Load() {
		return s.sendSigned(ctx, r, time.Now())
	}
	reply, denial := s.sendAs(ctx, r, token{})
	if s.credentials == nil || !isDenial(denial) {
		return reply, denial
	}
	reply, err := s.sendSigned(ctx, r, time.Now().Add(-remote.SearchInterval))
	switch {
	case errors.Is(err, remote.ErrCredentials):
		// The bucket may be public after all, and deny only listings and missing keys.
		return nil, fmt.Errorf("%w; %s", denial, err.Error())
	case err == nil || remote.Status(err) == http.StatusNotFound:
		s.private.Store(true)
	}
	return reply, err
}

// sendSigned does not repeat a search for credentials that has failed since then.
func (s *Store) sendSigned(ctx context.Context, r request, since time.Time) (*http.Response, error) {
	used, err := s.credentials.Get(ctx, since)
	if err != nil {
		return nil, err
	}
	sent := time.Now()
	reply, err := s.sendAs(ctx, r, used)
	if isDenial(err) {
		err = s.credentials.Refused(ctx, used, sent, err, remote.Status(err) == http.StatusUnauthorized)
	}
	return reply, err
}

func (s *Store) sendAs(ctx context.Context, r request, t token) (*http.Response, error) {
	query := url.Values{}
	maps.Copy(query, r.query)
	if r.method == http.MethodGet {
		// Google serves a public object from its caches for an hour, whatever the
		// request's headers say, unless the URL is new.
		query.Set("zarrfs", rand.Text())
	}
	endpoint := s.options.Endpoint
	raw, err := http.NewRequestWithContext(ctx, r.method, endpoint.Scheme+"://"+endpoint.Host+r.path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, remote.WithoutURL(err)
	}
	if r.body != nil {
		raw.Body, raw.ContentLength = io.NopCloser(r.body.Reader()), r.body.Size()
	}
	raw.Header = http.Header{"Accept-Encoding": {"identity"}, "User-Agent": {"zarrfs"}}
	maps.Copy(raw.Header, r.header)
	if t.bearer != "" {
		raw.Header.Set("Authorization", "Bearer "+t.bearer)
	}
	if t.payer != "" {
		raw.Header.Set("X-Goog-User-Project", t.payer)
	}
	reply, err := s.client.Do(raw)
	if err != nil {
		return nil, remote.WithoutURL(err)
	}
	if reply.StatusCode < http.StatusMultipleChoices {
		return reply, nil
	}
	defer reply.Body.Close()
	code := ""
	text, _ := io.ReadAll(io.LimitReader(reply.Body, maxDocument)) // the client holds a refusal in memory
	if match := refusalCode.FindSubmatch(text); match != nil {
		code = string(match[1])
	}
	if err = remote.Refusal(reply, code); code == "UserProjectMissing" {
		err = fmt.Errorf("%w; the bucket needs --requester-pays", err)
	}
	return nil, err
}

// document is a listing or an object's description. Each has its own Kind.
type document struct {
	Kind string

	NextPageToken string
	Prefixes      []string
	Items         []document

	Name       string
	Generation store.Version
	Metadata   map[string]string
}

// call makes one request of the JSON API.
func (s *Store) call(ctx context.Context, r request, kind string) (d document, _ error) {
	reply, err := s.send(ctx, r)
	if err != nil {
		return d, err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(io.LimitReader(reply.Body, maxDocument))
	if err != nil {
		return d, err
	}
	if json.Unmarshal(text, &d) != nil || d.Kind != kind {
		return document{}, errNotGoogle
	}
	return d, nil
}

func (s *Store) objectsPath() string { return "/storage/v1/b/" + s.options.Bucket + "/o" }

func (s *Store) objectPath(key string) string {
	return s.objectsPath() + "/" + strings.ReplaceAll(remote.EscapePath(s.object(key)), "/", "%2F")
}

func isDenial(err error) bool {
	status := remote.Status(err)
	return status == http.StatusUnauthorized || status == http.StatusForbidden
}
