package krm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

const (
	// maxSections is how many top-level collections an outline remembers, so that a later scan can jump over them.
	maxSections = 16
	// maxScalar is how much of a scalar's text is decoded. That is far more than is ever shown of a result.
	maxScalar = 32 << 10
	// maxConfigNodes is the most keys and values that [ParseConfig] parses out of a large list.
	maxConfigNodes = 50_000
	// maxMergeDepth stops a mapping that merges itself.
	maxMergeDepth = 16
	// maxFullParse is the size of the largest text that is given to the real parser, such as for its better error message.
	maxFullParse = 128 << 10
)

// An outline is a ResourceList that has been checked and not parsed. Its values are read from the text on demand, so
// it takes little memory whatever the text is.
type outline struct {
	text   []byte
	isJSON bool

	items, config, results span
	nodes                  int // the keys and values of the whole list

	anchors         map[string][]*anchor // by name, in the order of the text
	anchorCount     int
	discardedAnchor anchor // a placeholder that receives the value of each anchor that is not remembered
	sections        []section
	// rescanBudget is how many more bytes may be scanned again. Without it, aliases could cause endless rescanning.
	rescanBudget int
}

// fullParseMu lets outlineOf fully parse only one text at a time, which bounds its memory when many calls end at once.
var fullParseMu sync.Mutex

// outlineOf checks that data is exactly one ResourceList. Its errors are those of [ParseList].
func outlineOf(data []byte) (*outline, error) {
	o, err := scanList(data)
	if _, isSyntax := errors.AsType[*SyntaxError](err); !isSyntax || len(data) > maxFullParse {
		return o, err
	}
	fullParseMu.Lock()
	defer fullParseMu.Unlock()
	root, err := parseList(data)
	if err != nil {
		return nil, err
	}
	// The text is valid YAML in a form that the scanner does not support. Encoding it again removes that form.
	if data, err = yaml.Marshal(root); err != nil {
		return nil, err
	}
	return scanList(data)
}

// scanList is outlineOf without the fallback to the real parser.
func scanList(data []byte) (o *outline, err error) {
	if data, err = Text(data); err != nil {
		return nil, err
	}
	o = &outline{text: data, isJSON: json.Valid(data), rescanBudget: 16*len(data) + 64<<20}
	s := scanner{outline: o, errorAt: -1}
	if i := forbiddenCharacter(data); i >= 0 && !o.isJSON {
		return nil, syntaxError(o.lineOf(i), "invalid YAML: it has control characters or is not UTF-8", "remove them and save it as UTF-8")
	}
	switch count, root := s.documents(); {
	case s.errorAt >= 0:
		return nil, syntaxError(o.lineOf(s.errorAt), "invalid YAML", "check the indentation and quoting")
	case count == 0:
		return nil, errors.New("it is empty")
	case count > 1:
		return nil, fmt.Errorf("it has %d YAML documents, not one", count)
	default:
		return o, o.check(root)
	}
}

// forbiddenCharacter returns the offset of the first character that YAML does not allow, or -1.
func forbiddenCharacter(text []byte) int {
	for i := 0; i < len(text); i++ {
		if c := text[i]; ' ' <= c && c <= '~' || c == '\n' || c == '\t' || c == '\r' {
			continue
		}
		r, size := utf8.DecodeRune(text[i:])
		if size == 1 || r < 0xA0 && r != 0x85 || r == 0xFFFE || r == 0xFFFF {
			return i
		}
		i += size - 1
	}
	return -1
}

func (o *outline) lineOf(offset int) int { return 1 + bytes.Count(o.text[:offset], []byte("\n")) }

