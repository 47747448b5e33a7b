package shuffle

import "testing"

func withoutAVX2(tb testing.TB) {
	tb.Helper()
	was := useAVX2
	useAVX2 = false
	tb.Cleanup(func() { useAVX2 = was })
}

func TestPortableAgainstNaive(t *testing.T) {
	withoutAVX2(t)
	TestAgainstNaive(t)
}

func BenchmarkShufflePortable(b *testing.B) {
	withoutAVX2(b)
	BenchmarkShuffle(b)
}
