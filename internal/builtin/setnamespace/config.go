package setnamespace

import (
	"errors"
	"fmt"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

// packageContext is the name of the ConfigMap in which kpt records the name of
// a package.
const packageContext = "kptfile.kpt.dev"

const matcherKey = "namespaceMatcher"

type config struct {
	namespace string
	matcher   string // the only namespace to replace, or "" for all
}

// configFields returns the path of the mapping that holds a config's settings.
func configFields(n *yaml.Node) ([]string, error) {
	switch ref := krm.RefOf(n); {
	case n == nil || krm.IsMapping(n) && len(n.Content) == 0:
		return nil, errors.New("no function config; pass namespace=NAME, or a ConfigMap with data.namespace")
	case ref.APIVersion == "v1" && ref.Kind == "ConfigMap":
		return []string{"data"}, nil
	case ref.APIVersion == "fn.kpt.dev/v1alpha1" && ref.Kind == "SetNamespace":
		return nil, nil
	default:
		return nil, fmt.Errorf("function config has apiVersion %q and kind %q; use a v1 ConfigMap or a fn.kpt.dev/v1alpha1 SetNamespace",
			ref.APIVersion, ref.Kind)
	}
}

func parseConfig(n *yaml.Node) (config, error) {
	path, err := configFields(n)
	if err != nil {
		return config{}, err
	}
	fields, key, prefix := krm.Get(n, path...), "namespace", ""
	if len(path) > 0 {
		prefix = "data."
		if krm.RefOf(n).Name == packageContext && krm.Value(fields, key) == "" {
			key = "name"
		}
	}

	// Taking a misspelt or malformed matcher for none would move every resource.
	for i := 0; krm.IsMapping(fields) && i < len(fields.Content); i += 2 {
		if name := fields.Content[i].Value; name != matcherKey && strings.EqualFold(name, matcherKey) {
			return config{}, fmt.Errorf("function config has %s%s; spell it %s", prefix, name, matcherKey)
		}
	}
	matcher := krm.Get(fields, matcherKey)
	if matcher != nil && matcher.Kind != yaml.ScalarNode {
		return config{}, fmt.Errorf("function config has a list or mapping in %s%s; set it to one namespace", prefix, matcherKey)
	}
	c := config{namespace: krm.Value(fields, key), matcher: krm.Value(matcher)}
	if c.namespace == "" {
		return config{}, fmt.Errorf("function config has no %s%s; set it to the new namespace", prefix, key)
	}
	return c, nil
}
