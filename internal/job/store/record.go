package store

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// format is the version that this release writes into a record. prelude.lua has the same number. A sealed job
// has sealedFormat, so that a release which cannot open it does not hand its bytes out.
const format, sealedFormat = 1, 2

// record is a script's answer: named fields, any of which may be absent or, which is the same, empty.
type record map[string]string

// newRecord reads a list of names and values.
func newRecord[T any](flat []T) record {
	r := make(record, len(flat)/2)
	for i := 0; i+1 < len(flat); i += 2 {
		name, _ := any(flat[i]).(string)
		switch value := any(flat[i+1]).(type) {
		case string:
			r[name] = value
		case int64:
			r[name] = strconv.FormatInt(value, 10)
		}
	}
	return r
}

func checkFormat(version int64) error {
	if version > sealedFormat {
		return fmt.Errorf("a record has format %d and this release reads up to %d: upgrade fnfleet", version, sealedFormat)
	}
	return nil
}

func (r record) has(name string) bool { return r[name] != "" }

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
