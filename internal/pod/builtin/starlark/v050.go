package starlark

// This file holds what the catalog's image v0.5.0 does differently from the bare
// name: its interpreter is from March 2023, it checks its config more strictly,
// and it writes every value anew.

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"time"

	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/pod/builtin/kptsdk"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// RunV050 is [Run] with the results of the image v0.5.0.
func RunV050(input []byte, log io.Writer, maxSteps uint64) ([]byte, error) {
	v := version{parse: krm.ParseListAsWritten, modules: modulesV050, prepare: prepareV050, restrict: restrictToV050, check: checkWritable}
	return v.run(input, log, maxSteps)
}

// checkWritable fails on any value that the image could not write. It converts
// the whole list, and also what the script has left alone.
func checkWritable(resourceList *starlark.Dict) error {
	for key, value := range resourceList.Entries() {
		parts := []starlark.Value{value}
		if list, ok := value.(*starlark.List); ok {
			parts = slices.Collect(list.Elements()) // one resource at a time takes less memory
		}
		for _, part := range parts {
			if _, err := toGo(part, 0); err != nil {
				return fmt.Errorf("ctx.resource_list[%s]: %w", key, err)
			}
		}
	}
	return nil
}

// prepareV050 returns the list as the image's script sees it, with no alias left.
func prepareV050(list *krm.List) (*krm.List, error) {
	if err := checkConfigV050(list.Config); err != nil {
		return nil, err
	}
	var expander krm.Expander
	nodes := append(slices.Clone(list.Items), list.Config)
	for i, n := range nodes {
		err := kptsdk.CheckAlone(n)
		if err == nil && krm.NeedsExpanding(n) {
			letMergesWin(n)
			nodes[i], err = expander.Expand(n)
		}
		if err == nil {
			err = respell(nodes[i], false)
		}
		if err != nil {
			return nil, err
		}
	}
	return &krm.List{Items: nodes[:len(list.Items)], Config: nodes[len(list.Items)]}, nil
}

func checkConfigV050(config *yaml.Node) error {
	switch ref := krm.RefOf(config); {
	case ref.APIVersion == "v1" && ref.Kind == "ConfigMap":
		return kptsdk.DecodeConfig(config, new(corev1.ConfigMap))
	case ref.APIVersion == "fn.kpt.dev/v1alpha1" && ref.Kind == "StarlarkRun":
		return kptsdk.DecodeConfig(config, new(struct {
			yaml.ResourceMeta
			Source string
			Params map[string]any
		}))
	}
	return errors.New("the function config is neither a v1 ConfigMap nor a fn.kpt.dev/v1alpha1 StarlarkRun; pass one with the script as its source")
}

// letMergesWin drops each key that a later merge key also brings, as the image's YAML library lets that one win.
func letMergesWin(n *yaml.Node) {
	for _, child := range n.Content {
		letMergesWin(child)
	}
	for i := 0; krm.IsMapping(n) && i < len(n.Content); i += 2 {
		if n.Content[i].Tag != yaml.MergeTag {
			continue
		}
		sources := krm.MergeSources(n.Content[i+1])
		var kept []*yaml.Node
		for pair := range slices.Chunk(n.Content[:i], 2) {
			if !slices.ContainsFunc(sources, func(source *yaml.Node) bool { return krm.Get(source, pair[0].Value) != nil }) {
				kept = append(kept, pair...)
			}
		}
		n.Content = append(kept, n.Content[i:]...)
		return
	}
}

// respell changes the values whose meaning to Kubernetes the image changes by
// writing them anew: a date gains a time, and a word such as yes gains quotes.
func respell(n *yaml.Node, flow bool) error {
	for _, child := range n.Content {
		if err := respell(child, flow || n.Style&yaml.FlowStyle != 0); err != nil {
			return err
		}
	}
	switch {
	case n.Kind != yaml.ScalarNode:
	case n.Tag == yaml.NodeTagString && n.Style == 0:
		n.Style = krm.String(n.Value).Style
	case n.Tag == "!!timestamp" && flow && strings.Contains(n.Value, ":"):
		n.Tag = yaml.NodeTagString // the image has quoted it before the script sees it
	case n.Tag == "!!timestamp":
		var t time.Time
		if err := n.Decode(&t); err != nil {
			return err
		}
		n.Value = t.Format(time.RFC3339Nano)
	}
	return nil
}

