package icechunk

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/zarrfs/zarrfs/internal/store"
)

// The fields of the tables Repo, Ref and SnapshotInfo.
const (
	repoFormat, repoTags, repoBranches, repoDeletedTags, repoSnapshots, repoConfig field = 0, 1, 2, 3, 4, 9

	refName, refSnapshot field = 0, 1
	snapshotInfoID       field = 0
)

// maxNamed branches and tags are offered in a message.
const maxNamed = 20

// meanings is what a repository says about one name.
type meanings struct {
	branch, tag *objectID
	deletedTag  bool
	others      []string // some of the names that do exist
}

// choose returns the snapshot that a user's name stands for. No name means the main
// branch, even beside a tag of that name.
func (m meanings) choose(name string) (objectID, error) {
	switch {
	case m.branch != nil && m.tag != nil && *m.branch != *m.tag && name != "":
		return objectID{}, fmt.Errorf("%q is both a branch, at %s, and a tag, at %s; give --ref one of these snapshots", name, m.branch, m.tag)
	case m.branch != nil:
		return *m.branch, nil
	case m.tag != nil:
		return *m.tag, nil
	case m.deletedTag:
		return objectID{}, fmt.Errorf("the tag %q has been deleted", name)
	}
	if id, ok := parseID(name); ok {
		return id, nil
	}
	text := fmt.Sprintf("the repository has no branch or tag %q", cmp.Or(name, defaultBranch))
	if len(m.others) > 0 {
		slices.Sort(m.others)
		text += fmt.Sprintf("; --ref takes a snapshot's id, or a name such as %.100q", slices.Compact(m.others))
	}
	return objectID{}, errors.New(text)
}

func (m *meanings) offer(name string) {
	if len(m.others) < maxNamed {
		m.others = append(m.others, name)
	}
}

// lookUpInRepo is for format 2, which keeps every name in one file.
func lookUpInRepo(ctx context.Context, s store.Store, name string, limit int64) (m meanings, c containers, err error) {
	var file []byte
	// A commit may remove a version between the listing and the reading.
	for key, tries := "", 0; tries < 8; tries++ {
		current := cmp.Or(currentVersion(ctx, s, ""), repoKey)
		if current == key {
			break
		}
		key = current
		if file, err = fetch(ctx, s, key, limit); err == nil {
			break
		}
	}
	if err != nil {
		return m, nil, err
	}
	payload, err := unpack(file, repoFile, limit)
	if err == nil {
		m, c, err = parseRepo(payload, name)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", repoKey, err)
	}
	return m, c, err
}

func parseRepo(payload []byte, name string) (m meanings, c containers, err error) {
	defer catchDamage(&err)
	repo := rootTable(payload)
	if format := repo.GetUint8Slot(repoFormat.slot(), 0); format != 2 {
		return m, nil, fmt.Errorf("the repository is of format %d; 1 and 2 are supported", format)
	}
	snapshots := repo.tables(repoSnapshots)
	find := func(refs tables) (found *objectID) {
		for i := range refs.len {
			ref := refs.get(i)
			own, index := ref.vector(refName, 1), int(ref.GetUint32Slot(refSnapshot.slot(), 0))
			m.offer(string(own[:min(len(own), 100)]))
			if index >= snapshots.len {
				err = errDamaged
			} else if string(own) == name {
				found = new(snapshots.get(index).id(snapshotInfoID))
			}
		}
		return found
	}
	m.branch = find(repo.tables(repoBranches))
	m.tag = find(repo.tables(repoTags))
	deleted := repo.tables(repoDeletedTags)
	for i := range deleted.len {
		text := deleted.get(i)
		m.deletedTag = m.deletedTag || string(text.Bytes[text.Pos+4:][:text.GetUint32(text.Pos)]) == name
	}
	// A configuration that cannot be read must not keep the repository shut.
	c, _ = parseContainers(repo.optional(repoConfig))
	return m, c, err
}

func refKey(kind, name string) string { return "refs/" + kind + "." + name + "/ref.json" }

// lookUpInFiles is for format 1, which has a file for each name. Except on S3, Icechunk
// escapes some characters of the name.
func lookUpInFiles(ctx context.Context, s store.Store, name string) (meanings, error) {
	var escaped []byte
	for _, c := range []byte(name) {
		if c < ' ' || c > '~' || strings.IndexByte("\\{}^%`[]\"<>~#|*?", c) >= 0 {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	if string(escaped) != name {
		if m, err := readRefs(ctx, s, string(escaped)); err != nil || m.branch != nil || m.tag != nil || m.deletedTag {
			return m, err
		}
	}
	return readRefs(ctx, s, name)
}

func readRefs(ctx context.Context, s store.Store, name string) (m meanings, err error) {
	if m.branch, err = readRef(ctx, s, refKey("branch", name)); err != nil {
		return m, err
	}
	if m.tag, err = readRef(ctx, s, refKey("tag", name)); err != nil {
		return m, err
	}
	if m.tag != nil {
		tombstone, err := readIfPresent(ctx, s, refKey("tag", name)+".deleted")
		if tombstone != nil {
			m.tag, m.deletedTag = nil, true
		}
		return m, err
	}
	if m.branch == nil {
		entries, _ := s.List(ctx, "refs") // only for the message
		for _, entry := range entries {
			_, other, _ := strings.Cut(entry.Name, ".")
			plain, _ := url.PathUnescape(other)
			m.offer(cmp.Or(plain, other))
		}
	}
	return m, nil
}

func readRef(ctx context.Context, s store.Store, key string) (*objectID, error) {
	if store.CheckKey(key) != nil {
		return nil, nil
	}
	text, err := readIfPresent(ctx, s, key)
	if text == nil {
		return nil, err
	}
	var ref struct{ Snapshot string }
	_ = json.Unmarshal(text, &ref) // a failure leaves no id
	id, ok := parseID(ref.Snapshot)
	if !ok {
		return nil, fmt.Errorf("%q: %w", key, errDamaged)
	}
	return &id, nil
}
