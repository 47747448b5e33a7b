package s3store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/remote"
	"github.com/zarrfs/zarrfs/internal/store/s3store/s3test"
	"github.com/zarrfs/zarrfs/internal/store/storetest"
)

// guarded serves a bucket behind a check, and counts the requests that it answers.
func guarded(t *testing.T, kind s3test.Kind, refuses func(http.ResponseWriter, *http.Request) bool) (Options, *atomic.Int32) {
	f, refusals := s3test.New(kind), new(atomic.Int32)
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if refuses(w, r) {
			refusals.Add(1)
		} else {
			f.ServeHTTP(w, r)
		}
	})), refusals
}

func refuseIf(bad bool, w http.ResponseWriter, status int, code string) bool {
	if bad {
		s3test.Refuse(w, status, code)
	}
	return bad
}

// exercise makes every kind of request.
func exercise(t *testing.T, s *Store) {
	t.Helper()
	first := storetest.Put(t, s, "a/k", store.Absent, "one")
	s.noteUnanswered("a/k", first)
	storetest.Put(t, s, "a/k", first, "one") // as a multipart upload
	storetest.WantObject(t, s, "a/k", []byte("one"))
	storetest.WantListing(t, s, "a", "k")
	_, err := s.head(t.Context(), "a/k")
	storetest.Must(t, err)
	storetest.Must(t, s.DeletePrefix(t.Context(), "a"))
	storetest.WantMissing(t, s, "a/k")
}

func TestCredentialsThatChange(t *testing.T) {
	const process = `{"Version": 1, "AccessKeyId": "id", "SecretAccessKey": "s", "SessionToken": "%s", "Expiration": "2999-01-01T00:00:00Z"}`
	const profile = "[default]\naws_access_key_id = id\naws_secret_access_key = s\naws_session_token = %s\n"
	for _, c := range []struct {
		status       int
		code, format string
	}{
		{400, "ExpiredToken", profile},
		{400, "ExpiredToken", process}, // by our clock they are still good
		{403, "InvalidAccessKeyId", profile},
		{401, "Unauthorized", profile},
	} {
		var valid atomic.Value
		o, refusals := guarded(t, s3test.MinIO, func(w http.ResponseWriter, r *http.Request) bool {
			return refuseIf(r.Header.Get("X-Amz-Security-Token") != valid.Load(), w, c.status, c.code)
		})
		s3test.Isolate(t, "", "")
		file := filepath.Join(t.TempDir(), "keys")
		if c.format == profile {
			t.Setenv("AWS_SHARED_CREDENTIALS_FILE", file)
		} else {
			storetest.Must(t, os.WriteFile(file+".ini", []byte("[default]\ncredential_process = cat "+file), 0o600))
			t.Setenv("AWS_CONFIG_FILE", file+".ini")
		}
		login := func(token string) {
			valid.Store(token)
			storetest.Must(t, os.WriteFile(file, fmt.Appendf(nil, c.format, token), 0o600))
		}
		login("SECRET1")
		s := mustOpen(t, o)
		version := storetest.Put(t, s, "k", store.Absent, "one")

		login("SECRET2")
		version = storetest.Put(t, s, "k", version, "two")
		if n := refusals.Load(); n != 1 {
			t.Errorf("%s: %d refusals for one rotation", c.code, n)
		}

		valid.Store("none")
		for range 2 {
			_, putErr := s.Put(t.Context(), "new", store.Absent, []byte("new"))
			for _, err := range []error{putErr, s.remove(t.Context(), "k", version), storetest.WantFailure(t, s, "k", store.Request{})} {
				if !errors.Is(err, remote.ErrCredentials) || errors.Is(err, fs.ErrPermission) || strings.Contains(err.Error(), "SECRET") {
					t.Errorf("%s: %v", c.code, err)
				}
			}
			storetest.Must(t, os.WriteFile(file, nil, 0o600)) // as while a tool rewrites it
		}
		login("SECRET3")
		storetest.Put(t, s, "k", version, "three")
		storetest.WantObject(t, s, "k", []byte("three"))
	}
}

func TestASkewedClock(t *testing.T) {
	for _, code := range []string{"RequestTimeTooSkewed", "SignatureDoesNotMatch"} {
		var skew atomic.Int64
		o, refusals := guarded(t, s3test.Amazon, func(w http.ResponseWriter, r *http.Request) bool {
			now := time.Now().Add(time.Duration(skew.Load()))
			w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
			signed, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
			return refuseIf(now.Sub(signed).Abs() > 15*time.Minute, w, http.StatusForbidden, code)
		})
		skew.Store(int64(time.Hour))
		s := mustOpen(t, o)
		skew.Store(int64(-20 * time.Minute))
		if exercise(t, s); refusals.Load() != 2 {
			t.Errorf("%s: %d refusals for two steps of the clock", code, refusals.Load())
		}
	}
}

func TestAcceptEncodingIsSentButNotSigned(t *testing.T) {
	o, _ := guarded(t, s3test.Amazon, func(w http.ResponseWriter, r *http.Request) bool {
		signed := strings.Contains(r.Header.Get("Authorization"), "accept-encoding")
		return refuseIf(signed || r.Header.Get("Accept-Encoding") != "identity", w, http.StatusForbidden, "SignatureDoesNotMatch")
	})
	exercise(t, mustOpen(t, o))
}

func TestARegionNamedInTheBody(t *testing.T) {
	for _, text := range []string{"<Region>fr-par</Region>", "<Message>the region 'us-east-1' is wrong; expecting 'fr-par'</Message>"} {
		o, refusals := guarded(t, s3test.Amazon, func(w http.ResponseWriter, r *http.Request) bool {
			if strings.Contains(r.Header.Get("Authorization"), "/fr-par/s3/") {
				return false
			}
			http.Error(w, "<Error><Code>AuthorizationHeaderMalformed</Code>"+text+"</Error>", http.StatusBadRequest)
			return true
		})
		if exercise(t, mustOpen(t, o)); refusals.Load() != 1 {
			t.Errorf("%s: %d refusals", text, refusals.Load())
		}
	}
}

func TestRequesterPays(t *testing.T) {
	o, _ := guarded(t, s3test.Amazon, func(w http.ResponseWriter, r *http.Request) bool {
		agreed := r.Header.Get("X-Amz-Request-Payer") == "requester" && strings.Contains(r.Header.Get("Authorization"), "x-amz-request-payer")
		return refuseIf(!agreed, w, http.StatusForbidden, "AccessDenied")
	})
	_, err := Open(t.Context(), o)
	storetest.WantError(t, err, fs.ErrPermission)
	o.RequesterPays = true
	exercise(t, mustOpen(t, o))
}

func TestVirtualHost(t *testing.T) {
	o, _ := guarded(t, s3test.Amazon, func(w http.ResponseWriter, r *http.Request) bool {
		r.URL.Path = "/" + s3test.Bucket + r.URL.Path
		return refuseIf(r.Host != s3test.Bucket+".objects.test", w, http.StatusForbidden, "SecondLevelDomainForbidden")
	})
	if _, err := Open(t.Context(), o); !strings.Contains(fmt.Sprint(err), "--virtual-host") {
		t.Error(err)
	}
	address := strings.TrimPrefix(o.Endpoint, "http://")
	o.Endpoint, o.VirtualHost = "http://objects.test", true
	s, err := newStore(t.Context(), o)
	storetest.Must(t, err)
	defer s.Close()
	s.http.Transport = &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address) // no name is looked up
	}}
	storetest.Must(t, s.probe(t.Context()))
	exercise(t, s)
}
