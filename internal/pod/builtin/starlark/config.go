package starlark

import (
	"cmp"
	"errors"
	"fmt"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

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