// check is [checkList] for an outline. It also notes where the parts of the list are.
func (o *outline) check(root span) error {
	if !root.isMapping() {
		return fmt.Errorf("it is %s", o.describe(root))
	}
	parts := o.fields(root, "kind", "apiVersion", "items", "functionConfig", "results")
	o.items, o.config, o.results, o.nodes = parts[2], parts[3], parts[4], root.nodes
	if err := checkType(o.value(parts[0]), o.value(parts[1])); err != nil {
		return err
	}
	kinds := 0
	for key := range o.entries(root) {
		if string(o.scalar(key)) == "kind" {
			kinds++
		}
	}
	switch {
	case kinds > 1:
		return errTwoKinds
	case o.isNull(o.items):
		return nil
	case !o.items.isSequence():
		return fmt.Errorf("line %d: items is %s, not a list", o.lineOf(o.items.start), o.describe(o.items))
	case o.items.onlyMappings:
		return nil
	}
	i := 0
	for _, item := range o.entries(o.items) {
		if !item.isMapping() {
			return fmt.Errorf("line %d: items[%d] is %s, not a resource", o.lineOf(item.start), i, o.describe(item))
		}
		i++
	}
	return nil
}

func (o *outline) describe(s span) string {
	switch {
	case s.isMapping():
		return describe(Mapping())
	case s.isSequence():
		return describe(Sequence())
	case o.isNull(s):
		return describe(nil)
	}
	return describe(String(o.value(s)))
}

// entries scans a collection again, for its keys and values.
func (o *outline) entries(c span) func(yield func(key, value span) bool) {
	return func(yield func(key, value span) bool) {
		if o.rescanBudget -= 1 + c.end - c.start; o.rescanBudget < 0 {
			return
		}
		s := scanner{outline: o, pos: c.start, lineStart: c.lineStart, canBeginKey: true, isRescan: true, errorAt: -1}
		switch {
		case c.form == flowPair:
			s.flowDepth = 1
			key, value, _ := s.flowEntry(c.indent)
			yield(key, value)
		case c.form != unknownAlias && (c.isMapping() || c.isSequence()):
			s.collection(c.form, c.indent, yield)
		}
	}
}

// fields returns the values of up to five keys in a mapping, with those that merge keys bring in.
func (o *outline) fields(m span, names ...string) (values [5]span) {
	o.findFields(m, names, values[:], 0)
	return values
}

func (o *outline) findFields(m span, names []string, values []span, depth int) {
	if !m.isMapping() || depth > maxMergeDepth {
		return
	}
	var merged span
	for key, value := range o.entries(m) {
		name := o.scalar(key)
		if i := slices.IndexFunc(names, func(n string) bool { return n == string(name) }); i >= 0 && values[i].nodes == 0 {
			values[i] = value
		} else if key.form == plainScalar && string(name) == "<<" {
			merged = value
		}
	}
	if !merged.isSequence() {
		o.findFields(merged, names, values, depth+1)
		return
	}
	for _, source := range o.entries(merged) {
		o.findFields(source, names, values, depth+1)
	}
}

func (o *outline) isNull(s span) bool {
	if s.isTagged || s.isTaggedNull {
		return s.isTaggedNull && s.form <= blockScalar
	}
	switch string(o.text[s.start:s.end]) {
	case "null", "Null", "NULL", "~":
		return true
	}
	return s.form == absent
}

// value is [Value] for a span.
func (o *outline) value(s span) string {
	if o.isNull(s) {
		return ""
	}
	return string(o.scalar(s))
}

// scalar returns the decoded value of a scalar, cut to about maxScalar bytes. It returns nil for any other span.
func (o *outline) scalar(s span) []byte {
	if !s.isScalar() {
		return nil
	}
	text := o.text[s.start:min(s.end, s.start+maxScalar)]
	isCut := s.end-s.start > maxScalar
	if !isCut && s.form != blockScalar && !slices.ContainsFunc(text, func(c byte) bool { return !inLine[c] || c == '\\' }) {
		if s.form == plainScalar {
			return text
		}
		if inner := text[1 : len(text)-1]; text[0] == '"' || bytes.IndexByte(inner, '\'') < 0 {
			return inner
		}
	}
	return o.parseScalar(s, text, isCut)
}

