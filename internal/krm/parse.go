package krm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/kustomize/kyaml/yaml"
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

// Text returns the content of a file as UTF-8 without a byte-order mark.
func Text(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// Parse returns the document nodes of a YAML stream or a JSON value, leaving
// out empty documents. Each has exactly one child. Aliases are not expanded.
func Parse(data []byte) ([]*yaml.Node, error) {
	// The YAML parser rejects some valid JSON, such as the surrogate pairs
	// that Python writes by default. Valid gives up on YAML within a few bytes.
	if json.Valid(data) {
		root, err := parseJSON(data)
		if err != nil || IsNull(root) {
			return nil, err
		}
		return []*yaml.Node{{Kind: yaml.DocumentNode, Content: []*yaml.Node{root}}}, nil
	}

	var docs []*yaml.Node
	for dec := yaml.NewDecoder(bytes.NewReader(data)); ; {
		doc := new(yaml.Node)
		switch err := dec.Decode(doc); {
		case errors.Is(err, io.EOF):
			return docs, nil
		case err != nil:
			return nil, explain(err)
		case len(doc.Content) == 1 && !IsNull(doc.Content[0]):
			docs = append(docs, doc)
		}
	}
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
	{"escape", "double the backslash, or use single quotes"},
	{"UTF-", "save it as UTF-8"},
	{"control characters", "remove them and save it as UTF-8"},
}

// explain turns the parser's error, which is only text, into a SyntaxError.
func explain(err error) *SyntaxError {
	m := parserMessage.FindStringSubmatch(err.Error())
	e := &SyntaxError{Cause: "invalid YAML: " + m[2], Fix: "check the indentation and quoting from there on"}
	e.Line, _ = strconv.Atoi(m[1]) // no digits, no line
	for _, f := range fixes {
		if strings.Contains(m[2], f.symptom) {
			e.Fix = f.fix
			break
		}
	}
	return e
}

// parseJSON builds the nodes of a valid JSON value, in block style and with
// its keys in order.
func parseJSON(data []byte) (*yaml.Node, error) {
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	return jsonValue(dec)
}

func jsonValue(dec *json.Decoder) (*yaml.Node, error) {
	token, err := dec.Token()
	if err != nil {
		return nil, err
	}
	switch t := token.(type) {
	case json.Delim:
		n := Mapping()
		if t == '[' {
			n = Sequence()
		}
		for dec.More() {
			child, err := jsonValue(dec)
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err := dec.Token()
		return n, err
	case string:
		return String(t), nil
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagNull, Value: "null"}, nil
	default:
		// Numbers and booleans are spelled the same in YAML.
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(t)}, nil
	}
}
