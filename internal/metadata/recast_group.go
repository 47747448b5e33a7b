package metadata

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
)

// Group returns the documents of a group's copy. The one that makes it a group is last.
// Unless members is nil, they include a consolidated copy of those nodes' documents,
// which it holds by their paths in the group.
func (r Recast) Group(original []Document, members map[string][]Document) ([]Document, error) {
	from, text := 3, textNamed(original, NodeV3)
	if text == nil {
		from, text = 2, textNamed(original, GroupV2)
	}
	format, attributes := cmp.Or(r.Format, from), r.Attributes
	if format != from {
		text = NewGroup(format).Text
	}
	doc, err := newParser(text).document(consolidatedV3)
	if err != nil {
		return nil, err
	}
	if r.Detached || format != from {
		doc, attributes = doc.omit(isNCZarrRecord), attributes.omit(isNCZarrRecord)
	}
	if format == 3 {
		doc = doc.assign(Attribute{"attributes", append(Attributes{}, attributes...)})
		if members != nil {
			doc = append(doc, Attribute{consolidatedV3, Attributes{
				{"kind", "inline"}, {"must_understand", false}, {"metadata", consolidatedEntries(3, members)},
			}})
		}
		return withinLimit(faithfulDocument(NodeV3, doc))
	}
	docs := documentsV2(GroupV2, doc, attributes)
	if members == nil {
		return docs, nil
	}
	members = maps.Clone(members)
	members[""] = docs
	copied := Attributes{{"metadata", consolidatedEntries(2, members)}, {"zarr_consolidated_format", 1}}
	return withinLimit(append([]Document{faithfulDocument(ConsolidatedV2, copied)}, docs...)...)
}

func withinLimit(docs ...Document) ([]Document, error) {
	if len(docs[0].Text) > MaxDocumentSize {
		return nil, ErrTooLarge
	}
	return docs, nil
}

// verbatim is a value's text.
type verbatim []byte

// consolidatedEntries keeps siblings together, or zarr-python would lose some.
func consolidatedEntries(format int, members map[string][]Document) Attributes {
	entries := Attributes{}
	for _, path := range slices.SortedFunc(maps.Keys(members), func(a, b string) int {
		return cmp.Or(cmp.Compare(strings.Count(a, "/"), strings.Count(b, "/")), cmp.Compare(Parent(a), Parent(b)), cmp.Compare(a, b))
	}) {
		for _, doc := range members[path] {
			if format == 3 && doc.Name == NodeV3 {
				own, _ := newParser(doc.Text).document(consolidatedV3) // This package wrote it.
				entries = append(entries, Attribute{path, own})
			} else if format == 2 && doc.Name != NodeV3 && doc.Name != ConsolidatedV2 {
				entries = append(entries, Attribute{strings.TrimPrefix(path+"/"+doc.Name, "/"), verbatim(doc.Text)})
			}
		}
	}
	return entries
}

// isNCZarrRecord reports whether a member is netCDF-C's description of its store.
func isNCZarrRecord(name string) bool {
	return strings.HasPrefix(strings.ToLower(name), "_nczarr") || name == "_NCProperties"
}

// assign returns a copy in which some members are replaced or added.
func (a Attributes) assign(changes ...Attribute) Attributes {
	a = slices.Clone(a)
	for _, change := range changes {
		if _, has := a.Get(change.Name); has {
			a.replace(change.Name, change.Value)
		} else {
			a = append(a, change)
		}
	}
	return a
}

// omit returns a copy that lacks some members.
func (a Attributes) omit(unwanted func(name string) bool) Attributes {
	return slices.DeleteFunc(slices.Clone(a), func(member Attribute) bool { return unwanted(member.Name) })
}

// faithfulDocument is newDocument that leaves NaN and the infinities bare, as they were read.
func faithfulDocument(name string, members Attributes) Document {
	return Document{name, append(appendFaithfully(nil, members, "\n"), '\n')}
}

func appendFaithfully(text []byte, v any, newLine string) []byte {
	switch v := v.(type) {
	case Attributes:
		if len(v) == 0 {
			return append(text, "{}"...)
		}
		separator, inner := "{", newLine+"  "
		for _, member := range v {
			text = append(append(append(text, separator+inner...), strict(member.Name)...), ": "...)
			text, separator = appendFaithfully(text, member.Value, inner), ","
		}
		return append(text, newLine+"}"...)
	case []any:
		text = append(text, '[')
		for i, item := range v {
			if i > 0 {
				text = append(text, ", "...)
			}
			text = appendFaithfully(text, item, newLine)
		}
		return append(text, ']')
	case verbatim:
		return append(text, bytes.ReplaceAll(bytes.TrimSpace(v), []byte("\n"), []byte(newLine))...)
	case float64:
		return append(text, bytes.Trim(strict(v), `"`)...)
	}
	return append(text, strict(v)...)
}
