package krm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// Text returns the content of a file as UTF-8 without a byte-order mark.
func Text(data []byte) ([]byte, error) {
	if len(data) == 0 || data[0] < 0xEF { // no mark begins so, and the text is spared a copy
		return data, nil
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text, err
}

// Parse returns the document nodes of a YAML stream or a JSON value, leaving
// out empty documents. Each has exactly one child. Aliases are not expanded.
func Parse(data []byte) ([]*yaml.Node, error) {
	data, err := Text(data)
	if err != nil {
		return nil, err
	}
	// The YAML parser sees a blank line after each comment that ends in CRLF.
	if bytes.Contains(data, []byte("\r\n")) {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	}

	// The YAML parser rejects some valid JSON, such as the surrogate pairs
	// that Python writes by default. Valid gives up on YAML within a few bytes.
	if json.Valid(data) {
		root, err := parseJSON(data)
		if err != nil || IsNull(root) {
			return nil, err
		}
		return []*yaml.Node{{Kind: yaml.DocumentNode, Content: []*yaml.Node{root}}}, nil
	}

	docs, err := parseYAML(data)
	if err != nil {
		return nil, explain(data, err)
	}
	return docs, nil
}

func parseYAML(data []byte) ([]*yaml.Node, error) {
	var docs []*yaml.Node
	for dec := yaml.NewDecoder(bytes.NewReader(data)); ; {
		doc := new(yaml.Node)
		switch err := dec.Decode(doc); {
		case errors.Is(err, io.EOF):
			return docs, nil
		case err != nil:
			return nil, err
		case len(doc.Content) == 1 && !IsNull(doc.Content[0]):
			docs = append(docs, doc)
		}
	}
}

// parseJSON builds the nodes of a valid JSON value, in block style and with
// its keys in order.
func parseJSON(data []byte) (*yaml.Node, error) {
	p := jsonParser{Decoder: json.NewDecoder(bytes.NewReader(data)), data: data, line: 1, known: map[string]string{}}
	p.UseNumber()
	return p.value()
}

type jsonParser struct {
	*json.Decoder
	data []byte
	// line is that of the offset counted.
	line    int
	counted int64
	// known has strings that were seen before. Most of a package's are repeats, which then take no memory.
	known map[string]string
}

// maxKnown bounds the strings that a jsonParser remembers.
const maxKnown = 1024

// next returns a token and moves line to it.
func (p *jsonParser) next() (json.Token, error) {
	token, err := p.Token()
	p.line += bytes.Count(p.data[p.counted:p.InputOffset()], []byte("\n"))
	p.counted = p.InputOffset()
	return token, err
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.next()
	if err != nil {
		return nil, err
	}
	n := jsonNode(token)
	n.Line = p.line
	if same, ok := p.known[n.Value]; ok {
		n.Value = same
	} else if len(p.known) < maxKnown {
		p.known[n.Value] = n.Value
	}
	if n.Kind == yaml.ScalarNode {
		return n, nil
	}
	for p.More() {
		child, err := p.value()
		if err != nil {
			return nil, err
		}
		n.Content = append(n.Content, child)
	}
	_, err = p.next()
	return n, err
}

func jsonNode(token json.Token) *yaml.Node {
	switch t := token.(type) {
	case json.Delim:
		if t == '[' {
			return Sequence()
		}
		return Mapping()
	case string:
		return String(t)
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagNull, Value: "null"}
	default:
		// Numbers and booleans are spelled the same in YAML.
		return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(t)}
	}
}