// parseScalar has the real parser decode a scalar that has escapes or several lines. text is the scalar as it is
// written, or only its start if isCut.
func (o *outline) parseScalar(s span, text []byte, isCut bool) []byte {
	before, after, padding := " ", "", 0
	switch {
	case s.form == blockScalar && s.indent >= 0: // its margin depends on the column of the collection around it
		before = strings.Repeat(" ", min(s.indent, maxScalar)) + "- "
	case s.form == quotedScalar && isCut:
		after = string(text[:1])
	case s.form == plainScalar:
		after, padding = "_", 1 // a colon at the very end would make it a key
	}
	const longestEscape = len(`\U0010FFFF`) // the cut may fall inside an escape, so shorten the text until it parses
	for range longestEscape {
		if o.rescanBudget -= 4<<10 + 8*len(text); o.rescanBudget < 0 {
			break
		}
		piece := slices.Concat([]byte(before), text, []byte(after))
		var decoded string
		if o.isJSON && json.Unmarshal(piece, &decoded) == nil {
			return []byte(decoded)
		}
		if docs, err := parseYAML(bytes.ReplaceAll(piece, []byte("\r\n"), []byte("\n"))); err == nil && len(docs) == 1 {
			n := docs[0].Content[0]
			if n.Kind == yaml.SequenceNode {
				n = n.Content[0]
			}
			return []byte(n.Value[:max(0, len(n.Value)-padding)])
		}
		if !isCut {
			break
		}
		text = text[:len(text)-1]
	}
	return nil
}

// refOf is [RefOf] for a span. It also reads a result's reference, in which the name may be outside metadata.
func (o *outline) refOf(resource span) Ref {
	own := o.fields(resource, "apiVersion", "kind", "namespace", "name", "metadata")
	metadata := o.fields(own[4], "namespace", "name")
	return Ref{
		APIVersion: o.value(own[0]), Kind: o.value(own[1]),
		Namespace: cmp.Or(o.value(own[2]), o.value(metadata[0])), Name: cmp.Or(o.value(own[3]), o.value(metadata[1])),
	}
}

// A Size is how many keys and values a ResourceList has.
type Size struct {
	// Nodes counts them all, and Largest those of the largest resource.
	Nodes, Largest int
	// IsExact is false if the list has anchors, whose aliases add to it, or if the text is not a valid list.
	IsExact bool
}

// Measure returns the size of a ResourceList without parsing it. It fails only if the list has more than inAll keys and
// values, or one resource has more than inResource. Other mistakes are left for [ParseList] to report.
func Measure(data []byte, inAll, inResource int) (Size, error) {
	o, err := scanList(data)
	if err != nil {
		return Size{}, nil //nolint:nilerr // the parser has a better message
	}
	size := Size{Nodes: o.nodes, Largest: max(o.items.largest, o.config.nodes), IsExact: o.anchorCount == 0}
	if size.Largest > inResource {
		largest := o.config
		for _, item := range o.entries(o.items) {
			if item.nodes == size.Largest {
				largest = item
				break
			}
		}
		return size, fmt.Errorf("line %d: %.200q has more than %d keys and values; split it", o.lineOf(largest.start), o.refOf(largest), inResource)
	}
	if size.Nodes > inAll {
		return size, fmt.Errorf("the input has %d keys and values, and the limit is %d; split the package", size.Nodes, inAll)
	}
	return size, nil
}

// ParseConfig returns the functionConfig of a ResourceList, and parses nothing else unless the list is small. It returns
// nil if there is none, or none that can be read in little memory.
func ParseConfig(data []byte) *yaml.Node {
	if len(data) <= maxFullParse {
		root, _ := parseList(data)
		return Get(root, "functionConfig")
	}
	o, err := scanList(data)
	if err != nil || !o.config.isMapping() || o.config.nodes > maxConfigNodes {
		return nil
	}
	var margin []byte
	if o.config.form == blockMapping {
		margin = bytes.Repeat([]byte(" "), o.config.start-o.config.lineStart)
	}
	docs, err := Parse(append(margin, o.text[o.config.start:o.config.end]...))
	if err != nil || len(docs) != 1 {
		return nil
	}
	return docs[0].Content[0]
}
