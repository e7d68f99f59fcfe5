package setnamespace

import (
	"errors"
	"fmt"
	"strings"

	"github.com/xrash/smetrics"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// packageContext is the name of the ConfigMap in which kpt records the name of
// a package.
const packageContext = "kptfile.kpt.dev"

const (
	namespaceKey = "namespace"
	matcherKey   = "namespaceMatcher"
)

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

// parseConfig also returns warnings of the keys that it ignores.
func parseConfig(n *yaml.Node) (config, []krm.Finding, error) {
	path, err := configFields(n)
	if err != nil {
		return config{}, nil, err
	}
	fields, key, prefix := krm.Get(n, path...), namespaceKey, ""
	isContext := len(path) > 0 && krm.RefOf(n).Name == packageContext
	if isContext && krm.Value(fields, key) == "" {
		key = "name"
	}

	// Taking a misplaced, misspelt or malformed matcher for none would move every resource.
	if len(path) > 0 {
		prefix = "data."
		if krm.Get(n, matcherKey) != nil {
			return config{}, nil, fmt.Errorf("function config has %s beside data; indent it under data", matcherKey)
		}
	}
	warnings, err := checkKeys(fields, prefix, isContext)
	if err != nil {
		return config{}, nil, err
	}
	matcher := krm.Get(fields, matcherKey)
	if matcher != nil && matcher.Kind != yaml.ScalarNode {
		return config{}, nil, fmt.Errorf("function config has a list or mapping in %s%s; set it to one namespace", prefix, matcherKey)
	}
	c := config{namespace: krm.Value(fields, key), matcher: krm.Value(matcher)}
	if c.namespace == "" {
		return config{}, nil, fmt.Errorf("function config has no %s%s; set it to the new namespace", prefix, key)
	}
	return c, warnings, nil
}

// checkKeys fails for a misspelt setting, and warns of other unknown keys. A package context holds
// data for other functions too, so there it warns only of a key like namespace, and fails only for one like the matcher.
func checkKeys(fields *yaml.Node, prefix string, isContext bool) ([]krm.Finding, error) {
	var warnings []krm.Finding
	for i := 0; krm.IsMapping(fields) && i < len(fields.Content); i += 2 {
		key := fields.Content[i].Value
		switch meant := settingLike(key); {
		case key == meant && meant != "":
		case prefix == "" && (key == "apiVersion" || key == "kind" || key == "metadata"):
		case meant == matcherKey || meant == namespaceKey && !isContext:
			return nil, fmt.Errorf("function config has %s%s; spell it %s", prefix, key, meant)
		case isContext && meant == "":
		case len(warnings) < maxListed:
			warnings = append(warnings, krm.Finding{
				Severity: krm.SeverityWarning,
				Message:  fmt.Sprintf("ignored %q in the function config; the settings are %s%s and %[2]s%[4]s", prefix+key, prefix, namespaceKey, matcherKey),
			})
		}
	}
	return warnings, nil
}

// settingLike returns the setting from which key differs in at most a quarter of its letters, whatever their case, or "".
func settingLike(key string) string {
	for _, setting := range []string{namespaceKey, matcherKey} {
		if len(key) <= 2*len(setting) && smetrics.WagnerFischer(strings.ToLower(key), strings.ToLower(setting), 1, 1, 1) <= len(setting)/4 {
			return setting
		}
	}
	return ""
}
