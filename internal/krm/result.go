package krm

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"unicode"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// The severities of the KRM function specification.
const (
	SeverityError   = "error"
	SeverityWarning = "warning"
	SeverityInfo    = "info"
)

// A Result is one entry of a function's results, ready to show.
type Result struct {
	Severity string `json:"severity,omitempty"`
	Message  string `json:"message,omitempty"`
	Resource string `json:"resource,omitempty"` // such as "apps/v1/Deployment ns/name"
	Field    string `json:"field,omitempty"`
	File     string `json:"file,omitempty"`
}

// String returns the result on one line, without control characters.
func (r Result) String() string {
	var severity, file string
	if r.Severity != "" {
		severity = "[" + r.Severity + "]"
	}
	if r.File != "" {
		file = "(" + r.File + ")"
	}
	line := join(" ", severity, join(": ", join(" ", r.Resource, r.Field, file), r.Message))
	return strings.Join(strings.FieldsFunc(line, func(c rune) bool {
		return unicode.IsSpace(c) || unicode.IsControl(c)
	}), " ")
}

// Inspect checks that a function's output is exactly one ResourceList and
// returns its results. Entries that say nothing readable are left out.
func Inspect(output []byte) ([]Result, error) {
	if rest, ok := outline(output); ok {
		if root, err := parseList(rest); err == nil {
			return resultsOf(root), nil
		}
	}
	root, err := parseList(output)
	if err != nil {
		return nil, fmt.Errorf("output is not a ResourceList: %w", err)
	}
	return resultsOf(root), nil
}

// InspectEncoded is [Inspect] for what [List.Encode] or a [ListEncoder] wrote.
// It does not parse the items, which would take a third of a built-in's call.
func InspectEncoded(output []byte) ([]Result, error) {
	// The results come last, and only the list's own keys are not indented.
	i := bytes.LastIndex(output, []byte("\nresults:\n"))
	if i < 0 {
		return nil, nil
	}
	docs, err := Parse(output[i:])
	if err != nil {
		return nil, fmt.Errorf("output is not a ResourceList: %w", err)
	}
	return resultsOf(docs[0].Content[0]), nil
}

func resultsOf(root *yaml.Node) []Result {
	entries := Get(root, "results")
	if IsMapping(entries) {
		entries = Get(entries, "items") // the legacy shape, {name, items}
	}
	var results []Result
	var expander Expander
	for _, entry := range Elements(entries) {
		entry, err := expander.Expand(entry)
		if err != nil {
			continue
		}
		if r := resultOf(entry); r != (Result{}) {
			results = append(results, r)
		}
	}
	return results
}

func resultOf(entry *yaml.Node) Result {
	ref := Get(entry, "resourceRef")
	resource := RefOf(ref) // early versions of kyaml nested the name in metadata
	resource.Namespace = cmp.Or(Value(ref, "namespace"), resource.Namespace)
	resource.Name = cmp.Or(Value(ref, "name"), resource.Name)
	return Result{
		Severity: Value(entry, "severity"),
		Message:  cmp.Or(Value(entry, "message"), Value(entry)),
		Resource: resource.String(),
		Field:    cmp.Or(Value(entry, "field", "path"), Value(entry, "field")),
		File:     cmp.Or(Value(entry, "file", "path"), Value(entry, "file")),
	}
}

// A Finding is a result as a function reports it. See [List.Encode].
type Finding struct {
	Severity string
	Message  string
	Resource *yaml.Node // the resource concerned, or nil
	Field    string
}

func (f Finding) node() *yaml.Node {
	n := stringMap("message", f.Message, "severity", f.Severity)
	if ref := RefOf(f.Resource); ref != (Ref{}) {
		Set(n, "resourceRef", stringMap("apiVersion", ref.APIVersion, "kind", ref.Kind, "name", ref.Name, "namespace", ref.Namespace))
	}
	if f.Field != "" {
		Set(n, "field", stringMap("path", f.Field))
	}
	if path := PathOf(f.Resource); path != "" {
		Set(n, "file", stringMap("path", path))
	}
	return n
}

// stringMap returns a mapping of alternating keys and values, leaving out
// empty values.
func stringMap(pairs ...string) *yaml.Node {
	m := Mapping()
	for i := 0; i+1 < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			Set(m, pairs[i], String(pairs[i+1]))
		}
	}
	return m
}
