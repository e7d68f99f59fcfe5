// Package starlark is the built-in function that runs the script in its config on the resources. It bounds only a
// script's steps, and leaves memory and time to the package sandbox.
//
// A script sees plain dicts and lists. What it leaves in them is merged into the YAML nodes that they were made from,
// so that comments, order and spelling survive.
package starlark

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	starjson "go.starlark.net/lib/json"
	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
	"go.starlark.net/syntax"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/openapi"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// maxLog is the most bytes of what a script prints that are kept.
const maxLog = 64 << 10

var dialect = &syntax.FileOptions{Set: true, While: true, TopLevelControl: true, GlobalReassign: true, Recursion: true}

// Run takes a ResourceList and returns one. With an error, the output holds the
// resources as they came and reports the error.
//
// Only steps are bounded here. A script can exhaust the memory or the stack of
// the process, so call Run in one that can be lost.
func Run(input []byte, log io.Writer, maxSteps uint64) ([]byte, error) {
	return version{parse: krm.ParseList, modules: modules}.run(input, log, maxSteps)
}

// A version is what differs between the bare name and a tag of the image.
type version struct {
	parse   func([]byte) (*krm.List, error)
	modules map[string]*starlarkstruct.Module
	// These may be nil. They are called in this order: on the input, on the parsed script, and on the script's result.
	prepare  func(*krm.List) (*krm.List, error)
	restrict func(*syntax.File)
	check    func(resourceList *starlark.Dict) error
}

func (v version) run(input []byte, log io.Writer, maxSteps uint64) ([]byte, error) {
	list, err := v.parse(input)
	if err != nil {
		return report(new(krm.List), fmt.Errorf("input is not a ResourceList: %w", err))
	}
	output, err := v.transform(list, log, maxSteps)
	if err != nil {
		return report(list, err)
	}
	return output, nil
}

// report returns both cause and a ResourceList that reports it.
func report(list *krm.List, cause error) ([]byte, error) {
	output, err := list.Encode(krm.Finding{Severity: krm.SeverityError, Message: strings.ToValidUTF8(cause.Error(), "\uFFFD")})
	return output, errors.Join(cause, err)
}

func (v version) transform(list *krm.List, log io.Writer, maxSteps uint64) (output []byte, err error) {
	if v.prepare != nil {
		if list, err = v.prepare(list); err != nil {
			return nil, err
		}
	}
	script, err := parseConfig(list.Config)
	if err != nil {
		return nil, err
	}
	origins := newOrigins(list.Items)
	resourceList, err := newResourceList(list, origins)
	if err != nil {
		return nil, err
	}

	thread := &starlark.Thread{
		Print: printTo(log),
		Load: func(_ *starlark.Thread, path string) (starlark.StringDict, error) {
			return load(v.modules, path, origins)
		},
	}
	thread.SetMaxExecutionSteps(maxSteps)
	if err := v.execute(thread, script, resourceList); err != nil {
		if thread.Steps >= maxSteps {
			return nil, fmt.Errorf("the script went over its limit of %d steps; look for a loop that never ends, or split the package", maxSteps)
		}
		return nil, withPosition(err)
	}

	items, err := itemsOf(resourceList)
	if err != nil {
		return nil, err
	}
	var out krm.ListEncoder
	for i, item := range items {
		node, err := origins.resource(item)
		if err == nil {
			err = out.Add(node)
		}
		if err != nil {
			return nil, fmt.Errorf(`ctx.resource_list["items"][%d]: %w`, i, err)
		}
	}
	return out.Finish(list.Config)
}

func (v version) execute(thread *starlark.Thread, s script, resourceList *starlark.Dict) error {
	file, err := dialect.Parse(s.name, s.source, 0)
	if err != nil {
		return err
	}
	names := predeclared(resourceList)
	if v.restrict != nil {
		v.restrict(file)
		maps.Copy(names, guards)
	}
	program, err := starlark.FileProgram(file, names.Has)
	if err != nil {
		return err
	}
	if _, err := program.Init(thread, names); err != nil || v.check == nil {
		return err
	}
	return v.check(resourceList)
}

// withPosition puts the script's line before an error. A message that the script gave to fail() stays as it is.
func withPosition(err error) error {
	eval, ok := errors.AsType[*starlark.EvalError](err)
	if !ok {
		return err
	}
	for i := range eval.CallStack {
		switch frame := eval.CallStack.At(i); {
		case frame.Pos.Line > 0:
			return fmt.Errorf("%s: %w", frame.Pos, err)
		case frame.Name == "fail":
			return err
		}
	}
	return err
}

func printTo(log io.Writer) func(*starlark.Thread, string) {
	remaining := maxLog
	return func(_ *starlark.Thread, text string) {
		switch {
		case remaining < 0:
			return
		case len(text) < remaining:
			_, _ = fmt.Fprintln(log, text)
		default:
			_, _ = fmt.Fprintf(log, "%s\n[the rest is cut]\n", text[:remaining])
		}
		remaining -= len(text) + 1
	}
}

type script struct {
	name, source string
}

func parseConfig(n *yaml.Node) (script, error) {
	if n == nil || krm.IsMapping(n) && len(n.Content) == 0 {
		return script{}, errors.New("no function config; pass source=SCRIPT, a ConfigMap with data.source or a StarlarkRun with source")
	}

	ref := krm.RefOf(n)
	s := script{name: cmp.Or(ref.Name, "script")}
	switch {
	case ref.Group() == "" && ref.Kind == "ConfigMap":
		s.source = krm.Value(n, "data", "source")
	case ref.Group() == "fn.kpt.dev" && ref.Kind == "StarlarkRun":
		s.source = krm.Value(n, "source")
	default:
		return script{}, fmt.Errorf("function config has apiVersion %q and kind %q; use a v1 ConfigMap or a fn.kpt.dev/v1alpha1 StarlarkRun",
			ref.APIVersion, ref.Kind)
	}
	if s.source == "" {
		return script{}, errors.New("`source` must not be empty; put the script in data.source of a ConfigMap, or in source of a StarlarkRun")
	}
	return s, nil
}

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
