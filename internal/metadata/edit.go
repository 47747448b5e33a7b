package metadata

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// DimensionsAttribute holds the dimension names in format 2.
const DimensionsAttribute = dimensionsV2

// Edit is a change to a node's attributes and dimension names, told by what its writer saw
// and what it left. Only the differences are applied, so whatever another program has changed
// meanwhile survives, and what nobody has changed stays byte for byte.
type Edit struct {
	Was, Now           Attributes
	WasNames, NowNames any // each a parsed list, or nil
	Comparison
}

// Assign returns the Edit that sets and removes some of a node's attributes.
func Assign(stored, set Attributes, remove ...string) Edit {
	now := slices.DeleteFunc(slices.Clone(stored), func(a Attribute) bool {
		_, replaced := set.Get(a.Name)
		return replaced || slices.Contains(remove, a.Name)
	})
	return Edit{Was: stored, Now: append(now, set...), Comparison: Exactly}
}

// Rename returns the Edit that gives the axes these names, whichever they have: no list
// equals false.
func Rename(names []string) Edit {
	return Edit{WasNames: false, NowNames: ListOfNames(names)}
}

// ChangesAttributes reports whether the writer has changed any.
func (e Edit) ChangesAttributes() bool { return !e.Same(e.Was, e.Now) }

// Apply makes an edit to the documents that say m, or says which field is wrong. If it has
// changed the dimension names, it returns one for each axis. "" is unnamed.
func (t Texts) Apply(e Edit, m Metadata) (names []string, err error) {
	changed := e.changedNames(e.Was, e.Now)
	if i := slices.IndexFunc(changed, isNCZarrName); i >= 0 {
		return nil, fmt.Errorf("the attribute %.60q is netCDF-C's own record of the store", changed[i])
	}
	if m.Array != nil {
		if names, err = t.editedNames(e, m); err != nil {
			return nil, err
		}
	}
	if len(changed) > 0 {
		t.setAttribute(e.merge(objectOf(t.attributes()).Text(), e.Was, e.Now))
		t.retype(changed)
	}
	if names != nil {
		t.setNames(names)
	}
	return names, nil
}

func isNCZarrName(name string) bool { return strings.HasPrefix(strings.ToLower(name), "_nczarr") }

// editedNames returns nil if the edit leaves them alone. In format 2 they are an attribute
// too, and either spelling may be edited.
func (t Texts) editedNames(e Edit, m Metadata) ([]string, error) {
	field, was, now, rank := "dimension_names", e.WasNames, e.NowNames, len(m.Array.Shape)
	if wasListed, listed := e.Was.value(dimensionsV2), e.Now.value(dimensionsV2); m.Format == 2 && !e.Same(wasListed, listed) {
		if e.Same(was, now) {
			field, was, now = dimensionsV2, wasListed, listed
		} else if listed != nil && !e.Same(listed, now) {
			return nil, fmt.Errorf("dimension_names and the attribute %s have both changed, and disagree", dimensionsV2)
		}
	}
	if e.Same(was, now) {
		return nil, nil
	}
	names, err := namesOf(now, rank)
	if err != nil {
		return nil, fmt.Errorf("%s %w", field, err)
	}
	if rank == 0 && field == dimensionsV2 {
		return nil, nil // As an attribute it is edited already.
	}
	if seen, err := namesOf(was, rank); err == nil && now != nil {
		for i, stored := range t.dimensionNames(m.Array) {
			if names[i] == seen[i] && stored != "" {
				names[i] = stored
			}
		}
	}
	if m.Format == 2 && slices.Contains(names, "") && !isUnnamed(names) {
		return nil, fmt.Errorf("%s leaves an axis unnamed, which needs Zarr format 3", field)
	}
	return names, nil
}

func isUnnamed(names []string) bool { return len(names) > 0 && strings.Join(names, "") == "" }

// namesOf reads a list of names and nulls, or null.
func namesOf(v any, rank int) ([]string, error) {
	names := make([]string, rank)
	items, _ := v.([]any)
	if v != nil && (items == nil || len(items) != rank) {
		return nil, fmt.Errorf("is not a list of %d names", rank)
	}
	for i, item := range items {
		var isText bool
		if names[i], isText = item.(string); !isText && item != nil {
			return nil, errors.New("holds " + show(item) + ", which is no name")
		}
	}
	return names, nil
}

// dimensionNames prefers NCZarr's, as readers do.
func (t Texts) dimensionNames(a *Array) []string {
	references := t.References()
	if len(references) != len(a.Shape) {
		return a.DimensionNames
	}
	names := make([]string, len(references))
	for i, r := range references {
		names[i] = r.Name
	}
	return names
}

func (t Texts) setNames(names []string) {
	var list []byte
	if !isUnnamed(names) {
		list = strict(ListOfNames(names))
	}
	if t[NodeV3] != nil {
		t.set(NodeV3, list, "dimension_names")
	}
	// Stores that were converted to format 3 may have the attribute too.
	if t[NodeV3] == nil || textAt(t.attributes(), dimensionsV2) != nil {
		t.setAttribute(list, dimensionsV2)
	}
}

// ListOfNames returns dimension names as they are parsed, with null for "".
func ListOfNames(names []string) any {
	if names == nil {
		return nil
	}
	items := make([]any, len(names))
	for i, name := range names {
		if name != "" {
			items[i] = name
		}
	}
	return items
}

// Replace returns the Edit that gives a new array these attributes and no others. Its
// dimension names stay, unless these have them too.
func Replace(stored, attributes Attributes, c Comparison) Edit {
	was := slices.DeleteFunc(slices.Clone(stored), func(a Attribute) bool { return a.Name == dimensionsV2 || isNCZarrName(a.Name) })
	return Edit{Was: was, Now: attributes, Comparison: c}
}
