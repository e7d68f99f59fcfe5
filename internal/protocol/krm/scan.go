package krm

import (
	"bytes"
	"strings"
	"unicode/utf8"
)

// This file checks the syntax of YAML and JSON without building a tree, which would take up to a hundred times the
// memory of the text, and twenty times as long. The YAML parser has no such mode. Whatever the scan accepts, the parser
// accepts too, with the same structure. It refuses a few valid forms that no resource has, such as a list as a key.

const (
	// These are the parser's limits.
	maxScannedDepth = 10_000
	maxKeyLength    = 1024
	// maxAnchors is how many anchors a scan remembers. Past that, it assumes that an unknown alias is valid.
	maxAnchors = 50_000
)

// A form is how a value is written.
type form uint8

const (
	absent form = iota
	plainScalar
	quotedScalar
	blockScalar
	blockSequence
	flowSequence
	blockMapping
	flowMapping
	flowPair     // a mapping of one entry, without braces, in a flow sequence
	unknownAlias // an alias of an anchor past maxAnchors
)

// A span is where a value is in the text, and what the scan of it found. An alias has the span of its anchor.
type span struct {
	form
	// isTaggedNull means that the value has the tag !!null, and isTagged that it has any other tag.
	isTagged, isTaggedNull bool
	// onlyMappings means that every element of a sequence is a mapping.
	onlyMappings bool
	start, end   int
	// lineStart is where the line of start begins, and indent is the column of the enclosing block collection.
	lineStart, indent int
	// nodes counts the keys and values in it, itself included, and largest those in its largest element.
	nodes, largest int
}

func (f form) isScalar() bool   { return f >= plainScalar && f <= blockScalar }
func (f form) isSequence() bool { return f == blockSequence || f == flowSequence }
func (f form) isMapping() bool  { return f >= blockMapping }

// An anchor is the value that a name stands for, from an offset in the text onwards.
type anchor struct {
	from int
	span
}

// A section is a collection in the top level, which a second scan can jump over.
type section struct {
	span
	lastLineStart int
}

// A scanner moves through a text. After a syntax error its position is the end of the text, which ends every loop.
type scanner struct {
	*outline
	pos, lineStart int
	// canBeginKey is true where a block collection may begin: first on a line, or after a dash.
	canBeginKey      bool
	depth, flowDepth int
	// isRescan means that the text is known to be valid, and that the outline is complete.
	isRescan bool
	errorAt  int // the offset of the first syntax error, or -1
}

// A entryFunc is given the entries of a collection. Those of a sequence have no key. It returns false to stop the scan.
type entryFunc func(key, value span) bool

func (s *scanner) fail() {
	if s.errorAt < 0 {
		s.errorAt = s.pos
	}
	s.pos = len(s.text)
}

// at returns the byte at an offset from the position, or 0 past the end.
func (s *scanner) at(offset int) byte {
	if text, i := s.text, uint(s.pos+offset); i < uint(len(text)) {
		return text[i]
	}
	return 0
}

func (s *scanner) column() int { return s.pos - s.lineStart }

// breakAt returns the length of the line break at an offset, or 0. YAML 1.1 has three beyond ASCII.
func (s *scanner) breakAt(offset int) int {
	switch c := s.at(offset); {
	case c == '\n' || c == '\r':
		return 1
	case c < 0xC2:
	case c == 0xC2 && s.at(offset+1) == 0x85:
		return 2
	case c == 0xE2 && s.at(offset+1) == 0x80 && s.at(offset+2)&^1 == 0xA8:
		return 3
	}
	return 0
}

// spaceAt reports whether a space, a tab, a line break or the end is at an offset.
func (s *scanner) spaceAt(offset int) bool {
	c := s.at(offset)
	return c <= ' ' || c >= 0xC2 && s.breakAt(offset) > 0
}

func (s *scanner) atIndicator(c byte) bool { return s.at(0) == c && s.spaceAt(1) }

