package krm

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// This file has the scanner's smallest parts: scalars, anchors, tags and aliases. Collections are in scan.go.

// plain scans a scalar without quotes, which goes on over all lines that are indented further than indent.
func (s *scanner) plain(indent int) span {
	value, inFlow := s.begin(plainScalar, indent), s.flowDepth > 0
	for {
		word := s.pos
		for s.skipOrdinary(&inPlain); !s.spaceAt(0) && !s.atIndicator(':'); s.skipOrdinary(&inPlain) {
			if inFlow && strings.IndexByte(",?[]{}", s.at(0)) >= 0 {
				break
			}
			s.pos++
		}
		if s.pos == word {
			return value
		}
		value.end, s.canBeginKey = s.pos, false
		for c := s.skipIndentation(); c == '\t' || (c < ' ' || c >= 0xC2) && s.breakAt(0) > 0; c = s.skipIndentation() {
			if c == '\t' && s.canBeginKey && s.column() <= indent {
				s.fail()
			} else if !s.skipBreak() {
				s.pos++
			}
		}
		if !inFlow && s.column() <= indent || s.at(0) == '#' || s.atEnd() {
			return value
		}
	}
}

func (s *scanner) quoted(indent int) span {
	value, quote := s.begin(quotedScalar, indent), s.at(0)
	for s.pos++; ; {
		if !s.isJSON && s.atEnd() {
			s.fail()
			return value
		}
		switch s.skipOrdinary(&inQuotes); {
		case s.at(0) == '\'' && quote == '\'' && s.at(1) == '\'':
			s.pos += 2
		case s.at(0) == quote:
			s.pos++
			value.end = s.pos
			return value
		case s.at(0) == '\\' && quote == '"':
			s.escape()
		case s.at(0) == 0:
			s.fail()
			return value
		case !s.skipBreak():
			s.pos++
		}
	}
}

func (s *scanner) escape() {
	s.pos++
	switch i := strings.IndexByte("xuU", s.at(0)); {
	case s.isJSON || strings.IndexByte("0abt\tnvfre \"'\\N_LP", s.at(0)) >= 0:
		s.pos++
	case i >= 0:
		end := min(s.pos+1+2<<i, len(s.text)) // 2, 4 or 8 digits
		code, err := strconv.ParseUint(string(s.text[s.pos+1:end]), 16, 31)
		if s.pos = end; err != nil || !utf8.ValidRune(rune(code)) {
			s.fail()
		}
	case !s.skipBreak():
		s.fail()
	}
}

// blockScalar scans a literal or folded scalar. Its header gives the margin of its lines, or else the first line does.
func (s *scanner) blockScalar(indent int) span {
	value, margin, chomps := s.begin(blockScalar, indent), 0, false
	for s.pos++; ; s.pos++ {
		if c := s.at(0); c >= '1' && c <= '9' && margin == 0 {
			margin = max(indent, 0) + int(c-'0')
		} else if (c == '+' || c == '-') && !chomps {
			chomps = true
		} else {
			break
		}
	}
	if s.skipBlanks(); s.at(0) == '#' {
		s.skipLine()
	}
	if !s.atLineEnd() {
		s.fail()
	}
	for widest := max(indent+1, 1); s.skipBreak(); s.skipLine() {
		for s.at(0) == ' ' && (margin == 0 || s.column() < margin) {
			s.pos++
		}
		if s.at(0) == '\t' && (margin == 0 || s.column() < margin) {
			s.fail()
		}
		if widest = max(widest, s.column()); s.breakAt(0) > 0 {
			continue
		}
		if margin == 0 {
			margin = widest
		}
		if s.column() < margin {
			value.end = s.lineStart
			return value
		}
	}
	value.end = s.pos
	return value
}

// properties are the anchor and the tag that may come before a value.
type properties struct {
	anchor *anchor
	tag    []byte
}

func (p properties) any() bool { return p.anchor != nil || p.tag != nil }

func (p properties) apply(value span) span {
	if len(p.tag) > 1 {
		value.isTaggedNull = string(p.tag) == "!!null"
		value.isTagged = !value.isTaggedNull
	}
	if p.anchor != nil {
		p.anchor.span = value
	}
	return value
}

// join combines the properties of one value. A second anchor or a second tag is a syntax error.
func (s *scanner) join(a, b properties) properties {
	if a.anchor != nil && b.anchor != nil || a.tag != nil && b.tag != nil {
		s.fail()
	}
	if b.anchor != nil {
		a.anchor = b.anchor
	}
	if b.tag != nil {
		a.tag = b.tag
	}
	return a
}

// properties scans the anchor and the tag that begin here. Outside a flow collection it stays on the line.
func (s *scanner) properties() (p properties) {
	for {
		switch s.at(0) {
		case '&':
			from, defined := s.pos, &s.discardedAnchor
			if name := s.name(); !s.isRescan && s.anchorCount < maxAnchors {
				defined = &anchor{from: from}
				if s.anchors == nil {
					s.anchors = map[string][]*anchor{}
				}
				s.anchors[string(name)], s.anchorCount = append(s.anchors[string(name)], defined), s.anchorCount+1
			}
			p = s.join(p, properties{anchor: defined})
		case '!':
			p = s.join(p, properties{tag: s.tag()})
		default:
			return p
		}
		s.canBeginKey = false
		if s.skipBlanks(); s.flowDepth > 0 {
			s.skipSpace()
		}
	}
}

// skipWord moves over letters, digits, hyphens, underscores and the bytes in extra, and reports whether it moved.
func (s *scanner) skipWord(extra string) bool {
	start := s.pos
	for c := s.at(0); isLetter(c) || c >= '0' && c <= '9' || c == '-' || c == '_' || strings.IndexByte(extra, c) >= 0; c = s.at(0) {
		s.pos++
	}
	return s.pos > start
}

// name scans the name of an anchor or an alias, from the sign before it.
func (s *scanner) name() []byte {
	s.pos++
	start := s.pos
	if !s.skipWord("") || !s.spaceAt(0) && strings.IndexByte(":,]}", s.at(0)) < 0 {
		s.fail()
		return nil
	}
	return s.text[start:s.pos]
}

func (s *scanner) tag() []byte {
	const inURI = ";/?:@&=+$,.~*'()[]"
	start, valid := s.pos, true
	switch s.pos++; s.at(0) {
	case '!':
		s.pos++
		valid = s.skipWord(inURI)
	case '<':
		s.pos++
		if valid = s.skipWord(inURI+"!") && s.at(0) == '>'; valid {
			s.pos++
		}
	default:
		s.skipWord(inURI)
	}
	if !valid || !s.spaceAt(0) {
		s.fail()
	}
	return s.text[start:s.pos]
}

// alias scans an alias, and returns the span of the nearest anchor of that name before it.
func (s *scanner) alias() span {
	defined := s.anchors[string(s.name())]
	later, _ := slices.BinarySearchFunc(defined, s.pos, func(a *anchor, pos int) int { return a.from - pos })
	if later > 0 {
		value := defined[later-1].span
		value.nodes = 1 // what aliases add has a limit of its own
		return value
	}
	if s.anchorCount < maxAnchors {
		s.fail()
	}
	return span{form: unknownAlias, nodes: 1}
}
