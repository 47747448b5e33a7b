package view

import (
	"encoding/json"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// Always is the Applies of a file that every directory has.
func Always(*catalog.Node) bool { return true }

// JSONText returns an attribute's value as strict JSON, for formats that have
// no type for it.
func JSONText(value any) (string, error) {
	// Attributes knows how to spell NaN, so the value borrows one's braces.
	object, err := metadata.Attributes{{Value: value}}.MarshalJSON()
	if err != nil {
		return "", err
	}
	var members map[string]json.RawMessage
	err = json.Unmarshal(object, &members)
	return string(members[""]), err
}
