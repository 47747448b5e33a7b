package arrayio

// room is how the cache is divided: by agreement, not by walls, and only here. The
// parts overlap, because each is a most that is seldom reached beside the others.
type room struct {
	slabs   int64 // the chunks that scans are reading, and those that reads wait for
	windows int64 // read-ahead, beside what slabs leave. A cyclic scan that overflows an LRU at all always misses
	transit int64 // chunks that are being fetched, decoded or encoded
	batch   int64 // the chunks that one read holds at once
	lent    int64 // those that replies hold
	passing int64 // the most of a promised read that is worth keeping beside the program's own copy
	deliver int64 // chunks on their way to programs' GPU memory
	staging int64 // their pieces that pass through the host
}

func divide(cache int64) room {
	return room{
		slabs: cache / 2, windows: cache / 8, transit: cache / 4, batch: cache / 8, lent: cache / 8,
		deliver: cache / 4, staging: cache / 8, passing: cache / 8,
	}
}
