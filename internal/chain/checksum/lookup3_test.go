package checksum

import "testing"

// The values are those that the hash's author published.
func TestLookup3GivesThePublishedValues(t *testing.T) {
	for text, want := range map[string]uint32{"": 0xdeadbeef, "Four score and seven years ago": 0x17770551} {
		if got := Lookup3([]byte(text), 0); got != want {
			t.Errorf("Lookup3(%q) = %#x, want %#x", text, got, want)
		}
	}
}
