package starlark

import (
	"cmp"
	"maps"
	"unsafe"

	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// origins knows which node of the input a script's value was made from. A
// wrong answer can misplace a comment, but never changes data.
type origins struct {
	// nodes has the dicts and lists that the script was given.
	nodes map[starlark.Value]*yaml.Node
	// resources has each resource by every one of its clues.
	resources map[any]*yaml.Node
}

// A place is where an orchestrator read a resource from.
type place struct{ kind, path, index string }

func newOrigins(items []*yaml.Node) *origins {
	o := &origins{nodes: make(map[starlark.Value]*yaml.Node), resources: make(map[any]*yaml.Node)}
	for _, item := range items {
		ref := krm.RefOf(item)
		o.resources[ref] = item
		if at := placeOf(ref.Kind, func(key string) string { return krm.Annotation(item, key) }); at.path != "" {
			o.resources[at] = item
		}
		for i := 0; i < len(item.Content); i += 2 {
			if key := item.Content[i].Value; key == "kind" {
				o.resources[address(key)] = item
			}
		}
	}
	return o
}

func placeOf(kind string, annotation func(key string) string) place {
	return place{
		kind:  kind,
		path:  cmp.Or(annotation(kioutil.PathAnnotation), annotation(krm.LegacyPathAnnotation)),
		index: cmp.Or(annotation(kioutil.IndexAnnotation), annotation(krm.LegacyIndexAnnotation)),
	}
}

// address tells equal strings apart. A copy of a dict, however the script makes
// it, has the very keys of the original, and a dict written anew has not.
func address(s string) *byte {
	return unsafe.StringData(s) //nolint:gosec // It is only compared.
}

// of returns the node that v is, or is known to be a copy of, or nil.
func (o *origins) of(v starlark.Value) *yaml.Node {
	switch v := v.(type) {
	case *starlark.List:
		return o.nodes[v]
	case *starlark.Dict:
		if n := o.nodes[v]; n != nil {
			return n
		}
		for key := range v.Entries() {
			if s, _ := key.(starlark.String); s == "kind" {
				return o.resources[address(string(s))]
			}
		}
	}
	return nil
}

// guess returns the resource with the same name or place as v, or nil.
func (o *origins) guess(v *starlark.Dict) *yaml.Node {
	ref := krm.Ref{
		APIVersion: text(v, "apiVersion"), Kind: text(v, "kind"),
		Namespace: text(v, "metadata", "namespace"), Name: text(v, "metadata", "name"),
	}
	at := placeOf(ref.Kind, func(key string) string { return text(v, "metadata", "annotations", key) })
	return cmp.Or(o.resources[ref], o.resources[at])
}

// follow returns a module like codec, in which decoding the text that was last
// encoded gives a value of the same origin. That is the usual deep copy.
func (o *origins) follow(codec *starlarkstruct.Module, encode, decode string) *starlarkstruct.Module {
	var (
		encoded starlark.String
		origin  *yaml.Node
	)
	members := maps.Clone(codec.Members)
	after := func(name string, note func(arg, result starlark.Value)) {
		inner := members[name].(*starlark.Builtin)
		members[name] = starlark.NewBuiltin(inner.Name(),
			func(thread *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
				result, err := inner.CallInternal(thread, args, kwargs)
				if err == nil && len(args) > 0 {
					note(args[0], result)
				}
				return result, err
			})
	}
	after(encode, func(arg, result starlark.Value) {
		encoded, origin = result.(starlark.String), o.of(arg)
	})
	after(decode, func(arg, result starlark.Value) {
		if s, _ := arg.(starlark.String); origin != nil && s == encoded {
			o.nodes[result] = origin
		}
	})
	return &starlarkstruct.Module{Name: codec.Name, Members: members}
}
