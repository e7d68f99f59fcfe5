package folder

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

var firstIndent = regexp.MustCompile(`\A\s*\{\s*\n([ \t]+)`)

// renderJSON returns n as JSON with its keys in order, indented as previous is.
func renderJSON(n *yaml.Node, previous string) (string, error) {
	n, err := new(krm.Expander).Expand(n)
	if err != nil {
		return "", err
	}
	var flat, out bytes.Buffer
	if err := krm.WriteJSON(&flat, n, jsonValue); err != nil {
		return "", err
	}
	switch m := firstIndent.FindStringSubmatch(previous); {
	case m != nil:
		err = json.Indent(&out, flat.Bytes(), "", m[1])
	case strings.HasPrefix(previous, "{"):
		err = json.Compact(&out, flat.Bytes())
	default:
		err = json.Indent(&out, flat.Bytes(), "", "  ")
	}
	return endLine(out.String()), err
}

func jsonValue(n *yaml.Node) (any, error) {
	var value any = n.Value
	switch n.ShortTag() {
	case yaml.NodeTagNull, yaml.NodeTagBool, yaml.NodeTagInt, yaml.NodeTagFloat:
		if json.Valid([]byte(n.Value)) {
			value = json.RawMessage(n.Value) // keeps 1.0 and long integers as they are
		} else if err := n.Decode(&value); err != nil {
			return nil, fmt.Errorf("%q is not a valid %s", n.Value, n.ShortTag())
		}
	}
	return value, nil
}
