package starlark

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	startime "go.starlark.net/lib/time"
	"go.starlark.net/starlark"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// maxDepth is also what stops a value that contains itself.
const maxDepth = 1000

var errTooDeep = errors.New("a value contains itself or is nested too deeply; store a copy of it instead")

// decode returns the value of an expanded node. It notes the node of each dict
// and list in nodes, unless that is nil.
func decode(n *yaml.Node, nodes map[starlark.Value]*yaml.Node) (starlark.Value, error) {
	if n.Kind == yaml.ScalarNode {
		return decodeScalar(n)
	}
	content := make([]starlark.Value, len(n.Content))
	for i, child := range n.Content {
		var err error
		if content[i], err = decode(child, nodes); err != nil {
			return nil, err
		}
	}
	var v starlark.Value = starlark.NewList(content)
	if n.Kind == yaml.MappingNode {
		dict := starlark.NewDict(len(content) / 2)
		for pair := range slices.Chunk(content, 2) {
			if err := dict.SetKey(pair[0], pair[1]); err != nil {
				return nil, err
			}
		}
		v = dict
	}
	if nodes != nil {
		nodes[v] = n
	}
	return v, nil
}

func decodeScalar(n *yaml.Node) (starlark.Value, error) {
	if n.Tag == yaml.NodeTagString {
		return starlark.String(n.Value), nil
	}
	var v any
	if err := n.Decode(&v); err != nil {
		return nil, fmt.Errorf("line %d: %w; correct or remove the tag", n.Line, err)
	}
	return fromGo(v)
}

// fromGo converts what a YAML library decodes.
func fromGo(v any) (starlark.Value, error) {
	switch v := v.(type) {
	case nil:
		return starlark.None, nil
	case bool:
		return starlark.Bool(v), nil
	case string:
		return starlark.String(v), nil
	case int:
		return starlark.MakeInt(v), nil
	case int64:
		return starlark.MakeInt64(v), nil
	case uint64:
		return starlark.MakeUint64(v), nil
	case float64:
		return starlark.Float(v), nil
	case time.Time:
		return startime.Time(v), nil
	case []any:
		elements, err := convert(v, fromGo)
		return starlark.NewList(elements), err
	case map[any]any:
		dict := starlark.NewDict(len(v))
		byText := func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) }
		for _, key := range slices.SortedFunc(maps.Keys(v), byText) {
			pair, err := convert([]any{key, v[key]}, fromGo)
			if err != nil {
				return nil, err
			}
			if err := dict.SetKey(pair[0], pair[1]); err != nil {
				return nil, err
			}
		}
		return dict, nil
	}
	return nil, fmt.Errorf("a script cannot hold a %T", v)
}

// toGo converts a value for a YAML library to encode.
func toGo(v starlark.Value, depth int) (any, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	deeper := func(v starlark.Value) (any, error) { return toGo(v, depth+1) }
	switch v := v.(type) {
	case *starlark.List:
		return convert(slices.Collect(v.Elements()), deeper)
	case starlark.Tuple:
		return convert(v, deeper)
	case *starlark.Dict:
		fields := make(map[any]any, v.Len())
		for k, value := range v.Entries() {
			key, err := scalarToGo(k)
			if err != nil {
				return nil, err
			}
			if fields[key], err = deeper(value); err != nil {
				return nil, err
			}
		}
		return fields, nil
	}
	return scalarToGo(v)
}

func scalarToGo(v starlark.Value) (any, error) {
	switch v := v.(type) {
	case starlark.NoneType:
		return nil, nil
	case starlark.Bool:
		return bool(v), nil
	case starlark.String:
		return string(v), nil
	case starlark.Int:
		if i, ok := v.Int64(); ok {
			return i, nil
		}
		return nil, errors.New("an int has more than 64 bits; convert it with str()")
	case starlark.Float:
		return float64(v), nil
	case startime.Time:
		return time.Time(v), nil
	}
	return nil, fmt.Errorf("YAML has no place here for a value of type %s; convert it with str() or list()", v.Type())
}

func convert[From, To any](from []From, f func(From) (To, error)) ([]To, error) {
	to := make([]To, len(from))
	for i, v := range from {
		var err error
		if to[i], err = f(v); err != nil {
			return nil, err
		}
	}
	return to, nil
}
