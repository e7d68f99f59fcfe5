package store

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// format is the version that this release writes into each record, and the newest that it reads.
// prelude.lua has the same number.
const format = 1

// record is a script's answer: named fields, any of which may be absent.
type record map[string]string

var errMalformed = errors.New("malformed record from Redis")

// unpack reads what pack in prelude.lua wrote.
func unpack(packed string) (record, error) {
	r := make(record, 24)
	for packed != "" {
		head, rest, _ := strings.Cut(packed, ":")
		name, length, _ := strings.Cut(head, " ")
		n, err := strconv.Atoi(length)
		if err != nil || n < 0 || n > len(rest) {
			return nil, errMalformed
		}
		r[name], packed = rest[:n], rest[n:]
	}
	return r, nil
}

func checkFormat(version int64) error {
	if version > format {
		return fmt.Errorf("a record has format %d and this release reads up to %d: upgrade fnfleet", version, format)
	}
	return nil
}

func (r record) has(name string) bool {
	_, ok := r[name]
	return ok
}

func (r record) int(name string) int64 {
	n, _ := strconv.ParseInt(r[name], 10, 64) // absent means 0
	return n
}

func (r record) int32(name string) int32 {
	n, _ := strconv.ParseInt(r[name], 10, 32)
	return int32(n)
}

func (r record) duration(name string) time.Duration {
	return time.Duration(r.int(name)) * time.Microsecond
}

func (r record) time(name string) time.Time {
	if !r.has(name) {
		return time.Time{}
	}
	return time.UnixMicro(r.int(name))
}

func (r record) words(name string) []string { return strings.Fields(r[name]) }
