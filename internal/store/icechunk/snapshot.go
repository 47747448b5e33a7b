package icechunk

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zarrfs/zarrfs/internal/store"
	"github.com/zarrfs/zarrfs/internal/store/reference"
)

// The fields of the tables Snapshot, NodeSnapshot, ArrayNodeData and ManifestRef.
const (
	snapshotID, snapshotNodes, snapshotTime               field = 0, 2, 3
	nodeOwnID, nodePath, nodeDocument, nodeKind, nodeData field = 0, 1, 2, 3, 4
	arrayManifests                                        field = 2
	splitManifest, splitExtents                           field = 0, 1
)

const (
	arrayNode, groupNode = 1, 2
	documentName         = "zarr.json"
	// maxRank and maxPath are far beyond what the layers above accept.
	maxRank = 256
	maxPath = 4096
)

// nodeID stays with a node when it is moved.
type nodeID [8]byte

// snapshot is one state of a hierarchy. It is immutable, and points into its payload.
type snapshot struct {
	time  time.Time
	nodes map[string]*node // by key prefix
	paths []string         // of the nodes, sorted
}

type node struct {
	id       nodeID
	isArray  bool
	document []byte
	info     store.Info // of the document
	splits   []split
}

// split is a box of an array's chunks, and the manifest that has those that are stored.
type split struct {
	manifest objectID
	extents  []byte // for each axis, the first index and the one after the last
}

func (s split) rank() int { return len(s.extents) / 8 }

func (s split) bounds(axis int) (from, to uint32) {
	return binary.LittleEndian.Uint32(s.extents[8*axis:]), binary.LittleEndian.Uint32(s.extents[8*axis+4:])
}

// covers reports whether the box has a chunk whose index starts like this one.
func (s split) covers(index []uint32) bool {
	for axis, i := range index[:min(len(index), s.rank())] {
		if from, to := s.bounds(axis); i < from || i >= to {
			return false
		}
	}
	return true
}

func parseSnapshot(payload []byte, id objectID) (_ *snapshot, err error) {
	defer catchDamage(&err)
	root, left := rootTable(payload), allowance(len(payload))
	if actual := root.id(snapshotID); actual != id {
		return nil, fmt.Errorf("it holds the snapshot %s", actual)
	}
	s := &snapshot{time: time.UnixMicro(int64(root.GetUint64Slot(snapshotTime.slot(), 0))), nodes: map[string]*node{}}
	nodes := root.tables(snapshotNodes)
	for i := range nodes.len {
		t := nodes.get(i)
		name := t.vector(nodePath, 1)
		path, absolute := strings.CutPrefix(string(name), "/")
		if !absolute || len(path) > maxPath || store.CheckPrefix(path) != nil || s.nodes[path] != nil {
			return nil, fmt.Errorf("%w: it has a node at %.100q", errDamaged, name)
		}
		n, err := parseNode(t, &left)
		if err != nil {
			return nil, err
		}
		n.info = reference.Describe(n.document, s.time)
		s.nodes[path], s.paths = n, append(s.paths, path)
	}
	slices.Sort(s.paths)
	return s, nil
}

func parseNode(t table, left *allowance) (*node, error) {
	kind := t.GetUint8Slot(nodeKind.slot(), 0)
	n := &node{id: t.nodeID(nodeOwnID), isArray: kind == arrayNode, document: t.vector(nodeDocument, 1)}
	if err := left.spend(len(n.id) + len(n.document) + len(t.vector(nodePath, 1))); err != nil || kind == groupNode {
		return n, err
	}
	if kind != arrayNode {
		return nil, fmt.Errorf("a node of the unknown kind %d", kind)
	}
	splits := t.child(nodeData).tables(arrayManifests)
	if err := left.spend(splits.len * len(objectID{})); err != nil {
		return nil, err
	}
	for i := range splits.len {
		s := splits.get(i)
		n.splits = append(n.splits, split{s.id(splitManifest), s.vector(splitExtents, 8)})
	}
	return n, nil
}

// arrayAbove returns the array that a key or a prefix is in, and the rest of that.
func (s *snapshot) arrayAbove(key string) (_ *node, rest string) {
	for path := key; ; path = store.Parent(path) {
		if n := s.nodes[path]; n != nil && n.isArray {
			return n, strings.TrimPrefix(key[len(path):], "/")
		}
		if path == "" {
			return nil, ""
		}
	}
}

// documentAt returns the node whose document has the key.
func (s *snapshot) documentAt(key string) *node {
	if path := store.Parent(key); key == store.Join(path, documentName) {
		return s.nodes[path]
	}
	return nil
}
