package httpstore

import (
	"net/http"
	"net/url"
)

// Confine makes the store follow only the redirects that allow accepts. It must be
// called before any request.
func (s *Store) Confine(allow func(next *url.URL) error) {
	usual := s.client.CheckRedirect
	s.client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if next.URL.Host != via[0].URL.Host {
			next.Header.Del("Authorization") // net/http keeps it for another port or a subdomain
		}
		if err := allow(next.URL); err != nil {
			return err
		}
		return usual(next, via)
	}
}
