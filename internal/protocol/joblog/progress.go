package joblog

import (
	"bytes"
	"strconv"
	"strings"
	"unicode"
)

const (
	progressMark = "::progress"
	// MaxMessage bounds, in bytes, the message of a progress.
	MaxMessage = 200
	// maxNumber bounds the characters of a number.
	maxNumber = 24
	// maxLine is how much of each line is looked at. The longest numbers and message fit in it.
	maxLine = 512
)

// Progress is what a line such as "::progress 40/100 resizing" says.
type Progress struct {
	// Total is 0 if the line has none.
	Done, Total float64
	// Message is valid UTF-8 with no control characters.
	Message string
}

// ParseProgress reads "::progress DONE[/TOTAL] [MESSAGE]" or "::progress PERCENT% [MESSAGE]". Any other line is not ok.
func ParseProgress(line string) (p Progress, ok bool) {
	words := strings.FieldsFunc(line, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) || r == '\ufeff' })
	if len(words) < 2 || words[0] != progressMark {
		return Progress{}, false
	}
	// The number may have spaces within it, as in "40 / 100" and "40 %".
	for len(words) > 2 && (words[2] == "%" || words[2][0] == '/' && strings.Trim(words[2], "/0123456789.") == "" || strings.HasSuffix(words[1], "/")) {
		words = append([]string{words[0], words[1] + words[2]}, words[3:]...)
	}
	done, total, hasTotal := strings.Cut(words[1], "/")
	if percent, isPercent := strings.CutSuffix(words[1], "%"); isPercent {
		done, total = percent, "100"
	} else if !hasTotal {
		total = "0"
	}
	if p.Done, ok = parseNumber(done); ok {
		p.Total, ok = parseNumber(total)
	}
	if !ok {
		return Progress{}, false
	}
	p.Message = strings.ToValidUTF8(strings.Join(words[2:], " "), "\uFFFD")
	if len(p.Message) > MaxMessage {
		p.Message = strings.ToValidUTF8(p.Message[:MaxMessage], "") // the cut may split a character
	}
	return p, true
}

// parseNumber takes what languages print for a number that is not negative, and refuses NaN and infinities.
func parseNumber(text string) (float64, bool) {
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil && len(text) <= maxNumber && strings.Trim(text, "0123456789.eE+-") == "" && text[0] != '-'
}

// progressScanner finds the last line that reports progress in a stream, wherever its writes end.
type progressScanner struct {
	line []byte // the start of the line that has not ended
	last string
}

func (s *progressScanner) scan(p []byte) {
	for len(p) > 0 {
		end := bytes.IndexAny(p, "\r\n")
		if end < 0 {
			s.extendLine(p)
			return
		}
		s.extendLine(p[:end])
		s.endLine()
		p = p[end+1:]
	}
}

func (s *progressScanner) extendLine(p []byte) {
	s.line = append(s.line, p[:min(len(p), maxLine-len(s.line))]...)
}

func (s *progressScanner) endLine() {
	if bytes.Contains(s.line, []byte(progressMark)) {
		if _, ok := ParseProgress(string(s.line)); ok {
			s.last = string(s.line)
		}
	}
	s.line = s.line[:0]
}

// LastProgress returns the last line that reports progress in a log that may be cut, or "".
func LastProgress(log []byte) string {
	if !bytes.Contains(log, []byte(progressMark)) {
		return ""
	}
	var s progressScanner
	for i, part := range Parts(log) {
		if i > 0 {
			s.line = []byte("cut") // neither of the lines that the cut has broken counts
		}
		s.scan(part.Data)
	}
	s.endLine()
	return s.last
}
