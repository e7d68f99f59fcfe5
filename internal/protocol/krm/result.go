package krm

import (
	"cmp"
	"fmt"
	"slices"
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

// MaxResults is the most results that a [ResultCollector] keeps.
const MaxResults = 200

// A ResultCollector keeps the most severe results in bounded memory. The zero value is ready to use.
type ResultCollector struct {
	kept   []Result
	counts [3]int // how many results were added, by rank
}

// rank orders severities, from 0 for the most severe.
func rank(severity string) int {
	switch severity {
	case SeverityError:
		return 0
	case SeverityWarning:
		return 1
	}
	return 2
}

// Wants reports whether a further result of a severity could be kept.
func (c *ResultCollector) Wants(severity string) bool { return c.counts[rank(severity)] < MaxResults }

// Add counts a result, and keeps it if it may be among the [MaxResults] most severe.
func (c *ResultCollector) Add(r Result) {
	if c.Wants(r.Severity) {
		c.kept = append(c.kept, r)
	}
	c.counts[rank(r.Severity)]++
}

// Results returns the results in the order in which they were added. If there were more than [MaxResults], it returns
// that many, the most severe first, and then one result that counts the others.
func (c *ResultCollector) Results() []Result {
	left := c.counts[0] + c.counts[1] + c.counts[2] - MaxResults
	if left <= 0 {
		return c.kept
	}
	slices.SortStableFunc(c.kept, func(a, b Result) int { return rank(a.Severity) - rank(b.Severity) })
	others := Result{Severity: SeverityInfo, Message: fmt.Sprintf("%d more results are in the output", left)}
	return append(c.kept[:MaxResults:MaxResults], others)
}

// Inspect checks that a function's output is exactly one ResourceList and returns its results, as a [ResultCollector] does.
// Entries that say nothing readable are left out. It builds no tree, so it needs little memory for any output.
func Inspect(output []byte) ([]Result, error) {
	o, err := outlineOf(output)
	if err != nil {
		return nil, fmt.Errorf("output is not a ResourceList: %w", err)
	}
	entries := o.results
	if entries.isMapping() {
		entries = o.fields(entries, "items")[0] // the legacy shape, {name, items}
	}
	if !entries.isSequence() {
		return nil, nil
	}
	var results ResultCollector
	for _, entry := range o.entries(entries) {
		fields := o.fields(entry, "severity", "message", "resourceRef", "field", "file")
		r := Result{Severity: o.value(fields[0])}
		if !results.Wants(r.Severity) {
			results.Add(r)
			continue
		}
		r.Message, r.Resource = cmp.Or(o.value(fields[1]), o.value(entry)), o.refOf(fields[2]).String()
		r.Field, r.File = o.path(fields[3]), o.path(fields[4])
		if r != (Result{}) {
			results.Add(r)
		}
	}
	return results.Results(), nil
}

// path reads the field or the file of a result, which is text or a mapping with a path.
func (o *outline) path(s span) string { return cmp.Or(o.value(o.fields(s, "path")[0]), o.value(s)) }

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
