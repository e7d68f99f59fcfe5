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

// A SyntaxError is a mistake in YAML text, with its position.
type SyntaxError struct {
	Line  int // from 1, or 0 if the parser did not say
	Cause string
	Fix   string
	// IsDuplicateKey means that a mapping has the same key twice. A caller that knows the format may have a better Fix.
	IsDuplicateKey bool
}

func syntaxError(line int, cause, fix string) *SyntaxError {
	return &SyntaxError{Line: line, Cause: cause, Fix: fix}
}

func (e *SyntaxError) Error() string {
	if e.Line == 0 {
		return e.Cause + "; " + e.Fix
	}
	return fmt.Sprintf("line %d: %s; %s", e.Line, e.Cause, e.Fix)
}

// parserMessage splits an error of the YAML parser into its line number, if it has one, and its cause.
var parserMessage = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?(.*)`)

// parserErrors has the usual fix for each error of the YAML parser, whose errors have no types. The first row whose
// text is in the parser's message applies.
var parserErrors = []struct{ text, fix string }{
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

// maxLocateSize is the largest input for which errorLine is used, as that parses the input a dozen more times.
const maxLocateSize = 256 << 10

// explainParserError turns the error of parsing data into a SyntaxError.
func explainParserError(data []byte, err error) *SyntaxError {
	if e := FenceError(data); e != nil {
		return e
	}
	m := parserMessage.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(m[1]) // 0 if the message has no line number
	if len(data) <= maxLocateSize {
		line = errorLine(data, err)
	}
	return syntaxError(line, "invalid YAML: "+m[2], fixFor(data, m[2]))
}

func fixFor(data []byte, message string) string {
	// Text pasted from a web page often has non-breaking spaces, which look right and can cause any of the errors.
	if bytes.Contains(data, []byte(":\u00a0")) {
		return "replace the non-breaking space after a colon with a plain one"
	}
	for _, row := range parserErrors {
		if strings.Contains(message, row.text) {
			return row.fix
		}
	}
	return "check the indentation and quoting"
}

// errorLine returns the first line n such that parsing only lines 1 to n fails with err. The parser itself names the
// start of the enclosing block, which may be far above the mistake.
func errorLine(data []byte, err error) int {
	lines := slices.Collect(bytes.Lines(data))
	return 1 + sort.Search(len(lines)-1, func(i int) bool {
		_, early := parseYAML(bytes.Join(lines[:i+1], nil))
		return early != nil && early.Error() == err.Error()
	})
}

// fence matches a Markdown code fence. After the first line it must not be indented, or it is most likely part of a value.
var fence = regexp.MustCompile("(?m)(?:^|\\A[ \\t]+)(?:```|~~~)")

// FenceError explains text that does not parse because it was copied along with its Markdown code fence.
// It returns nil if the text has none.
func FenceError(text []byte) *SyntaxError {
	at := fence.FindIndex(text)
	if at == nil {
		return nil
	}
	line, marker := 1+bytes.Count(text[:at[0]], []byte("\n")), string(text[at[1]-3:at[1]])
	return syntaxError(line, "found a Markdown code fence", "remove the "+marker+" lines, and any text outside them")
}
