package chain

// BuiltIn reports whether a name means one of this package's own codecs, in
// either format, rather than a registered one or none.
func BuiltIn(name string) bool {
	_, custom := registered(name)
	_, _, inV2 := lookUp(name, false)
	return !custom && (inV2 || Known(name))
}

// SerializerGap returns the place that an array-to-bytes codec would take among
// v3 codecs. It returns false if they have one, or may have.
func SerializerGap(names []string) (place int, ok bool) {
	for i, name := range names {
		_, d, known := lookUp(name, true)
		switch {
		case !known, d.role == arrayToBytes, d.role == samplesToBytes:
			return 0, false
		case d.role == arrayToArray:
			place = i + 1
		}
	}
	return place, true
}
