package render

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A Result is what one function reported, as an item of kpt's FunctionResultList.
type Result struct {
	Image string `yaml:"image,omitempty"`
	Exec  string `yaml:"exec,omitempty"`
	// Package is not in kpt's list, which is about one folder.
	Package  string       `yaml:"pkg,omitempty"`
	Stderr   string       `yaml:"stderr,omitempty"`
	ExitCode int          `yaml:"exitCode"`
	Results  []*yaml.Node `yaml:"results,omitempty"`
}

// ResultsOf returns all the results in a function's output as it wrote them, or nil if that is no ResourceList.
func ResultsOf(output []byte) []*yaml.Node {
	docs, err := krm.Parse(output)
	if err != nil || len(docs) != 1 {
		return nil
	}
	results := krm.Get(docs[0].Content[0], "results")
	if krm.IsMapping(results) {
		results = krm.Get(results, "items") // the legacy shape, {name, items}
	}
	if results == nil {
		return nil
	}
	results, _ = new(krm.Expander).Expand(results) // nil if it fails
	return krm.Elements(results)
}

// WriteResults writes results.yaml into a folder that exists.
func WriteResults(dir string, results []Result, failed bool) error {
	list := struct {
		yaml.ResourceMeta `yaml:",inline"`
		ExitCode          int      `yaml:"exitCode"`
		Items             []Result `yaml:"items,omitempty"`
	}{Items: results}
	list.APIVersion, list.Kind, list.Name = "kpt.dev/v1", "FunctionResultList", "fnresults"
	if failed {
		list.ExitCode = 1
	}
	var text bytes.Buffer
	err := yaml.NewEncoderWithOptions(&text, &yaml.EncoderOptions{SeqIndent: yaml.WideSequenceStyle}).Encode(list)
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "results.yaml"), text.Bytes(), 0o666) //nolint:gosec // less the umask, as for any new file
	}
	if err != nil {
		return fmt.Errorf("write the results: %w", err)
	}
	return nil
}
