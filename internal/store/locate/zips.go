package locate

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/httpstore"
	"github.com/zarrfs/zarrfs/internal/store/zipstore"
)

var errNoRanges = errors.New("the server does not send ranges of this zip file, so each chunk would cost all of it: download it, and open the copy")

// openWithZips is open for a location that may be a remote zip file, or hold zip files.
func openWithZips(ctx context.Context, location string, o Options) (store.Store, error) {
	if dir, key, ok := splitArchive(location); ok {
		if s, err := openArchive(ctx, dir, key, Redact(location), o); !errors.Is(err, zipstore.ErrNoArchive) {
			return s, err
		}
		// It may be a directory that has such a name.
	}
	s, err := open(ctx, location, o)
	if _, isArchive := s.(*zipstore.Store); isArchive || err != nil {
		return s, err
	}
	return zipstore.Unfold(requireRanges(s), o.Scratch), nil
}

// splitArchive returns the parent and the name of a remote location that is named like a
// zip file.
func splitArchive(location string) (dir, key string, ok bool) {
	scheme, rest := split(location)
	end := len(location)
	if scheme == "http" || scheme == "https" {
		end = strings.IndexAny(location+"?", "?#")
	}
	slash := strings.LastIndexByte(location[:end], '/')
	if scheme == "" || scheme == "file" || slash < len(location)-len(rest) {
		return "", "", false
	}
	key = location[slash+1 : end]
	if scheme == "http" || scheme == "https" {
		key, _ = url.PathUnescape(key) // It is empty after an error, which open then reports.
	}
	return location[:slash] + location[end:], key, zipstore.IsArchiveName(key)
}

func openArchive(ctx context.Context, dir, key, name string, o Options) (store.Store, error) {
	writable := o.Writable
	o.Writable = false
	parent, err := open(ctx, dir, o)
	if err != nil {
		return nil, err
	}
	s, err := zipstore.OpenRanged(ctx, requireRanges(parent), key, name, o.Scratch)
	if err == nil && writable {
		err = fmt.Errorf("%w: only a zip file on a disk can be written", store.ErrReadOnly)
	}
	if err != nil {
		return nil, errors.Join(err, parent.Close())
	}
	return s, nil
}

// requireRanges keeps a web server's store from making up for a server that ignores Range
// by downloading a zip file, as it does with a shard.
func requireRanges(s store.Store) store.Store {
	web, ok := s.(*httpstore.Store)
	if !ok {
		return s
	}
	send := web.Send
	web.Send = func(ctx context.Context, key, byteRange string) (*http.Response, error) {
		if !zipstore.IsArchiveName(key) {
			return send(ctx, key, byteRange)
		}
		if byteRange == "" {
			return nil, errNoRanges
		}
		reply, err := send(ctx, key, byteRange)
		if err != nil || reply.Header.Get("Content-Range") != "" || byteRange == fmt.Sprint("bytes=0-", reply.ContentLength-1) {
			return reply, err
		}
		defer reply.Body.Close()
		if strings.Contains(reply.Header.Get("Content-Type"), "html") && reply.Request != nil && strings.HasSuffix(reply.Request.URL.Path, "/") {
			return nil, store.ErrNotFound // The server has led us to a directory's index.
		}
		return nil, errNoRanges
	}
	return s
}
