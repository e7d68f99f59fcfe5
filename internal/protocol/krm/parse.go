package krm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// Text returns the content of a file as UTF-8 without a byte-order mark.
//
// The decoder copies its whole input, so text that cannot begin with a mark skips it. For a 32 MiB output the copy
// takes 32 MiB and 45 ms, which [Inspect] would spend outside the worker's memory budget.
func Text(data []byte) ([]byte, error) {
	if len(data) == 0 || data[0] < 0xEF {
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
	// that Python writes by default. The check is cheap, as json.Valid gives up on YAML within a few bytes.
	if json.Valid(data) {
		root, err := parseJSON(data)
		if err != nil || IsNull(root) {
			return nil, err
		}
		return []*yaml.Node{{Kind: yaml.DocumentNode, Content: []*yaml.Node{root}}}, nil
	}

	docs, err := parseYAML(data)
	if err != nil {
		return nil, explainParserError(data, err)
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
	p := jsonParser{Decoder: json.NewDecoder(bytes.NewReader(data)), data: data, line: 1, interned: map[string]string{}}
	p.UseNumber()
	return p.value()
}

type jsonParser struct {
	*json.Decoder
	data []byte
	// line is the line number at the offset countedTo.
	line      int
	countedTo int64
	// interned has the strings seen so far. Most strings in a package are repeats, which then share their memory.
	interned map[string]string
}

// maxInterned bounds the strings that a jsonParser remembers.
const maxInterned = 1024

// next returns a token and moves line to it.
func (p *jsonParser) next() (json.Token, error) {
	token, err := p.Token()
	p.line += bytes.Count(p.data[p.countedTo:p.InputOffset()], []byte("\n"))
	p.countedTo = p.InputOffset()
	return token, err
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.next()
	if err != nil {
		return nil, err
	}
	n := jsonNode(token)
	n.Line = p.line
	if same, ok := p.interned[n.Value]; ok {
		n.Value = same
	} else if len(p.interned) < maxInterned {
		p.interned[n.Value] = n.Value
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

const (
	// aliasBudget is roughly how many bytes of memory aliases may add to one
	// input. It allows some 200,000 values, far more than anyone writes.
	aliasBudget = 32 << 20
	nodeCost    = 160
	// maxDepth stops an alias that refers to its own parent.
	maxDepth = 1000
)

// An Expander replaces aliases and merge keys with what they stand for, so
// that a change to one field cannot show up in another. Its budget covers all
// its calls: use one for each input. The zero value is ready to use.
type Expander struct {
	spent int // bytes of aliasBudget
	// inPlace makes it copy only the nodes that aliases stand for, and change all others in place.
	inPlace bool
}

// Expand returns a copy of n that has no anchors, aliases or merge keys, and
// in which every mapping has distinct scalar keys.
func (e *Expander) Expand(n *yaml.Node) (*yaml.Node, error) {
	return e.expand(n, nil, 0, false)
}

// expand does the work of Expand. via is the outermost alias that led to n, or nil.
// flow says that a collection around n is in flow style, so n will be written in flow style too.
func (e *Expander) expand(n, via *yaml.Node, depth int, flow bool) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, syntaxError(n.Line, "values are nested too deeply", "remove any alias that refers to its own parent")
	}
	if n.Kind == yaml.AliasNode {
		if via == nil {
			via = n
		}
		return e.expand(n.Alias, via, depth, flow)
	}

	out := n
	if via != nil || !e.inPlace {
		out = new(*n)
		out.Content = slices.Clone(n.Content)
	}
	out.Anchor, out.Style = "", SafeStyle(n)
	if via != nil {
		// The comments belong where the anchor is.
		out.HeadComment, out.LineComment, out.FootComment = "", "", ""
		if e.spent += nodeCost + len(n.Value) + 2*depth; e.spent > aliasBudget {
			return nil, syntaxError(via.Line, "aliases expand to too much data", "use fewer nested aliases")
		}
	}
	flow = flow || n.Style&yaml.FlowStyle != 0
	for i, child := range n.Content {
		child, err := e.expand(child, via, depth+1, flow)
		if err != nil {
			return nil, err
		}
		if (flow || IsMapping(n) && i%2 == 0) && IsNull(child) && child.Value == "" {
			// In flow style, or as a key, the encoder would write an empty null as a string.
			child.Value = "null"
		}
		out.Content[i] = child
	}
	if IsMapping(n) {
		if err := flatten(out); err != nil {
			return nil, err
		}
	}
	return out, nil
}

// flatten checks the keys of m and replaces its merge key with the fields
// that it brings in. The values of m are already expanded.
func flatten(m *yaml.Node) error {
	seen := make(map[string]bool, len(m.Content)/2)
	merges := false
	for i := 0; i < len(m.Content); i += 2 {
		key := m.Content[i]
		switch {
		case key.Kind != yaml.ScalarNode:
			return syntaxError(key.Line, "a key is not a plain value", "quote or fill in any {{ template }}")
		case key.Tag == yaml.MergeTag:
			merges = true
		case seen[key.Value]:
			return &SyntaxError{
				Line: key.Line, Cause: fmt.Sprintf("key %q appears twice", key.Value),
				Fix: "remove one, or put --- between resources", IsDuplicateKey: true,
			}
		default:
			seen[key.Value] = true
		}
	}
	if !merges {
		return nil
	}

	var fields []*yaml.Node
	for i := 0; i < len(m.Content); i += 2 {
		key, value := m.Content[i], m.Content[i+1]
		if key.Tag != yaml.MergeTag {
			fields = append(fields, key, value)
			continue
		}
		for _, source := range MergeSources(value) {
			if !IsMapping(source) {
				return syntaxError(key.Line, "<< merges something that is not a mapping", "point it at a mapping's anchor")
			}
			for j := 0; j < len(source.Content); j += 2 {
				if name := source.Content[j].Value; !seen[name] {
					seen[name] = true
					fields = append(fields, source.Content[j:j+2]...)
				}
			}
		}
	}
	m.Content = fields
	return nil
}

// MergeSources returns the nodes that the value of a merge key lists. Where two have the same field, the earlier wins.
func MergeSources(value *yaml.Node) []*yaml.Node {
	if value.Kind == yaml.SequenceNode {
		return value.Content
	}
	return []*yaml.Node{value}
}