// atEnd reports whether the document ends here.
func (s *scanner) atEnd() bool {
	c := s.at(0)
	return c == 0 || s.pos == s.lineStart && (c == '-' || c == '.') && s.at(1) == c && s.at(2) == c && s.spaceAt(3)
}

func (s *scanner) atLineEnd() bool { return s.at(0) == 0 || s.breakAt(0) > 0 }

func (s *scanner) skipBreak() bool {
	n := s.breakAt(0)
	if n > 0 {
		s.pos += n
		s.lineStart, s.canBeginKey = s.pos, true
	}
	return n > 0
}

func (s *scanner) skipBlanks() {
	for s.at(0) == ' ' || s.at(0) == '\t' {
		s.pos++
	}
}

func (s *scanner) skipLine() {
	for s.skipOrdinary(&inLine); !s.atLineEnd(); s.skipOrdinary(&inLine) {
		s.pos++
	}
}

// skipIndentation moves over spaces and newlines, which are most of the space in a text, and returns the next byte.
func (s *scanner) skipIndentation() byte {
	text := s.text
	for pos := s.pos; pos < len(text); pos++ {
		switch c := text[pos]; c {
		case ' ':
		case '\n':
			s.lineStart, s.canBeginKey = pos+1, true
		default:
			s.pos = pos
			return c
		}
	}
	s.pos = len(text)
	return 0
}

// skipSpace moves to the next token. A tab cannot indent a line of a block collection.
func (s *scanner) skipSpace() {
	for {
		switch c := s.skipIndentation(); {
		case c > '#' && c < 0xC2:
			return
		case c == '\t' && (s.flowDepth > 0 || !s.canBeginKey):
			s.pos++
		case c == '#':
			s.skipLine()
		case !s.skipBreak():
			return
		}
	}
}

