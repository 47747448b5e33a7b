package reference

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"
)

var (
	schemePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://`)
	// chainPattern finds fsspec's way into an archive, as in zip://a.nc::s3://bucket/b.zip.
	chainPattern = regexp.MustCompile(`^\w+::|::\w+://`)
	// upward is ".." as any server may read it.
	upward = regexp.MustCompile(`[/\\]\.\.($|[/\\;])`)

	schemes = map[string]string{
		"file": "", "local": "", "s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "http": "http", "https": "https",
	}
	defaultPorts = map[string]string{"http": ":80", "https": ":443"}
)

// place is a file or a directory, in one spelling.
type place struct {
	origin
	path string // absolute, and not escaped
}

// origin is a bucket or a web server, with what the server is sent. It is zero for
// this machine.
type origin struct {
	scheme, host string
	user, query  string // escaped
}

func (o origin) isLocal() bool { return o.scheme == "" }

func (o origin) isWeb() bool { return o.scheme == "http" || o.scheme == "https" }

func (o origin) sameHost(other origin) bool { return o.scheme == other.scheme && o.host == other.host }

// String leaves out the credentials.
func (p place) String() string {
	if p.isLocal() {
		return p.path
	}
	return p.scheme + "://" + p.host + p.path
}

// holds reports whether other is p or lies under it.
func (p place) holds(other place) bool {
	dir := strings.TrimRight(p.path, "/") + "/"
	return p.sameHost(other.origin) && strings.HasPrefix(other.path+"/", dir) && !upward.MatchString(other.path)
}

// resolve returns the place that a location names, as seen from the directory p. Its
// errors do not quote the location, which may hold credentials.
func (p place) resolve(location string, escaped bool) (place, error) {
	if chainPattern.MatchString(location) {
		return place{}, errors.New("chained URLs, with \"::\", are not supported")
	}
	match := schemePattern.FindStringSubmatch(location)
	if match == nil {
		return p.join(location), nil
	}
	scheme, ok := schemes[strings.ToLower(match[1])]
	if !ok {
		return place{}, fmt.Errorf("%.20q is not supported; s3://, gs://, https://, http:// and paths are", match[0])
	}
	rest := location[len(match[0]):]
	if (origin{scheme: scheme}).isWeb() {
		u, err := url.Parse(location)
		if err != nil || u.Host == "" {
			return place{}, errors.New("not a valid URL")
		}
		return webPlace(u), nil
	}
	if plain, err := url.PathUnescape(rest); escaped && err == nil {
		rest = plain
	}
	host, key, _ := strings.Cut(rest, "/")
	switch {
	case scheme == "" && (host == "" || host == "localhost"):
		return place{path: "/" + key}, nil
	case scheme == "":
		return place{}, errors.New("a file URL has the form file:///path")
	case host == "" || strings.ContainsAny(host, "@:"):
		return place{}, fmt.Errorf("expected %s://BUCKET/PATH", scheme)
	}
	return place{origin{scheme: scheme, host: host}, "/" + key}, nil
}

func (p place) join(name string) place {
	switch {
	case path.IsAbs(name):
		return place{path: name}
	case p.isLocal(): // only the file system knows where ".." leads after a link
		return place{path: strings.TrimRight(p.path, "/") + "/" + name}
	}
	return place{p.origin, path.Join(p.path, name)}
}

func webPlace(u *url.URL) place {
	host := strings.TrimSuffix(strings.ToLower(u.Host), defaultPorts[u.Scheme])
	query := strings.ReplaceAll(u.RawQuery, " ", "%20")
	return place{origin{u.Scheme, host, u.User.String(), query}, "/" + strings.TrimPrefix(u.Path, "/")}
}

// url is for a web server.
func (o origin) url() (*url.URL, error) {
	text := o.scheme + "://" + o.host
	if o.user != "" {
		text = o.scheme + "://" + o.user + "@" + o.host
	}
	u, err := url.Parse(text)
	if err != nil {
		return nil, errors.New("not a valid URL")
	}
	u.RawQuery = o.query
	return u, nil
}
