package krm

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// A SyntaxError is a fault in YAML text.
type SyntaxError struct {
	Line  int // from 1, or 0 if the parser did not say
	Cause string
	Fix   string
}

func (e *SyntaxError) Error() string {
	if e.Line == 0 {
		return e.Cause + "; " + e.Fix
	}
	return fmt.Sprintf("line %d: %s; %s", e.Line, e.Cause, e.Fix)
}

var parserMessage = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?(.*)`)

// fixes pairs a part of the parser's message with what usually mends it.
var fixes = []struct{ symptom, fix string }{
	{"tab character", "indent with spaces"},
	{"cannot start any token", "indent with spaces, not tabs, and quote values that start with @, ` or %"},
	{"mapping values are not allowed", `check the indentation, and quote values that contain ": "`},
	{"unexpected end of stream", "close the quote"},
	{"expected ',' or", "close the bracket or add the missing comma"},
	{"expected ':'", `write fields as "key: value"`},
	{"unknown anchor", "define the anchor earlier in the document, or quote values that start with *"},
	{"alphabetic or numeric character", "quote values that start with * or &"},
	{"<document start>", "check the indentation, remove a [] or {} that more follows, or put --- between documents"},
	{"escape", "double the backslash, or use single quotes"},
	{"UTF-", "save it as UTF-8"},
	{"control characters", "remove them and save it as UTF-8"},
}

// fence leaves out an indented one after the first line, which is most likely the text of a value.
var fence = regexp.MustCompile("(?m)(?:^|\\A[ \\t]+)(?:```|~~~)")

// FenceError explains text that does not parse because it was copied along with its Markdown code fence.
// It returns nil if the text has none.
func FenceError(text []byte) *SyntaxError {
	at := fence.FindIndex(text)
	if at == nil {
		return nil
	}
	return &SyntaxError{
		Line:  1 + bytes.Count(text[:at[0]], []byte("\n")),
		Cause: "found a Markdown code fence",
		Fix:   "remove the " + string(text[at[1]-3:at[1]]) + " lines, and any text outside them",
	}
}

// explain turns the parser's error, which is only text, into a SyntaxError.
func explain(data []byte, err error) *SyntaxError {
	if e := FenceError(data); e != nil {
		return e
	}
	m := parserMessage.FindStringSubmatch(err.Error())
	e := &SyntaxError{Cause: "invalid YAML: " + m[2], Fix: "check the indentation and quoting"}
	e.Line, _ = strconv.Atoi(m[1]) // no digits, no line
	if len(data) <= maxLocateSize {
		e.Line = locate(data, err)
	}
	// Text pasted from a web page looks right and gives any of the symptoms.
	if bytes.Contains(data, []byte(":\u00a0")) {
		e.Fix = "replace the non-breaking space after a colon with a plain one"
		return e
	}
	for _, f := range fixes {
		if strings.Contains(m[2], f.symptom) {
			e.Fix = f.fix
			break
		}
	}
	return e
}

// maxLocateSize bounds the input that locate parses a dozen more times.
const maxLocateSize = 256 << 10

// locate returns the first line by which parsing data fails with err. The
// parser names only the start of the enclosing block, which may be far above.
func locate(data []byte, err error) int {
	lines := slices.Collect(bytes.Lines(data))
	return 1 + sort.Search(len(lines)-1, func(i int) bool {
		_, early := parseYAML(bytes.Join(lines[:i+1], nil))
		return early != nil && early.Error() == err.Error()
	})
}
