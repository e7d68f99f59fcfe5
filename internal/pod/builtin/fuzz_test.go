package builtin_test

import (
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// These run in the worker's own process. Whatever they are given, they answer with a list that reports any error.
func FuzzInProcess(f *testing.F) {
	f.Add(input(2, "new"))
	f.Add([]byte(header + `
- {apiVersion: v1, kind: Namespace, metadata: {name: old}}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: a, namespace: old, annotations: {config.kubernetes.io/depends-on: /namespaces/old/Pod/b}}, subjects: [{kind: ServiceAccount, namespace: old}]}
functionConfig: {apiVersion: fn.kpt.dev/v1alpha1, kind: SetNamespace, namespace: new, namespaceMatcher: old}`))
	f.Add([]byte(header + `
- {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {tag: "x:v2", n: &n 1}}
- {apiVersion: v1, kind: Pod, metadata: {name: b, labels: {c: d}}, spec: {containers: [{name: e, image: "f:v1", port: *n}]}}
functionConfig:
  apiVersion: fn.kpt.dev/v1alpha1
  kind: ApplyReplacements
  replacements:
  - source: {name: a, fieldPath: data.tag, options: {delimiter: ":", index: 1}}
    targets:
    - select: {kind: Pod, labelSelector: c=d}
      reject: [{name: a}]
      fieldPaths: ["spec.containers.[name=e].image", spec.containers.0.args.0, "spec.containers.*.g"]
      options: {delimiter: ":", index: 1, create: true}`))
	f.Add([]byte(header + `
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: a, labels: &l {b: c}}, spec: {jobTemplate: {spec: {template: {metadata: {labels: *l}}}}}}
- {apiVersion: apps/v1, kind: StatefulSet, spec: {volumeClaimTemplates: [{}], template: {spec: {topologySpreadConstraints: [{labelSelector: null}]}}}}
functionConfig: {apiVersion: fn.kpt.dev/v1alpha1, kind: SetLabels, labels: {b: d}}`))
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, name := range []string{
			"set-namespace", "apply-replacements", "set-labels", "set-namespace:v0.4.1", "apply-replacements:v0.1.1", "set-labels:v0.2.1",
		} {
			output, failure := lookup(t, name)(t.Context(), input, io.Discard)
			if output == nil && failure != nil {
				continue // not even the input can be written
			}
			results, err := krm.Inspect(output)
			if err != nil {
				t.Fatalf("%s: %v in\n%s", name, err, output)
			}
			// Like its image, the stand-in for set-namespace reports a duplicate as an error and succeeds.
			isFailure := func(r krm.Result) bool {
				return r.Severity == krm.SeverityError && !strings.HasPrefix(r.Message, "two resources now have")
			}
			if slices.ContainsFunc(results, isFailure) != (failure != nil) {
				t.Fatalf("%s: the error is %v, and the results are %v", name, failure, results)
			}
		}
	})
}
