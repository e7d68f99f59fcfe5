package starlark

import (
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	starjson "go.starlark.net/lib/json"
	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/openapi"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// containerPath is the PATH of a container whose image sets none.
const containerPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

func predeclared(resourceList *starlark.Dict) starlark.StringDict {
	return starlark.StringDict{"ctx": starlarkstruct.FromStringDict(starlarkstruct.Default, starlark.StringDict{
		"resource_list": resourceList,
		"environment":   dictOf(starlark.StringDict{"PATH": starlark.String(containerPath)}),
		"open_api":      &openAPI{sync.OnceValues(decodeSchema)},
	})}
}

func newResourceList(list *krm.List, o *origins) (*starlark.Dict, error) {
	items, err := decode(krm.Sequence(list.Items...), o.nodes)
	if err != nil {
		return nil, fmt.Errorf("input: %w", err)
	}
	// What a script takes from its config is new to the package, and is formatted so.
	config, err := decode(list.Config, nil)
	if err != nil {
		return nil, fmt.Errorf("function config: %w", err)
	}
	return dictOf(starlark.StringDict{
		"apiVersion":     starlark.String(kio.ResourceListAPIVersion),
		"kind":           starlark.String(kio.ResourceListKind),
		"items":          items,
		"functionConfig": config,
	}), nil
}

func itemsOf(resourceList *starlark.Dict) ([]starlark.Value, error) {
	switch items := field(resourceList, "items").(type) {
	case nil, starlark.NoneType:
		return nil, nil
	case *starlark.List:
		return slices.Collect(items.Elements()), nil
	case starlark.Tuple:
		return items, nil
	default:
		return nil, fmt.Errorf(`ctx.resource_list["items"] has type %s; make it a list of resources`, items.Type())
	}
}

func dictOf(fields starlark.StringDict) *starlark.Dict {
	dict := starlark.NewDict(len(fields))
	for _, key := range fields.Keys() {
		_ = dict.SetKey(starlark.String(key), fields[key]) // a new dict takes any string
	}
	return dict
}

// field returns the value at a path of keys below v, or nil if there is none.
func field(v starlark.Value, path ...string) starlark.Value {
	for _, key := range path {
		dict, ok := v.(*starlark.Dict)
		if !ok {
			return nil
		}
		if v, ok, _ = dict.Get(starlark.String(key)); !ok {
			return nil
		}
	}
	return v
}

// text returns the string at a path of keys below v, or "" if there is none.
func text(v starlark.Value, path ...string) string {
	s, _ := field(v, path...).(starlark.String)
	return string(s)
}

// openAPI is the schema of Kubernetes. It is large and few scripts read it, so
// it is built on first use.
type openAPI struct {
	schema func() (starlark.Value, error)
}

func (*openAPI) String() string        { return "<open_api>" }
func (*openAPI) Type() string          { return "dict" }
func (*openAPI) Freeze()               {}
func (*openAPI) Truth() starlark.Bool  { return true }
func (*openAPI) Hash() (uint32, error) { return new(starlark.Dict).Hash() }

func (o *openAPI) Get(key starlark.Value) (starlark.Value, bool, error) {
	schema, err := o.schema()
	if err != nil {
		return nil, false, fmt.Errorf("read the OpenAPI schema: %w", err)
	}
	return schema.(starlark.Mapping).Get(key)
}

var schemaJSON = sync.OnceValues(func() ([]byte, error) { return json.Marshal(openapi.Schema()) })

// decodeSchema gives each script a copy of its own, which it may change.
func decodeSchema() (starlark.Value, error) {
	data, err := schemaJSON()
	if err != nil {
		return nil, err
	}
	return starlark.Call(new(starlark.Thread), starjson.Module.Members["decode"], starlark.Tuple{starlark.String(data)}, nil)
}