var modulesV050 = func() map[string]*starlarkstruct.Module {
	all := maps.Clone(modules)
	replace := func(path string, change func(members starlark.StringDict)) {
		members := maps.Clone(all[path].Members)
		change(members)
		all[path] = &starlarkstruct.Module{Name: all[path].Name, Members: members}
	}
	replace("encoding/json.star", func(members starlark.StringDict) {
		delete(members, "encode_indent")
		members["decode"] = oneArgument(members["decode"])
		members["encode"] = after(members["encode"], dropZeroFractions)
	})
	replace("hash.star", func(members starlark.StringDict) {
		for name, f := range members {
			members[name] = oneArgument(f)
		}
	})
	replace("krmfn.star", func(members starlark.StringDict) {
		members["match_gvk"] = matchV050("match_gvk", 2, func(ref krm.Ref, want []string) bool {
			apiVersion, kind := ref.APIVersion == want[0], ref.Kind == want[1]
			return apiVersion && kind || want[0] == "" && kind || apiVersion && want[1] == ""
		})
		members["match_name"] = matchV050("match_name", 1, func(ref krm.Ref, want []string) bool { return ref.Name == want[0] })
		members["match_namespace"] = matchV050("match_namespace", 1, func(ref krm.Ref, want []string) bool { return ref.Namespace == want[0] })
	})
	all["re.star"] = newReModule(true)
	replace("re.star", func(members starlark.StringDict) {
		sub := after(members["sub"], func(result starlark.Value, err error) (starlark.Value, error) {
			if _, invalid := errors.AsType[*syntax.Error](err); invalid {
				return starlark.None, nil
			}
			return result, err
		})
		members["sub"], members["split"] = allOrNone(sub, 4, 5), allOrNone(members["split"], 3, 4)
		members["compile"] = after(members["compile"], func(result starlark.Value, err error) (starlark.Value, error) {
			compiled, _ := result.(pattern)
			return patternV050{compiled}, err
		})
	})
	replace("encoding/csv.star", func(members starlark.StringDict) {
		members["read_all"] = allOrNone(members["read_all"], 2, 7)
	})
	return all
}()

// after returns f with its outcome passed through change.
func after(f starlark.Value, change func(starlark.Value, error) (starlark.Value, error)) *starlark.Builtin {
	inner := f.(*starlark.Builtin)
	return starlark.NewBuiltin(inner.Name(), func(thread *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
		return change(inner.CallInternal(thread, args, kwargs))
	})
}

// checked returns f with a test of how many arguments it is given by position and by name.
func checked(f starlark.Value, rule string, test func(positional, named int) bool) *starlark.Builtin {
	inner := f.(*starlark.Builtin)
	return starlark.NewBuiltin(inner.Name(), func(thread *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
		if !test(len(args), len(kwargs)) {
			return nil, errNewer(inner.Name() + " " + rule)
		}
		return inner.CallInternal(thread, args, kwargs)
	})
}

func oneArgument(f starlark.Value) *starlark.Builtin {
	return checked(f, "takes one argument, with no name", func(positional, named int) bool { return positional == 1 && named == 0 })
}

// allOrNone returns f with the image's rule that once the first optional argument is given by position, all total are needed.
func allOrNone(f starlark.Value, firstOptional, total int) *starlark.Builtin {
	return checked(f, "needs its optional arguments by name", func(positional, named int) bool {
		return positional < firstOptional || positional+named >= total
	})
}

type patternV050 struct{ pattern }

func (p patternV050) Attr(name string) (starlark.Value, error) {
	method, err := p.pattern.Attr(name)
	switch name {
	case "split":
		method = allOrNone(method, 2, 3)
	case "sub":
		method = allOrNone(method, 3, 4)
	}
	return method, err
}

// matchV050 makes a function of krmfn. The image reads the printed form of the
// resource as YAML, so a name that is None is the text "None".
func matchV050(name string, wanted int, match func(ref krm.Ref, want []string) bool) *starlark.Builtin {
	return function(func(c call) (starlark.Value, error) {
		var resource *starlark.Dict
		want := make([]string, 2)
		if err := starlark.UnpackPositionalArgs(c.name, c.args, c.kwargs, 1+wanted, []any{&resource, &want[0], &want[1]}[:1+wanted]...); err != nil {
			return nil, err
		}
		var printed yaml.Node
		if err := yaml.Unmarshal([]byte(resource.String()), &printed); err != nil {
			return nil, errNewer(c.name + " cannot read a resource that holds a tuple, a set or a function")
		}
		ref, err := kptsdk.RefOf(printed.Content[0])
		return starlark.Bool(match(ref, want)), err
	}).builtin("krmfn." + name)
}

// wholeFloat matches a float such as 1.0 in JSON. It also matches each string, so that none is found inside one.
var wholeFloat = regexp.MustCompile(`("(?:[^"\\]|\\.)*")|(\d)\.0\b`)

// dropZeroFractions writes 1.0 as 1, as the image does.
func dropZeroFractions(encoded starlark.Value, err error) (starlark.Value, error) {
	if err != nil {
		return nil, err
	}
	return starlark.String(wholeFloat.ReplaceAllString(string(encoded.(starlark.String)), "$1$2")), nil
}
