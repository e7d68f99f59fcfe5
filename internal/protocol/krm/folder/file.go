package folder

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A file is a list of documents whose markers and bodies add up to its text.
type file struct {
	raw  []byte // as on disk
	crlf bool
	docs []*document
}

// resources returns the documents of f, which may be nil, that are resources.
func (f *file) resources() []*document {
	if f == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(f.docs), func(d *document) bool { return d.value == nil })
}

// A document is a stretch of a file between markers, with LF line endings.
type document struct {
	marker string // the "---" or "..." before it, if any
	body   string
	tree   *yaml.Node // the root of the parsed body, without comments, or nil if it is empty

	// These are set only if the document is a resource.
	value *yaml.Node // expanded, and without the annotations that place it
	path  string
	index int // among the documents of its file that are not empty

	scanned *layout // see the layout method
}

// layout returns the layout of a resource. Most resources never need one, so it is made on demand.
func (d *document) layout() *layout {
	switch {
	case d.scanned != nil:
	case d.isJSON():
		d.scanned = new(layout)
	default:
		d.scanned = scanLayout(d.body, d.tree)
		linkExpanded(d.scanned.entries, d.value)
	}
	return d.scanned
}

func (d *document) isJSON() bool {
	return json.Valid([]byte(d.body))
}

var (
	// markerPattern matches "---" or "...". It needs no parser, as YAML forbids both at the start of a line inside any value.
	markerPattern = regexp.MustCompile(`(?m)^(?:---|\.\.\.)(?:(?:[ \t]+#.*|[ \t]*)(?:\n|\z)|[ \t])`)
	// contentPattern matches a line with more than a comment or a directive.
	contentPattern = regexp.MustCompile(`(?m)^(?:[^\s#%]|[ \t]+[^\s#])`)
)

func parseFile(name string, raw, text []byte, expander *krm.Expander) (*file, error) {
	f := &file{raw: raw}
	if i := bytes.IndexByte(text, '\n'); i > 0 {
		f.crlf = text[i-1] == '\r'
	}
	if isJSONFile(name) {
		// Editors' settings, and other JSON with comments, are not resources, and need not be valid JSON.
		if !bytes.Contains(text, []byte("apiVersion")) {
			return f, nil
		}
		if err := checkJSON(text); err != nil {
			return nil, err
		}
	}
	f.docs = splitDocuments(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))

	index, linesAbove := 0, 0
	for _, d := range f.docs {
		linesAbove += strings.Count(d.marker, "\n")
		if err := d.parse(expander); err != nil {
			if syntax, ok := errors.AsType[*krm.SyntaxError](err); ok {
				syntax.Line = linesAbove + max(syntax.Line, 1)
			}
			return nil, err
		}
		linesAbove += strings.Count(d.body, "\n")
		if d.tree != nil {
			d.path, d.index = name, index
			index++
		}
	}
	return f, nil
}

// splitDocuments cuts text at its markers. The first document has no marker, and may be empty.
func splitDocuments(text string) []*document {
	docs := []*document{{}}
	start := 0
	for _, m := range markerPattern.FindAllStringIndex(text, -1) {
		docs[len(docs)-1].body = text[start:m[0]]
		docs = append(docs, &document{marker: text[m[0]:m[1]]})
		start = m[1]
	}
	docs[len(docs)-1].body = text[start:]
	return docs
}

// parse sets the tree of d, and its value if it is a resource.
func (d *document) parse(expander *krm.Expander) error {
	if !contentPattern.MatchString(d.body) {
		return nil
	}
	trees, err := krm.Parse([]byte(d.body))
	if err != nil || len(trees) == 0 {
		return err
	}
	if len(trees) > 1 {
		return &krm.SyntaxError{Cause: "documents are separated by unusual line breaks", Fix: "save it with LF or CRLF line endings"}
	}
	root := trees[0].Content[0]
	dropComments(root)
	d.tree = root

	// A document with a metadata.name and only one of apiVersion and kind is a resource with a typo, and not another
	// tool's file. It is reported below, because skipping it would hide the typo.
	hasVersion, hasKind := krm.Value(root, "apiVersion") != "", krm.Value(root, "kind") != ""
	named := krm.Value(root, "metadata", "name") != ""
	if !hasVersion && !hasKind || hasVersion != hasKind && !named {
		return nil
	}
	value, err := expander.Expand(root)
	if err != nil {
		return err
	}
	if fault := checkResource(value); fault != "" {
		return &krm.SyntaxError{Line: root.Line, Cause: "the resource " + fault, Fix: "correct it"}
	}
	stripAnnotations(value, root)
	d.value = value
	return nil
}

// checkResource says what keeps n from being a resource, or "" if nothing does.
func checkResource(n *yaml.Node) string {
	malformed := func(n *yaml.Node) bool { return !krm.IsNull(n) && !krm.IsMapping(n) }
	switch {
	case krm.Value(n, "apiVersion") == "":
		return "has no apiVersion"
	case krm.Value(n, "kind") == "":
		return "has no kind"
	case malformed(krm.Get(n, "metadata")):
		return "has metadata that is not a mapping"
	case malformed(krm.Get(n, "metadata", "annotations")):
		return "has annotations that are not a mapping"
	}
	return ""
}

func checkJSON(text []byte) error {
	err := json.Unmarshal(text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		if fenced := krm.FenceError(text); fenced != nil {
			return fenced
		}
		return &krm.SyntaxError{
			Line:  1 + bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n")),
			Cause: "invalid JSON: " + syntax.Error(),
			Fix:   "check the commas, quotes and brackets",
		}
	}
	return err
}

// encodings has the encodings that krm.Text reads, by byte-order mark, so that a file is written back in the one that it had.
var encodings = map[string]encoding.Encoding{
	"\xef\xbb\xbf": unicode.UTF8BOM,
	"\xff\xfe":     unicode.UTF16(unicode.LittleEndian, unicode.UseBOM),
	"\xfe\xff":     unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
}

// encode returns text with the line endings and the encoding that f had.
func (f *file) encode(text string) ([]byte, error) {
	if f.crlf {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	for mark, enc := range encodings {
		if bytes.HasPrefix(f.raw, []byte(mark)) {
			return enc.NewEncoder().Bytes([]byte(text))
		}
	}
	return []byte(text), nil
}
