package huffman

import (
	"encoding/binary"
	"math/bits"

	"github.com/klauspost/compress/huff0"

	"github.com/zarrfs/zarrfs/internal/chain/buffers"
)

// Each symbol of a stream waits for the one before, so four streams leave a core
// half idle. Two blocks are therefore decoded together, in eight lanes.
const (
	lanes = 2 * streams
	// laneSize is what a lane decodes between two checks. All lanes and both tables
	// stay in the first-level cache.
	laneSize = 256 * group
	// groupBytes is the most by which a lane's window moves for one group.
	groupBytes = 7
)

// Block is a literals section in four streams.
type Block struct {
	Start, End int  // within the frame, after the section's header
	Treeless   bool // it uses the table of the block before
	Dst        []byte
}

// state is shared with the assembly. A lane's window is the 8 bytes at its
// offset in the frame; the trailing zeros of its bits count those it has used.
type state struct {
	tables [2][1 << maxBits]uint16 // a symbol, over the length of its code
	offset [lanes]int
	bits   [lanes]uint64
	out    [lanes][laneSize]byte
}

type decoder struct {
	state
	start   [lanes]int    // of each lane's stream in the frame
	dst     [lanes][]byte // what each has yet to fill
	reader  huff0.Scratch
	lengths [256]uint8 // of the latest table
}

var decoders buffers.Pool[decoder]

// Decode fills the blocks' Dst. It returns false if they are not sound, or if
// this processor has no fast way.
func Decode(frame []byte, blocks []Block) bool {
	if !useAssembly || len(blocks) > 0 && blocks[0].Treeless {
		return false
	}
	d := decoders.Get()
	defer func() {
		clear(d.dst[:])
		decoders.Put(d)
	}()
	for busy := [2]bool{}; ; {
		for half := range busy {
			if !busy[half] && len(blocks) > 0 {
				if !d.begin(half, frame, blocks[0]) {
					return false
				}
				busy[half], blocks = true, blocks[1:]
			}
		}
		if !busy[0] && !busy[1] {
			return true
		}
		if !d.advance(frame, &busy) {
			return false
		}
	}
}

func (d *decoder) begin(half int, frame []byte, b Block) bool {
	section := frame[b.Start:b.End]
	if !b.Treeless {
		var err error
		if _, section, err = huff0.ReadTable(section, &d.reader); err != nil || !d.reader.TableBits(&d.lengths) {
			return false
		}
	}
	if len(section) < jumpsSize || len(b.Dst) < 2*streams {
		return false
	}
	for symbol, code := range assign(&d.lengths) {
		if n := d.lengths[symbol]; n > 0 {
			entries := d.tables[half][code:][:1<<(maxBits-n)]
			for i := range entries {
				entries[i] = uint16(symbol)<<8 | uint16(n)
			}
		}
	}
	start := b.End - len(section) + jumpsSize
	for i := range streams {
		end := b.End
		if i < streams-1 {
			end = start + int(binary.LittleEndian.Uint16(section[2*i:]))
		}
		if end <= start || end > b.End || end < 8 || frame[end-1] == 0 {
			return false
		}
		// Reading starts below the highest one bit of the last byte.
		lane := half*streams + i
		d.offset[lane], d.bits[lane] = end-8, 2<<bits.LeadingZeros8(frame[end-1])
		d.start[lane], d.dst[lane], start = start, segment(b.Dst, i), end
	}
	return true
}

// advance decodes as many groups as are safe in every busy lane, or else finishes
// the block that has none left. A damaged stream may run on into the bytes before
// it, but never out of the frame.
func (d *decoder) advance(frame []byte, busy *[2]bool) bool {
	groups := laneSize / group
	for lane := range lanes {
		half := lane / streams
		if !busy[half] { // it shadows the other half, to no effect
			d.offset[lane], d.bits[lane] = d.offset[lane^streams], d.bits[lane^streams]
			continue
		}
		if groups = min(groups, len(d.dst[lane])/group, d.offset[lane]/groupBytes); groups == 0 {
			busy[half] = false
			return d.finish(half, frame)
		}
	}
	decodeGroups(&d.state, &frame[0], groups)
	for lane := range lanes {
		if busy[lane/streams] {
			d.dst[lane] = d.dst[lane][copy(d.dst[lane], d.out[lane][:groups*group]):]
		}
	}
	return true
}

// finish decodes the last symbols of a block, each of whose streams must then be
// used up exactly.
func (d *decoder) finish(half int, frame []byte) bool {
	for lane := half * streams; lane < (half+1)*streams; lane++ {
		unread, floor := 8*(d.offset[lane]+8)-bits.TrailingZeros64(d.bits[lane]), 8*d.start[lane]
		for i := range d.dst[lane] {
			if unread <= floor {
				return false
			}
			end := (unread + 7) / 8
			entry := d.tables[half][binary.LittleEndian.Uint32(frame[end-4:])<<(-unread&7)>>(32-maxBits)]
			d.dst[lane][i], unread = byte(entry>>8), unread-int(entry&0xff)
		}
		if unread != floor {
			return false
		}
	}
	return true
}
