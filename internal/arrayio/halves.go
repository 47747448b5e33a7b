package arrayio

// largeSlab takes sixteen cores about 25 ms to decode. Tests change it.
var largeSlab int64 = 256 << 20

// halvable reports whether large slabs are better kept in halves even if they fit
// the cache. The first row then comes in half the time, as does a page that crosses
// many chunks (the benchmark's dd and cold element). That must cost no decoding, so
// each half of a chunk has to be whole blocks.
func (a *Array) halvable() bool {
	if a.remote || a.slabs.Bytes <= largeSlab || a.slabs.Height%2 != 0 {
		return false
	}
	block := a.Meta.Codec.UsualBlock(a.slabs.ChunkBytes)
	return block > 0 && a.slabs.ChunkBytes%(2*block) == 0
}

// tallest returns the height of bands that the cache does not limit.
func (a *Array) tallest() int64 {
	if a.halved.Load() {
		return a.slabs.Height / 2
	}
	return a.slabs.Height
}

// checkHalf ends the halving once a chunk proves to be stored in other blocks than
// its codec's settings suggest.
func (a *Array) checkHalf(l *load) {
	if key := l.entry.Key; key.Hi-key.Lo == a.slabs.Height/2 && l.size > l.keep {
		a.halved.Store(false)
	}
}
