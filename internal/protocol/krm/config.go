package krm

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// ConfigFromFile reads a function config from a file that holds exactly one
// resource.
func ConfigFromFile(path string) (*yaml.RNode, error) {
	data, err := os.ReadFile(path) //nolint:gosec // The user names the file to read.
	if err != nil {
		return nil, fmt.Errorf("read function config: %w", err)
	}
	docs, err := parseStream(data)
	switch {
	case err != nil:
		return nil, fmt.Errorf("function config %s: %w", path, err)
	case len(docs) != 1:
		return nil, problem.Errorf(problem.Unknown, "function config %s has %d resources", path, len(docs)).
			WithFix("give a file with exactly one")
	}
	return yaml.NewRNode(docs[0]), nil
}

// ConfigFromArgs turns key=value words into a ConfigMap named function-input,
// as kpt does. Every value is a string. The last of a repeated key wins.
func ConfigFromArgs(pairs []string) (*yaml.RNode, error) {
	data := Mapping()
	for _, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if !ok || key == "" {
			return nil, fmt.Errorf("function argument %q is not of the form key=value", pair)
		}
		if !utf8.ValidString(pair) {
			return nil, fmt.Errorf("function argument %q is not UTF-8 text", pair)
		}
		Set(data, key, String(value))
	}
	return configMap(data), nil
}

// ConfigFromMap is [ConfigFromArgs] for the configMap of a Kptfile's function. The keys are sorted.
func ConfigFromMap(values map[string]string) *yaml.RNode {
	data := Mapping()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		data.Content = append(data.Content, String(key), String(values[key]))
	}
	return configMap(data)
}

func configMap(data *yaml.Node) *yaml.RNode {
	config := stringMap("apiVersion", "v1", "kind", "ConfigMap")
	Set(config, "metadata", stringMap("name", "function-input"))
	Set(config, "data", data)
	return yaml.NewRNode(config)
}

// SetConfig returns input as a ResourceList whose functionConfig is config. A
// stream of resources, or the List that kubectl prints, is wrapped in one. A
// nil config keeps the one that the input has.
func SetConfig(input []byte, config *yaml.RNode) ([]byte, error) {
	docs, err := parseStream(input)
	if err != nil {
		return nil, fmt.Errorf("input: %w", err)
	}
	root, err := asList(docs)
	if err != nil {
		return nil, err
	}
	if err := checkList(root); err != nil {
		return nil, fmt.Errorf("input is not a valid ResourceList: %w", err)
	}
	if config != nil {
		Set(root, "functionConfig", config.YNode())
	}
	return yaml.Marshal(root)
}

// asList returns the ResourceList that docs is, or a new one that holds docs.
func asList(docs []*yaml.Node) (*yaml.Node, error) {
	var items []*yaml.Node
	for _, doc := range docs {
		switch ref := RefOf(doc); {
		case ref.Kind == listKind && len(docs) == 1:
			return doc, nil
		case ref.Kind == listKind:
			return nil, problem.Errorf(problem.Unknown, "input has a ResourceList among other documents").
				WithFix("give one ResourceList, or only resources")
		case ref.Kind == "List" && ref.APIVersion == "v1":
			items = append(items, Elements(Get(doc, "items"))...)
		default:
			items = append(items, doc)
		}
	}
	return newList(items), nil
}

// parseStream returns the expanded resources of a file that a user supplied.
func parseStream(data []byte) ([]*yaml.Node, error) {
	docs, err := Parse(data)
	if err != nil {
		return nil, err
	}
	var expander Expander
	resources := make([]*yaml.Node, len(docs))
	for i, doc := range docs {
		resource, err := expander.Expand(doc.Content[0])
		if err != nil {
			return nil, err
		}
		if !IsResource(resource) {
			return nil, syntaxError(resource.Line, "not a Kubernetes resource", "give it an apiVersion and a kind")
		}
		// A list item has no document around it to hold these comments.
		resource.HeadComment = join("\n", doc.HeadComment, resource.HeadComment)
		resource.FootComment = join("\n", resource.FootComment, doc.FootComment)
		resources[i] = resource
	}
	return resources, nil
}
