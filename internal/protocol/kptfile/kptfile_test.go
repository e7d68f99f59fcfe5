package kptfile_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/fnfleet/fnfleet/internal/protocol/kptfile"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

const (
	header   = "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: shop\n"
	mutators = header + "pipeline:\n  mutators:\n"

	whole = header + `  annotations: {kpt.dev/bfs-rendering: "True"}
info: {keywords: [a], readinessGates: [{conditionType: b}]}
upstream: {type: git, git: {repo: r, directory: /, ref: main}, updateStrategy: resource-merge}
status: {anything: [1]}
pipeline:
  validators:
  - exec: ./check --name 'two words'
    configPath: ./configs/../check.yaml
  mutators:
  - image: example.com:5000/fn:v1
    tag: 1.10
    configMap: &config {replicas: 3, version: 1.10, on: yes, none: null}
    selectors: [{kind: Pod, labels: {a: 1}}]
    exclude: [{name: b}]
  - {image: fn, tag: ">=1 <2", configMap: *config}
`
)

func TestParse(t *testing.T) {
	t.Parallel()
	config := map[string]string{"replicas": "3", "version": "1.10", "on": "yes", "none": ""}
	want := &kptfile.Kptfile{TopDown: true, Functions: []kptfile.Function{
		{Image: "example.com:5000/fn:1.10", ConfigMap: config, Selection: krm.Selection{
			Match: []krm.Selector{{Kind: "Pod", Labels: map[string]string{"a": "1"}}}, Exclude: []krm.Selector{{Name: "b"}},
		}},
		{Image: "fn:>=1 <2", ConfigMap: config},
		{Exec: "./check --name 'two words'", Command: []string{"./check", "--name", "two words"}, ConfigPath: "check.yaml", IsValidator: true},
	}}
	for name, text := range map[string]string{
		"clean": whole, "Windows": "\ufeff" + strings.ReplaceAll(whole, "\n", "\r\n"), "markers": "# Licence\n---\n" + whole + "---\n",
	} {
		got, err := kptfile.Parse("Kptfile", []byte(text))
		if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(kptfile.Function{})); diff != "" {
			t.Errorf("%s: error %v (-want +got):\n%s", name, err, diff)
		}
	}
}

func TestAFaultHasItsLineAndCause(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"": "the file is empty",
		"apiVersion: kpt.dev/v1alpha1\nkind: Kptfile\n": `line 1: apiVersion is "kpt.dev/v1alpha1", which kpt no longer reads`,
		"apiVersion: kpt.dev/v1\nkind: KptFile\n":       `line 2: kind is "KptFile"`,
		"[a]":                                                           `line 1: kind is ""`,
		header + "---\n" + header:                                       "line 6: a second YAML document",
		header + "  pipeline: {}\n":                                     `line 5: metadata has the unknown field "pipeline"`,
		header + "mutators: []\n":                                       `line 5: the file has the unknown field "mutators"`,
		mutators + "    image: a\n":                                     "line 7: pipeline.mutators is a mapping, not a list",
		mutators + "  - set-labels\n":                                   "line 7: pipeline.mutators[0] is plain text, not a mapping",
		mutators + "  -\n":                                              "line 7: pipeline.mutators[0] names no function",
		mutators + "  - image: a\n    image: b\n":                       `line 8: key "image" appears twice`,
		mutators + "  - image: a\n    exec: b\n":                        "line 7: pipeline.mutators[0] has both image and exec",
		mutators + "  - image: ./a\n":                                   `line 7: pipeline.mutators[0].image is "./a", which is not the name of an image`,
		mutators + "  - image: a\n    tag: a b\n":                       `line 8: pipeline.mutators[0].tag is "a b"`,
		mutators + "  - exec: a 'b\n":                                   "which is not a command",
		mutators + "  - image: a\n    selector: []\n":                   `line 8: pipeline.mutators[0] has the unknown field "selector"`,
		mutators + "  - image: a\n    exclude: [{kinds: b}]\n":          `pipeline.mutators[0].exclude[0] has the unknown field "kinds"`,
		mutators + "  - image: a\n    configMap: {b: [c]}\n":            "line 8: pipeline.mutators[0].configMap.b is a list",
		mutators + "  - image: a\n    configPath: b/../../c\n":          `line 8: pipeline.mutators[0].configPath is "b/../../c", which is outside the package`,
		mutators + "  - image: a\n    configPath: /c\n":                 "which is outside the package",
		mutators + "  - {image: a, configPath: b, configMap: {c: d}}\n": "has both configMap and configPath",
	} {
		if _, err := kptfile.Parse("Kptfile", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q, for:\n%s", err, want, text)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(whole))
	f.Fuzz(func(t *testing.T, data []byte) {
		k, err := kptfile.Parse("Kptfile", data)
		if err != nil {
			return
		}
		for _, function := range k.Functions {
			if (function.Image == "") == (len(function.Command) == 0) || strings.HasPrefix(function.ConfigPath, "../") {
				t.Errorf("accepted %+v", function)
			}
		}
	})
}
