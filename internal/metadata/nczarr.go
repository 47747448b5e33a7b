package metadata

import (
	"encoding/json"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/zarrfs/zarrfs/internal/dtype"
)

// netCDF-C finds a group's members and dimensions by a record of its own, and an array's
// dimensions by another. It opens nothing in a store where one of them is false. Release 4.9.3
// moved them from .zgroup and .zarray into the attributes, and gave their fields other names.

// NCZarr is how one release of netCDF-C spells its records.
type NCZarr struct {
	inAttributes, upper bool
}

func (s NCZarr) key(name string) string {
	if s.upper {
		return strings.ToUpper(name)
	}
	return name
}

// either picks the newer or the older of two spellings.
func (s NCZarr) either(newer, older string) string {
	if s.inAttributes {
		return newer
	}
	return older
}

func (s NCZarr) dimensionsField() string { return s.either("dimensions", "dims") }
func (s NCZarr) referencesField() string { return s.either("dimension_references", "dimrefs") }

func (s NCZarr) membersField(arrays bool) string {
	if arrays {
		return s.either("arrays", "vars")
	}
	return "groups"
}

// Record is netCDF-C's description of one node, within that node's Texts.
type Record struct {
	NCZarr
	texts            Texts
	document, member string
}

func (t Texts) recordAs(s NCZarr) Record {
	if t[ArrayV2] != nil {
		return Record{s, t, s.either(AttributesV2, ArrayV2), s.key("_nczarr_array")}
	}
	return Record{s, t, s.either(AttributesV2, GroupV2), s.key("_nczarr_group")}
}

// Record returns the node's, if it has one.
func (t Texts) Record() (Record, bool) {
	for _, s := range []NCZarr{{inAttributes: true}, {}, {upper: true}} {
		if r := t.recordAs(s); r.get() != nil {
			return r, true
		}
	}
	return Record{}, false
}

func (r Record) get(route ...string) []byte {
	return textAt(r.texts[r.document], append([]string{r.member}, route...)...)
}

func (r Record) set(value any, route ...string) {
	r.texts.set(r.document, strict(value), append([]string{r.member}, route...)...)
}

// AddRecord gives a new node its record. An array's References are still to be set.
func (t Texts) AddRecord(s NCZarr) Record {
	r := t.recordAs(s)
	if t[ArrayV2] != nil {
		r.set(Attributes{{s.referencesField(), []any{}}, {"storage", "chunked"}})
	} else {
		r.set(Attributes{{s.dimensionsField(), Attributes{}}, {s.membersField(true), []any{}}, {"groups", []any{}}})
	}
	if textAt(t.attributes(), s.key("_nczarr_attr")) == nil {
		t.setAttribute([]byte(`{"types": {}}`), s.key("_nczarr_attr"))
		var names []string
		for _, m := range objectOf(t.attributes()).members {
			names = append(names, m.name)
		}
		t.retype(names)
	}
	return r
}

// SetMember puts an array or a group on a group's list, or takes it off.
func (r Record) SetMember(name string, isArray, listed bool) {
	field := r.membersField(isArray)
	names, _ := valueOf(r.get(field)).([]any)
	switch has := slices.Contains(names, any(name)); {
	case listed && !has:
		r.set(append(names, name), field)
	case !listed && has:
		r.set(slices.DeleteFunc(names, func(other any) bool { return other == name }), field)
	}
}

// sizeRoute leads to a dimension's size. An unlimited one is an object.
func (r Record) sizeRoute(name string) []string {
	route := []string{r.dimensionsField(), name}
	if _, isObject := valueOf(r.get(route...)).(Attributes); isObject {
		return append(route, "size")
	}
	return route
}

// Dimension returns the size of one that the group defines.
func (r Record) Dimension(name string) (size int64, defined bool) {
	return integer(valueOf(r.get(r.sizeRoute(name)...)))
}