// These tables mark the bytes that the scanner can skip without a closer look: in any line, in a plain scalar and in quotes.
var inLine, inPlain, inQuotes = ordinaryBut(""), ordinaryBut(" \t:,?[]{}"), ordinaryBut(`"'\`)

func ordinaryBut(special string) (ordinary [256]bool) {
	for c := range ordinary {
		ordinary[c] = strings.IndexByte(special+"\n\r\xC2\xE2", byte(c)) < 0
	}
	return ordinary
}

func (s *scanner) skipOrdinary(ordinary *[256]bool) {
	text, pos := s.text, s.pos
	for pos < len(text) && ordinary[text[pos]] {
		pos++
	}
	s.pos = pos
}

// documents scans the whole text, and returns the documents that are not empty: their number, and the last.
func (s *scanner) documents() (count int, last span) {
	const directive = "%YAML 1.1"
	s.canBeginKey = true
	if s.isJSON {
		s.flowDepth = 1 // JSON may have tabs anywhere, as a flow collection may
	}
	for first := true; ; first = false {
		s.skipSpace()
		if first && s.column() == 0 && bytes.HasPrefix(s.text[s.pos:], []byte(directive)) {
			s.pos += len(directive)
			if s.skipSpace(); !s.atEnd() || s.at(0) != '-' {
				s.fail()
			}
		}
		switch c := s.at(0); {
		case c == 0:
			return count, last
		case s.atEnd() && (c == '-' || !first):
			s.pos, s.canBeginKey = s.pos+len("---"), false
			if c == '.' {
				continue
			}
		case !first || s.atEnd():
			s.fail()
		}
		if root := s.block(-1, false); !s.isNull(root) {
			count, last = count+1, root
		}
	}
}

// begin returns the span of a value that starts at the position.
func (s *scanner) begin(f form, indent int) span {
	return span{form: f, start: s.pos, end: s.pos, lineStart: s.lineStart, indent: indent, nodes: 1, onlyMappings: true}
}

// block scans a value inside a block collection whose column is indent. As the value of a key, a sequence may be in
// that very column.
func (s *scanner) block(indent int, afterKey bool) span {
	var above properties // the anchor and tag on earlier lines, which belong to a mapping and not to its first key
	for {
		s.skipSpace()
		column := s.column()
		switch atDash := s.atIndicator('-'); {
		case atDash && s.canBeginKey && (column > indent || column == indent && afterKey):
			return above.apply(s.collection(blockSequence, indent, nil))
		case s.atEnd() || column < indent || column == indent && s.at(0) != '|' && s.at(0) != '>':
			return above.apply(s.begin(absent, indent))
		case s.canBeginKey && (s.simpleKeyEnd() > 0 || s.atIndicator('?')):
			return above.apply(s.collection(blockMapping, indent, nil))
		}

		start, canBeKey := s.begin(absent, indent), s.canBeginKey
		own := s.properties()
		if own.any() && (s.atLineEnd() || s.at(0) == '#') {
			above = s.join(above, own)
			continue
		}
		isAlias := s.at(0) == '*'
		value := s.content(own, indent)
		if canBeKey && s.atIndicator(':') && s.isKey(start, value) {
			s.pos, s.canBeginKey = start.start, true
			return above.apply(s.collection(blockMapping, indent, nil))
		}
		if isAlias && above.any() || value.form == absent && !isAlias {
			s.fail()
		}
		return s.join(above, own).apply(value)
	}
}

// isKey reports whether what begins at start may be the key of the colon at the position.
func (s *scanner) isKey(start, key span) bool {
	isAlias := s.text[start.start] == '*'
	return s.isJSON || (key.form <= quotedScalar || isAlias) && start.lineStart == s.lineStart &&
		(s.pos-start.start <= maxKeyLength || utf8.RuneCount(s.text[start.start:s.pos]) <= maxKeyLength)
}

// collection scans the collection that begins at the position. visit may be nil.
func (s *scanner) collection(f form, indent int, visit entryFunc) span {
	if s.isRescan && visit == nil {
		for _, known := range s.sections {
			if known.start == s.pos {
				s.pos, s.lineStart, s.canBeginKey = known.end, known.lastLineStart, true
				return known.span
			}
		}
	}
	c, column := s.begin(f, indent), s.column()
	if s.depth++; s.depth > maxScannedDepth {
		s.fail()
	}
	add := func(key, value span) {
		c.nodes, c.largest = c.nodes+key.nodes+value.nodes, max(c.largest, value.nodes)
		c.onlyMappings = c.onlyMappings && value.isMapping()
		if visit != nil && s.errorAt < 0 && !visit(key, value) {
			s.fail()
		}
	}
	switch f {
	case blockSequence:
		for more := true; more; more = s.continuesIn(column) && s.atIndicator('-') {
			s.pos, s.canBeginKey = min(s.pos+1, len(s.text)), true
			add(span{}, s.block(column, false))
		}
	case blockMapping:
		for more := true; more; more = s.continuesIn(column) {
			add(s.blockEntry(column))
		}
	default:
		s.flowEntries(f, indent, add)
	}
	c.end = s.pos
	if s.depth--; s.depth == 1 && !s.isRescan && len(s.sections) < maxSections {
		s.sections = append(s.sections, section{c, s.lineStart})
	}
	return c
}

// continuesIn moves to the next token, and reports whether that begins a line in column.
func (s *scanner) continuesIn(column int) bool {
	if s.skipSpace(); s.atEnd() {
		return false
	}
	if s.column() > column || !s.canBeginKey {
		s.fail()
		return false
	}
	return s.column() == column
}

// simpleKeyEnd returns the offset of the colon, if a simple key begins here: one word that starts with a letter.
// Otherwise it returns 0. Such keys take a short cut, which halves the time of a scan.
func (s *scanner) simpleKeyEnd() int {
	text, end := s.text, s.pos
	for end < len(text) && inPlain[text[end]] {
		end++
	}
	if end+1 < len(text) && isLetter(text[s.pos]) && text[end] == ':' && text[end+1] <= ' ' && end-s.pos <= maxKeyLength {
		return end
	}
	return 0
}

func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }

// blockEntry scans one key and its value in a block mapping.
func (s *scanner) blockEntry(column int) (key, value span) {
	if end := s.simpleKeyEnd(); end > 0 {
		key = s.begin(plainScalar, column)
		key.end, s.pos, s.canBeginKey = end, end+1, false
		if s.at(0) == ' ' && isLetter(s.at(1)) {
			s.pos++
			return key, s.plain(column)
		}
		return key, s.block(column, true)
	}
	if s.atIndicator('?') {
		s.pos++
		if key = s.block(column, true); s.continuesIn(column) && s.atIndicator(':') {
			s.pos++
			value = s.block(column, true)
		}
		return key, value
	}
	start, own := s.begin(absent, column), s.properties()
	key = own.apply(s.content(own, column))
	if s.pos == start.start || !s.atIndicator(':') || !s.isKey(start, key) {
		s.fail()
		return key, value
	}
	s.pos, s.canBeginKey = s.pos+1, false
	return key, s.block(column, true)
}

// flowEntries scans a collection between brackets, and calls add for each entry.
func (s *scanner) flowEntries(f form, indent int, add func(key, value span)) {
	closer := s.at(0) + 2 // in ASCII, ] and } are two past their partners
	s.pos, s.flowDepth = min(s.pos+1, len(s.text)), s.flowDepth+1
	for s.skipSpace(); s.at(0) != closer && s.errorAt < 0; s.skipSpace() {
		pair := s.begin(flowPair, indent)
		switch key, value, isPair := s.flowEntry(indent); {
		case f == flowMapping:
			add(key, value)
		case isPair:
			pair.end, pair.nodes = s.pos, 1+key.nodes+value.nodes
			add(span{}, pair)
		default:
			add(span{}, key)
		}
		if s.at(0) == ',' {
			s.pos++
		} else if s.at(0) != closer {
			s.fail()
		}
	}
	s.pos, s.flowDepth, s.canBeginKey = min(s.pos+1, len(s.text)), s.flowDepth-1, false
}

func (s *scanner) flowEntry(indent int) (key, value span, isPair bool) {
	if isPair = s.at(0) == '?'; isPair {
		s.pos++
		s.skipSpace()
	}
	start := s.begin(absent, indent)
	if key = s.flowValue(indent); s.pos == start.start {
		s.fail()
	}
	if s.at(0) != ':' {
		return key, value, isPair
	}
	if !isPair && !s.isKey(start, key) {
		s.fail()
		return key, value, isPair
	}
	s.pos++
	return key, s.flowValue(indent), true
}

func (s *scanner) flowValue(indent int) span {
	s.skipSpace()
	own := s.properties()
	value := own.apply(s.content(own, indent))
	s.skipSpace()
	return value
}

// content scans a scalar, an alias or a flow collection, and the blanks after it. If none begins here, it is absent.
func (s *scanner) content(own properties, indent int) (value span) {
	switch c, inFlow := s.at(0), s.flowDepth > 0; {
	case s.atEnd():
		return s.begin(absent, indent)
	case c == '"' || c == '\'':
		value = s.quoted(indent)
	case c == '[':
		value = s.collection(flowSequence, indent, nil)
	case c == '{':
		value = s.collection(flowMapping, indent, nil)
	case c == '*' && !own.any():
		value = s.alias()
	case (c == '|' || c == '>') && !inFlow:
		return s.blockScalar(indent)
	case strings.IndexByte("-?:,]}#&*!|>%@`", c) < 0 && !s.spaceAt(0),
		(c == '-' || !inFlow && (c == '?' || c == ':')) && !s.spaceAt(1):
		return s.plain(indent)
	default:
		return s.begin(absent, indent)
	}
	s.canBeginKey = false
	s.skipBlanks()
	return value
}
