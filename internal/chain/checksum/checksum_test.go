package checksum

import "testing"

func TestPublishedSums(t *testing.T) {
	const speech = "Four score and seven years ago"
	for name, c := range map[string]struct{ got, want uint32 }{
		"fletcher32, odd length": {Fletcher32([]byte("abcde")), 0x4ff029c7},
		"fletcher32, all ones":   {Fletcher32([]byte{0xff, 0xff}), 0xffffffff},
		"lookup3":                {Lookup3([]byte(speech), 0), 0x17770551},
		"lookup3, seeded":        {Lookup3([]byte(speech), 1), 0xcd628161},
		"lookup3, empty":         {Lookup3(nil, 0), 0xdeadbeef},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %#x, want %#x", name, c.got, c.want)
		}
	}
}