// SetDimension defines a dimension, or changes its size.
func (r Record) SetDimension(name string, size int64) { r.set(size, r.sizeRoute(name)...) }

// IsTop reports whether the group is the one from which netCDF-C counts paths.
func (r Record) IsTop() bool {
	return textAt(r.texts[r.document], r.key("_nczarr_superblock")) != nil
}

// Reference names a dimension by the group that defines it, whose path counts from the top.
type Reference struct{ Group, Name string }

// References returns the dimensions that an array's record gives it.
func (t Texts) References() (references []Reference) {
	r, ok := t.Record()
	if !ok {
		return nil
	}
	items, _ := valueOf(r.get(r.referencesField())).([]any)
	for _, item := range items {
		text, _ := item.(string)
		group, name := path.Split(text)
		references = append(references, Reference{strings.Trim(group, "/"), name})
	}
	return references
}

// SetReferences changes an array's dimensions.
func (r Record) SetReferences(references []Reference) {
	items := make([]any, len(references))
	for i, reference := range references {
		items[i] = "/" + strings.TrimPrefix(reference.Group+"/"+reference.Name, "/")
	}
	r.set(items, r.referencesField())
}

// SuitsNCZarr reports whether netCDF-C can open a store that lists the array.
func (a *Array) SuitsNCZarr() bool {
	switch t := a.Type; {
	case a.Format != 2 || len(a.Shape) == 0:
		return false
	case t.Kind == dtype.Float:
		return t.Size == 4 || t.Size == 8
	default:
		return t.Kind == dtype.Int || t.Kind == dtype.Uint || t.Kind == dtype.Bytes
	}
}

// retype keeps the recorded types of some attributes true, if the node has any. netCDF-C
// would read 1.5 as 1, and aborts on text where it expects a number.
func (t Texts) retype(names []string) {
	for _, key := range []string{"_nczarr_attr", "_NCZARR_ATTR"} {
		text := textAt(t.attributes(), key, "types")
		if text == nil {
			continue
		}
		attributes, _ := ParseObject(t.attributes())
		types, values := objectOf(text), attributes.byName()
		for _, name := range names {
			recorded, _ := valueOf(types.get(name)).(string)
			if value, has := values[name]; !has {
				types.set(name, nil)
			} else if name != dimensionsV2 && !isNCZarrName(name) {
				types.set(name, strict(attributeType(value, recorded)))
			}
		}
		t.setAttribute(types.Text(), key, "types")
	}
}

// attributeType returns the recorded type if that holds the value, and else one that does.
func attributeType(value any, recorded string) string {
	items, isList := value.([]any)
	if !isList {
		items = []any{value}
	}
	if _, isText := value.(string); isText && !holds(recorded, value) {
		items = nil
	}
	for _, spelling := range []string{recorded, "<i4", "<i8", "<u8", "|S128", "<f8"} {
		if len(items) > 0 && !slices.ContainsFunc(items, func(item any) bool { return !holds(spelling, item) }) {
			return spelling
		}
	}
	return ">S1" // text, which is JSON unless the value is a string
}

func holds(spelling string, item any) bool {
	if len(spelling) < len("<i1") {
		return false
	}
	size, _ := strconv.Atoi(spelling[2:])
	number, isNumber := item.(json.Number)
	text, isText := item.(string)
	if truth, isBool := item.(bool); isBool {
		number = map[bool]json.Number{false: "0", true: "1"}[truth]
	}
	var err error
	switch spelling[1] {
	case 'i':
		_, err = strconv.ParseInt(string(number), 10, 8*size)
	case 'u':
		_, err = strconv.ParseUint(string(number), 10, 8*size)
	case 'f':
		if _, err = strconv.ParseFloat(string(number), 8*size); !isNumber {
			_, isBare := item.(float64)
			return isBare || text == "NaN" || text == "Infinity" || text == "-Infinity"
		}
	default:
		return spelling[:2] == "|S" && isText && len(text) <= size
	}
	return err == nil
}
