package meaning

// Plain returns a stored value as an attribute that no convention has a say in.
func Plain(value any) Attribute {
	a := infer(value)
	a.stored = value
	return a
}
