package pool

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"sync"
)

// A pool's id is the hash tag of its keys, and so decides their slot in a Redis Cluster. All the pools of a function get
// ids in one slot, so that a script of any of them can reach what they share, such as the count behind a rate limit.
//
// An id is twelve digits of a hash, and four that steer it into the slot. A slot is a CRC, which is linear: ids of one length
// that have the same slot by themselves also have the same slot behind the fleet's name.

// IDLength is the number of hex digits in a pool's id.
const IDLength = 16

const hashDigits, clusterSlots = 12, 1 << 14

// CommonID returns the hash tag of the keys that the pool shares with its function's others. No pool has that id. A pool
// that a release with no such keys made is in a slot of its own, and shares with none.
func (p *Pool) CommonID() string {
	if id := commonID(p.Spec.Function); ShareASlot(id, p.ID) {
		return id
	}
	return p.ID
}

// ShareASlot reports whether a script of one pool can reach the keys of another.
func ShareASlot(id, other string) bool { return slotOf(id) == slotOf(other) }

func commonID(function string) string {
	sum := sha256.Sum256([]byte(function))
	return hex.EncodeToString(sum[:IDLength/2])
}

// idInSlot returns an id that follows from a hash, and has the slot.
func idInSlot(sum [sha256.Size]byte, slot uint16) string {
	for ; ; sum = sha256.Sum256(sum[:]) {
		head := hex.EncodeToString(sum[:hashDigits/2])
		if tail := tails()[slot^slotOf(head+"\x00\x00\x00\x00")]; tail >= 0 {
			return fmt.Sprintf("%s%04x", head, tail)
		}
	}
}

// tails gives, for each slot, a number whose four hex digits have it, or -1 if none has.
var tails = sync.OnceValue(func() *[clusterSlots]int32 {
	var digitSlots [4][16]uint16 // by place and digit
	for place := range digitSlots {
		for digit := range 16 {
			var text [4]byte
			text[place] = "0123456789abcdef"[digit]
			digitSlots[place][digit] = slotOf(string(text[:]))
		}
	}
	table := new([clusterSlots]int32)
	for slot := range table {
		table[slot] = -1
	}
	for n := range int32(1 << 16) {
		table[digitSlots[0][n>>12]^digitSlots[1][n>>8&15]^digitSlots[2][n>>4&15]^digitSlots[3][n&15]] = n
	}
	return table
})

// slotOf is Redis Cluster's hash: the low bits of CRC-16/XMODEM.
func slotOf(tag string) (crc uint16) {
	for _, b := range []byte(tag) {
		crc ^= uint16(b) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return crc % clusterSlots
}
