package krm

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"
)

// outline returns a ResourceList without its items and its config, if a quick scan proves those well-formed. Parsing them
// would take fifty times as long. The scan knows only the YAML that encoders write: block collections, and values of
// one line or in a literal block. It gives up on all else, valid or not.
func outline(list []byte) (rest []byte, ok bool) {
	if !isPlainText(list) {
		return nil, false
	}
	s := scanner{text: list}
	for s.advance(); s.indent >= 0; {
		start := s.start
		key, _, _ := bytes.Cut(s.line, []byte(":"))
		if s.indent > 0 || len(bytes.TrimFunc(key, unicode.IsLetter)) > 0 || !s.entry(0, string(key) == "items") {
			return nil, false
		}
		if string(key) != "items" && string(key) != "functionConfig" {
			rest = append(rest, list[start:s.start]...)
		}
	}
	return rest, true
}

// isPlainText reports whether text has no character that YAML refuses, and no line break but the usual one.
func isPlainText(text []byte) bool {
	for i := 0; i < len(text); i++ {
		if c := text[i]; c >= ' ' && c <= '~' || c == '\n' || c == '\t' {
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		if r == utf8.RuneError || !unicode.IsGraphic(r) {
			return false
		}
		i += size - 1
	}
	return true
}

const (
	// These are well within the parser's limits.
	maxScannedColumn = 200
	maxScannedKey    = 1000
	maxScannedFlow   = 1000
)

// scanner is at a line that is neither blank nor a comment. Each of its methods that returns a bool scans
// something, moves to the line after it, and says whether it is certainly valid.
type scanner struct {
	text        []byte
	start, next int    // where that line and the one after it start
	line        []byte // what is left of it
	indent      int    // the column of that, or -1 at the end
}

func (s *scanner) readLine() {
	if s.start = s.next; s.start == len(s.text) {
		s.line, s.indent = nil, -1
		return
	}
	line, _, _ := bytes.Cut(s.text[s.start:], []byte("\n"))
	s.next = min(s.start+len(line)+1, len(s.text))
	s.line = skipSpaces(line)
	s.indent = len(line) - len(s.line)
}

func (s *scanner) advance() {
	s.readLine()
	s.skipComments()
}

func (s *scanner) skipComments() {
	for s.indent >= 0 && (len(s.line) == 0 || s.line[0] == '#') {
		s.readLine()
	}
}

func (s *scanner) atElement() bool { return bytes.HasPrefix(s.line, []byte("- ")) }

func (s *scanner) mapping() bool {
	column := s.indent
	for s.indent == column {
		if column > maxScannedColumn || !s.entry(column, false) {
			return false
		}
	}
	return s.indent < column
}

// entry scans a key and its value, which may have to be a list of resources.
func (s *scanner) entry(column int, resources bool) bool {
	value, ok := cutKey(s.line)
	switch {
	case !ok:
		return false
	case !endsLine(value):
		value = skipSpaces(value)
		return (!resources || string(value) == "[]") && s.inline(value, column)
	}
	switch s.advance(); {
	case s.indent >= column && s.atElement():
		return s.sequence(resources)
	case s.indent > column:
		return !resources && s.mapping()
	}
	return true
}

func (s *scanner) sequence(ofMappings bool) bool {
	column := s.indent
	for s.indent == column && s.atElement() {
		element := skipSpaces(s.line[1:])
		switch _, isKey := cutKey(element); {
		case isKey:
			s.line, s.indent = element, column+len(s.line)-len(element)
		case endsLine(s.line[1:]):
			s.advance()
		case !ofMappings && s.inline(element, column):
			continue
		default:
			return false
		}
		if s.indent <= column || !s.mapping() {
			return false
		}
	}
	return s.indent <= column
}

// inline scans a value that starts on the line of its key or dash, which is in column.
func (s *scanner) inline(value []byte, column int) bool {
	if len(value) == 0 {
		return false
	}
	var (
		rest []byte
		ok   bool
	)
	switch value[0] {
	case '|', '>':
		header := string(value[1:])
		return (header == "" || header == "-" || header == "+") && s.block(column)
	case '"', '\'':
		rest, ok = cutQuoted(value)
	case '[', '{':
		if len(value) <= maxScannedFlow {
			rest, ok = cutFlow(value)
		}
	default:
		rest, ok = cutPlain(value)
	}
	s.advance()
	return ok && endsLine(rest) && s.indent <= column
}

// block scans the lines of a block scalar, the first of which must set their indentation.
func (s *scanner) block(column int) bool {
	if s.readLine(); s.indent <= column || len(s.line) == 0 || s.line[0] == '\t' {
		return false
	}
	for margin := s.indent; s.indent >= margin || s.indent >= 0 && len(s.line) == 0; {
		s.readLine()
	}
	s.skipComments()
	return s.indent <= column
}

func skipSpaces(text []byte) []byte {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	return text
}

// endsLine reports whether text is only spaces, and perhaps a comment after one.
func endsLine(text []byte) bool {
	rest := skipSpaces(text)
	return len(rest) == 0 || rest[0] == '#' && len(rest) < len(text)
}

// Each cut function returns what follows the thing that text starts with.

func cutKey(text []byte) (rest []byte, ok bool) {
	if rest, ok = cutQuoted(text); !ok {
		rest, ok = cutPlain(text)
	}
	if !ok || len(text)-len(rest) > maxScannedKey || !atColon(rest) {
		return nil, false
	}
	return rest[1:], true
}

func atColon(text []byte) bool {
	return len(text) > 0 && text[0] == ':' && (len(text) == 1 || text[1] == ' ')
}

func cutPlain(text []byte) (rest []byte, ok bool) {
	if len(text) == 0 || strings.IndexByte("?:,[]{}#&*!|>'\"%@`", text[0]) >= 0 || text[0] == '-' && (len(text) == 1 || text[1] == ' ') {
		return nil, false
	}
	for i, c := range text {
		switch {
		case c == '\t':
			return nil, false
		case c == ':' && atColon(text[i:]):
			return text[i:], true
		case c == '#' && text[i-1] == ' ':
			return text[i-1:], true
		}
	}
	return nil, true
}

func cutQuoted(text []byte) (rest []byte, ok bool) {
	if len(text) == 0 || text[0] != '"' && text[0] != '\'' {
		return nil, false
	}
	for i, quote := 1, text[0]; i < len(text); i++ {
		switch c, last := text[i], i == len(text)-1; {
		case c == '\\' && quote == '"':
			if i++; last || strings.IndexByte(`"\nrt`, text[i]) < 0 {
				return nil, false
			}
		case c == '\'' && quote == c && !last && text[i+1] == c:
			i++
		case c == quote:
			return text[i+1:], true
		}
	}
	return nil, false
}

// cutFlow knows flow collections of words and quoted strings, spaced as encoders do.
func cutFlow(text []byte) (rest []byte, ok bool) {
	if len(text) == 0 || text[0] != '[' && text[0] != '{' {
		return cutWord(text)
	}
	isMapping, end := text[0] == '{', []byte{text[0] + 2} // a closing bracket is two past its opening one
	if rest, ok = bytes.CutPrefix(text[1:], end); ok {
		return rest, true
	}
	for more := true; more; rest, more = bytes.CutPrefix(rest, []byte(", ")) {
		if isMapping {
			if rest, ok = cutWord(rest); !ok || !bytes.HasPrefix(rest, []byte(": ")) {
				return nil, false
			}
			rest = rest[2:]
		}
		if rest, ok = cutFlow(rest); !ok {
			return nil, false
		}
	}
	return bytes.CutPrefix(rest, end)
}

func cutWord(text []byte) (rest []byte, ok bool) {
	rest = bytes.TrimLeftFunc(text, func(r rune) bool {
		return unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("-./=_", r)
	})
	if word := text[:len(text)-len(rest)]; len(word) > 0 {
		return rest, string(word) != "-"
	}
	return cutQuoted(text)
}
