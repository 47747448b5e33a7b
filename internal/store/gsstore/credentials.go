package gsstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/zarrfs/zarrfs/internal/store/remote"
)

// scope is the one that every kind of credentials accepts.
const scope = "https://www.googleapis.com/auth/cloud-platform"

var (
	errNoLogin   = errors.New("run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS")
	errNoPayer   = errors.New("--requester-pays needs a project to charge: set GOOGLE_CLOUD_QUOTA_PROJECT")
	errCleartext = errors.New("a Google token is sent only over https, or within this machine")
)

// account is what we need to know of a credentials file.
type account struct {
	Type         google.CredentialsType `json:"type"`
	Project      string                 `json:"project_id"`
	QuotaProject string                 `json:"quota_project_id"`
}

func (s *Store) findCredentials(ctx context.Context) (remote.Source[token], error) {
	if host := s.options.Endpoint.Hostname(); s.options.Endpoint.Scheme != "https" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, errCleartext
	}
	// The library keeps this context for every later renewal.
	tokens, a, err := defaultCredentials(context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, s.client))
	if err != nil {
		return nil, err
	}
	payer := ""
	if s.options.RequesterPays {
		if payer = cmp.Or(os.Getenv("GOOGLE_CLOUD_QUOTA_PROJECT"), a.QuotaProject, a.Project); payer == "" {
			return nil, errNoPayer
		}
	}
	return func(context.Context) (token, error) {
		t, err := tokens.Token()
		if err != nil {
			return token{}, withoutSecrets(err)
		}
		return token{t.AccessToken, payer}, nil
	}, nil
}

// defaultCredentials looks where Google's libraries do. Their own search would wait
// for a metadata server on machines that have none.
func defaultCredentials(ctx context.Context) (_ oauth2.TokenSource, a account, _ error) {
	named := os.Getenv("GOOGLE_APPLICATION_CREDENTIALS")
	gcloud := cmp.Or(os.Getenv("CLOUDSDK_CONFIG"), filepath.Join(os.Getenv("HOME"), ".config", "gcloud"))
	path := cmp.Or(named, filepath.Join(gcloud, "application_default_credentials.json"))
	text, err := os.ReadFile(path)
	switch missing := named == "" && errors.Is(err, fs.ErrNotExist); {
	case missing && hasMetadataServer():
		return google.ComputeTokenSource(""), a, nil
	case missing:
		return nil, a, errNoLogin
	case err != nil:
		// Some people put the key itself in the variable, so the path is not quoted.
		// Nor is the error wrapped: an fs.ErrPermission would pass for the bucket's.
		return nil, a, fmt.Errorf("reading Google's credentials file: %s", errors.Unwrap(err).Error())
	}
	if json.Unmarshal(text, &a) == nil {
		if found, err := google.CredentialsFromJSONWithType(ctx, text, a.Type, scope); err == nil {
			return found.TokenSource, a, nil
		}
	}
	return nil, a, fmt.Errorf("%q is not a Google credentials file", path)
}

func hasMetadataServer() bool {
	if strings.EqualFold(os.Getenv("NO_GCE_CHECK"), "true") {
		return false
	}
	product, _ := os.ReadFile("/sys/class/dmi/id/product_name") // not every machine has it
	return bytes.HasPrefix(product, []byte("Google")) || os.Getenv("GCE_METADATA_HOST") != ""
}

// withoutSecrets drops the library's text, which can quote a request or a reply.
func withoutSecrets(err error) error {
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return remote.Transient(errors.New("no token could be had from Google's token service"))
	}
	err = fmt.Errorf("the token service answered %d %.64q", refusal.Response.StatusCode, refusal.ErrorCode)
	if status := refusal.Response.StatusCode; status == http.StatusTooManyRequests || status >= http.StatusInternalServerError {
		return remote.Transient(err)
	}
	return fmt.Errorf("%w: %w", err, errNoLogin)
}
