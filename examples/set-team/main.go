// Set-team is an example KRM function, written with kyaml's framework as any
// function for kpt or kustomize would be. It labels resources with the team
// that owns them, which it takes from the key "team" of a ConfigMap.
package main

import (
	"fmt"
	"io"
	"os"

	"sigs.k8s.io/kustomize/kyaml/fn/framework"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/kio/kioutil"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

const (
	teamKey               = "team"
	localConfigAnnotation = "config.kubernetes.io/local-config"
)

func main() {
	os.Exit(run(os.Stdin, os.Stdout, os.Stderr))
}

// run handles one ResourceList and returns the exit code.
func run(stdin io.Reader, stdout, stderr io.Writer) int {
	rw := &kio.ByteReadWriter{Reader: stdin, Writer: stdout, KeepReaderAnnotations: true, OmitReaderAnnotations: true}
	if err := framework.Execute(framework.ResourceListProcessorFunc(setTeam), rw); err != nil {
		_, _ = fmt.Fprintln(stderr, err)
		return 1
	}
	return 0
}

func setTeam(list *framework.ResourceList) error {
	team := list.FunctionConfig.GetDataMap()[teamKey]
	if team == "" {
		list.Results = framework.Results{{
			Severity: framework.Error,
			Message:  "function config has no data.team; pass team=NAME",
		}}
		return list.Results
	}

	for _, item := range list.Items {
		local := item.GetAnnotations()[localConfigAnnotation]
		if local != "" && local != "false" || item.GetLabels()[teamKey] == team {
			continue
		}
		if err := item.PipeE(yaml.SetLabel(teamKey, team)); err != nil {
			return fmt.Errorf("label %s %s: %w", item.GetKind(), item.GetName(), err)
		}
		list.Results = append(list.Results, labelled(item, team))
	}
	return nil
}

func labelled(item *yaml.RNode, team string) *framework.Result {
	result := &framework.Result{
		Severity: framework.Info,
		Message:  fmt.Sprintf("set to %q", team),
		ResourceRef: &yaml.ResourceIdentifier{
			TypeMeta: yaml.TypeMeta{APIVersion: item.GetApiVersion(), Kind: item.GetKind()},
			NameMeta: yaml.NameMeta{Namespace: item.GetNamespace(), Name: item.GetName()},
		},
		Field: &framework.Field{Path: "metadata.labels." + teamKey},
	}
	if path := item.GetAnnotations()[kioutil.PathAnnotation]; path != "" {
		result.File = &framework.File{Path: path}
	}
	return result
}
