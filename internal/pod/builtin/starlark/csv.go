package starlark

import (
	"encoding/csv"
	"fmt"
	"strings"

	"go.starlark.net/starlark"
)

var csvModule = newModule("csv", map[string]function{"read_all": readCSV, "write_all": writeCSV})

// A character is an argument of one byte. An empty string leaves the default.
type character rune

func (c *character) Unpack(v starlark.Value) error {
	s, ok := v.(starlark.String)
	if !ok || len(s) > 1 {
		return fmt.Errorf("got %s, want one character", v)
	}
	if s != "" {
		*c = character(s[0])
	}
	return nil
}

// lineEnds makes a lone carriage return end a line too.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func readCSV(c call) (starlark.Value, error) {
	var (
		source, skip   = "", 0
		comma, comment = character(','), character(0)
		lazy, trim     bool
		fields         int
	)
	if err := c.unpack("source", &source, "comma?", &comma, "comment?", &comment,
		"lazy_quotes?", &lazy, "trim_leading_space?", &trim, "fields_per_record?", &fields, "skip?", &skip); err != nil {
		return nil, err
	}
	r := csv.NewReader(strings.NewReader(lineEnds.Replace(source)))
	r.Comma, r.Comment, r.LazyQuotes, r.TrimLeadingSpace, r.FieldsPerRecord = rune(comma), rune(comment), lazy, trim, fields
	for range min(skip, len(source)) {
		_, _ = r.Read() // what is skipped need not be valid
	}
	records, err := r.ReadAll()
	rows := make([]starlark.Value, len(records))
	for i, record := range records {
		rows[i] = starlark.NewList(tupleOf(record))
	}
	return starlark.NewList(rows), err
}

func writeCSV(c call) (starlark.Value, error) {
	var source starlark.Value
	comma := character(',')
	if err := c.unpack("source", &source, "comma?", &comma); err != nil {
		return nil, err
	}
	table, err := toGo(source, 0)
	if err != nil {
		return nil, err
	}
	notRows := fmt.Errorf("%s: want a list of lists", c.name)
	rows, ok := table.([]any)
	if !ok {
		return nil, notRows
	}
	records := make([][]string, len(rows))
	for i, row := range rows {
		cells, ok := row.([]any)
		if !ok {
			return nil, notRows
		}
		for _, cell := range cells {
			records[i] = append(records[i], fmt.Sprint(cell))
		}
	}
	var out strings.Builder
	w := csv.NewWriter(&out)
	w.Comma = rune(comma)
	err = w.WriteAll(records)
	return starlark.String(out.String()), err
}
