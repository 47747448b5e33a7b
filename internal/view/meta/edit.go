package meta

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/meaning"
	"github.com/zarrfs/zarrfs/internal/metadata"
	"github.com/zarrfs/zarrfs/internal/view"
)

var (
	// layoutFields say which array NAME.json is of. Its shape may change under a writer.
	layoutFields = []string{"dtype", "chunks", "shards", "fill_value", "codecs", "zarr_format"}
	fixedFields  = append([]string{"shape"}, layoutFields...)
	knownFields  = append([]string{"attributes", "dimension_names"}, fixedFields...)
)

// Saved is the text of NAME.json or group.json as a writer has left it.
type Saved struct {
	fields metadata.Attributes
	metadata.Comparison
}

// Parse refuses a text that is not one JSON object.
func Parse(text []byte, c metadata.Comparison) (Saved, error) {
	fields, err := metadata.ParseTyped(text)
	return Saved{fields, c}, err
}

func valueOf(fields metadata.Attributes, name string) any {
	v, _ := fields.Get(name)
	return v
}

// shown returns the fields of a node's file.
func shown(n *catalog.Node) (metadata.Attributes, error) {
	var value any = meaning.WithoutNCZarr(n.Attributes)
	if n.IsArray {
		value = meaning.Summary(n)
	}
	text, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	return metadata.ParseObject(text)
}

// Repeats reports whether the writer has changed nothing in a text.
func (s Saved) Repeats(text []byte) bool {
	fields, err := metadata.ParseObject(text)
	return err == nil && s.Same(fields, s.fields)
}

// Edit returns what the writer has changed in an earlier text of a node's file, or says
// which field it may not change. Without such a text, that is what the node shows now.
func (s Saved) Edit(n *catalog.Node, earlier []byte) (metadata.Edit, error) {
	current, err := shown(n)
	if err != nil {
		return metadata.Edit{}, err
	}
	was, err := metadata.ParseObject(earlier)
	// A text that made the array may leave fields out. One that differs is of an array that is gone.
	stated := slices.DeleteFunc(slices.Clone(layoutFields), func(name string) bool { return valueOf(was, name) == nil })
	if err != nil || n.IsArray && differing(metadata.AsFloats, current, was, stated) != "" {
		was = current
	}
	if !n.IsArray {
		isOmissions := func(a metadata.Attribute) bool { return a.Name == view.OmittedAttribute }
		return metadata.Edit{
			Was: slices.DeleteFunc(was, isOmissions), Now: slices.DeleteFunc(slices.Clone(s.fields), isOmissions), Comparison: s.Comparison,
		}, nil
	}
	for _, name := range fixedFields {
		if only := []string{name}; differing(metadata.AsFloats, was, s.fields, only) != "" && differing(metadata.AsFloats, current, s.fields, only) != "" {
			return metadata.Edit{}, fmt.Errorf("%s cannot be changed or left out: only attributes and dimension_names can", name)
		}
	}
	attributes, err := s.attributes()
	before, _ := valueOf(was, "attributes").(metadata.Attributes)
	return metadata.Edit{
		Was: before, Now: attributes, Comparison: s.Comparison,
		WasNames: valueOf(was, "dimension_names"), NowNames: valueOf(s.fields, "dimension_names"),
	}, cmp.Or(s.checkKnown(), err)
}

// differing returns the first of some fields that has changed, or "". A null may be left out.
func differing(c metadata.Comparison, was, now metadata.Attributes, names []string) string {
	for _, name := range names {
		if old, value := valueOf(was, name), valueOf(now, name); !c.Same(old, value) && !c.Same(value, old) {
			return name
		}
	}
	return ""
}

func (s Saved) checkKnown() error {
	for _, field := range s.fields {
		if !slices.Contains(knownFields, field.Name) {
			return fmt.Errorf("the field %.60q is unknown: an array's own keys go under attributes", field.Name)
		}
	}
	return nil
}

func (s Saved) attributes() (metadata.Attributes, error) {
	value := valueOf(s.fields, "attributes")
	attributes, isObject := value.(metadata.Attributes)
	if !isObject && value != nil {
		return nil, errors.New("attributes is not an object")
	}
	return attributes, nil
}
