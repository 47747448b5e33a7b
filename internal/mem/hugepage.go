package mem

import (
	"fmt"
	"os"
)

// hugePage is the unit in which an arena is aligned and made resident, and wantHuge says
// whether the kernel is asked for pages of that size.
var hugePage, wantHuge = chooseUnit("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size")

// chooseUnit passes up the 512 MiB pages of Arm kernels whose small ones have 64 KiB: the
// first chunk read would clear and keep that much. Those fault 16 times less often anyway.
func chooseUnit(sizeFile string) (size int64, huge bool) {
	const usual = 2 << 20
	text, _ := os.ReadFile(sizeFile)
	if _, err := fmt.Sscan(string(text), &size); err != nil || size <= 0 { // a container may hide it
		return usual, os.Getpagesize() == 4<<10
	}
	if size > maxAhead {
		return usual, false
	}
	return size, true
}
