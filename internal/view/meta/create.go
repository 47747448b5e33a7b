package meta

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/zarrfs/zarrfs/internal/catalog"
	"github.com/zarrfs/zarrfs/internal/dtype"
	"github.com/zarrfs/zarrfs/internal/metadata"
)

// IsArray reports whether the text is meant as an array's file, and not as any other JSON.
func (s Saved) IsArray() bool {
	has := func(name string) bool { return valueOf(s.fields, name) != nil }
	return has("shape") && has("dtype") && (has("zarr_format") || s.checkKnown() == nil)
}

// Likeness says how well an array would serve as the model of the one that the text
// describes. Zero is not at all. The file names codecs, but only a model has their settings.
func (s Saved) Likeness(n *catalog.Node) (likeness int) {
	fields, err := shown(n)
	if err != nil || n.Array == nil || differing(s.Comparison, fields, s.fields, []string{"codecs"}) != "" {
		return 0
	}
	for _, name := range knownFields {
		if differing(s.Comparison, fields, s.fields, []string{name}) == "" {
			likeness++
		}
	}
	return likeness
}

// NewArray returns the array that the text describes, or says which field is wrong. What
// that leaves open is as in the Template, whose Model may be nil.
func (s Saved) NewArray(t metadata.Template) (spec catalog.NewArray, err error) {
	var original metadata.Attributes
	if m := t.Model; m != nil {
		text, _ := json.Marshal(m.Summary) // It was parsed from JSON.
		original, _ = metadata.ParseObject(text)
	}
	changed := func(name string) bool {
		return t.Model == nil || differing(s.Comparison, original, s.fields, []string{name}) != ""
	}
	attributes, attributesErr := s.attributes()
	errs := []error{s.checkKnown(), attributesErr, s.decode("shape", &spec.Shape)}
	if changed("dtype") {
		if spec.Type, err = s.elementType(); err != nil {
			errs = append(errs, fmt.Errorf("dtype: %w", err))
		}
	} else {
		spec.Type = t.Model.Stored
	}
	if changed("chunks") || changed("shards") {
		t.Shards = []int64{}
		errs = append(errs, s.decode("chunks", &t.Chunks), s.decode("shards", &t.Shards))
	}
	if _, given := s.fields.Get("fill_value"); given && (changed("fill_value") || changed("dtype")) {
		t.FillValue = s.text("fill_value")
	}
	if t.Model == nil {
		errs = append(errs, s.chooseCodec(&t))
	}
	names := "dimension_names"
	if listed, has := attributes.Get(metadata.DimensionsAttribute); has {
		if !changed(names) || valueOf(s.fields, names) == nil {
			s.fields = append(slices.Clone(s.fields), metadata.Attribute{Name: names, Value: listed})
		}
		attributes = slices.DeleteFunc(slices.Clone(attributes), func(a metadata.Attribute) bool { return a.Name == metadata.DimensionsAttribute })
	}
	errs = append(errs, s.decode(names, &t.Dimensions))
	spec.Template = t
	spec.Edit = func(n *catalog.Node) metadata.Edit { return metadata.Replace(n.Attributes, attributes, s.Comparison) }
	return spec, cmp.Or(errs...)
}

// text returns a field as strict JSON.
func (s Saved) text(name string) json.RawMessage {
	var wrapped map[string]json.RawMessage
	text, _ := metadata.Attributes{{Name: name, Value: valueOf(s.fields, name)}}.MarshalJSON()
	_ = json.Unmarshal(text, &wrapped) // It is strict.
	return wrapped[name]
}

// decode reads a list, unless the field is null.
func (s Saved) decode(name string, list any) error {
	if valueOf(s.fields, name) == nil {
		return nil
	}
	if json.Unmarshal(s.text(name), list) != nil {
		return fmt.Errorf("%s cannot be %.60s", name, s.text(name))
	}
	return nil
}

func (s Saved) elementType() (dtype.Type, error) {
	t, err := dtype.ParseV2(s.text("dtype"))
	if spelling, isText := valueOf(s.fields, "dtype").(string); err != nil && isText {
		return dtype.Parse(spelling)
	}
	return t, err
}

// chooseCodec takes the compressor that the text names, with its usual settings.
func (s Saved) chooseCodec(t *metadata.Template) error {
	var names []string
	if err := s.decode("codecs", &names); err != nil || names == nil {
		return err
	}
	switch names = slices.DeleteFunc(names, metadata.OnlyArranges); {
	case len(names) == 0:
		t.Codec = "none"
	case len(names) == 1 && metadata.CodecNamed(names[0]) != "":
		t.Codec = metadata.CodecNamed(names[0])
	default:
		return errors.New("codecs names more than a compressor that can be made anew: copy the file from an array of this mount that has them")
	}
	return nil
}
