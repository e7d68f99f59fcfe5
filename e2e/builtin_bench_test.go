//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

var realSetNamespace = flag.String("set-namespace", "", "compare the built-in with the kpt catalog's set-namespace at this absolute `path`")

// benchResource is as kpt passes one from a package that it fetched.
const benchResource = `- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: app-%[1]d
    namespace: %[2]s
    annotations:
      internal.config.kubernetes.io/path: app-%[1]d.yaml
      internal.kpt.dev/upstream-identifier: apps|Deployment|staging|app-%[1]d
  spec:
    replicas: 2 # one may be draining
    selector:
      matchLabels:
        app: app-%[1]d
    template:
      metadata:
        labels:
          app: app-%[1]d
      spec:
        containers:
        - name: web
          image: nginx:1.28
          ports:
          - containerPort: 80
`

// Each of these moves benchResource to the namespace prod.
var benchConfigs = map[string]string{
	"set-namespace": "{apiVersion: v1, kind: ConfigMap, metadata: {name: prod}, data: {namespace: prod}}",
	"apply-replacements": `{apiVersion: fn.kpt.dev/v1alpha1, kind: ApplyReplacements, replacements: [
    {sourceValue: prod, targets: [{select: {name: app-0}, fieldPaths: [metadata.namespace]}]},
    {source: {name: app-0, fieldPath: metadata.namespace}, targets: [{select: {kind: Deployment}, fieldPaths: [metadata.namespace]}]}]}`,
}

func benchList(function string, resources int, namespace string) []byte {
	list := []byte("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nfunctionConfig: " + benchConfigs[function] + "\nitems:\n")
	for i := range resources {
		list = fmt.Appendf(list, benchResource, i, namespace)
	}
	return list
}

// wantMoved checks that output has the resources of benchList, in prod, with their comments.
func wantMoved(b *testing.B, output []byte, resources int) {
	b.Helper()
	// The catalog's function sorts the items.
	byName := func(data []byte) map[string]any {
		var list struct{ Items []map[string]any }
		testkit.Check(b, yaml.Unmarshal(data, &list))
		items := map[string]any{}
		for _, item := range list.Items {
			items[item["metadata"].(map[string]any)["name"].(string)] = item
		}
		return items
	}
	if diff := cmp.Diff(byName(benchList("", resources, "prod")), byName(output)); diff != "" {
		b.Fatalf("items (-want +got):\n%.4000s", diff)
	}
	if got := strings.Count(string(output), "# one may be draining"); got != resources {
		b.Fatalf("%d of %d comments are left", got, resources)
	}
}

func (c *cluster) caller(function string, resources int) func() []byte {
	input := string(benchList(function, resources, "staging"))
	return func() []byte { return c.call(function, input).Output }
}

func compareBuiltin(b *testing.B, resources, calls int, limit float64) comparison {
	b.Helper()
	needPeer(b, "SET_NAMESPACE", *realSetNamespace)
	input := benchList("set-namespace", resources, "staging")
	return comparison{
		work: fmt.Sprintf("Built-in set-namespace on %d resources (%d bytes)", resources, len(input)),
		sides: []side{
			throughFleet(benchFleet(b).caller("set-namespace", resources)),
			{name: "the catalog's, started", call: func() []byte { return runProcess(*realSetNamespace, input) }},
		},
		check: func(ours, theirs []byte) { wantMoved(b, ours, resources); wantMoved(b, theirs, resources) },
		calls: calls, gap: 50 * time.Millisecond, p50: limit,
	}
}

const maxGrowth = 12

func compareSizes(b *testing.B, function string, resources int) comparison {
	b.Helper()
	c := benchFleet(b)
	return comparison{
		work:  fmt.Sprintf("Built-in %s on %d resources", function, resources),
		sides: []side{throughFleet(c.caller(function, resources)), {name: "a tenth of them", call: c.caller(function, resources/10)}},
		check: func(all, tenth []byte) { wantMoved(b, all, resources); wantMoved(b, tenth, resources/10) },
		calls: rounds, gap: 50 * time.Millisecond, p50: maxGrowth,
	}
}

// BenchmarkBuiltins prints its own report. Run it with "make bench BENCH=Builtins".
func BenchmarkBuiltins(b *testing.B) {
	row(b, "real/1", func(b *testing.B) { b.Helper(); compareBuiltin(b, 1, 200, 0.4).run(b) })
	row(b, "real/1000", func(b *testing.B) { b.Helper(); compareBuiltin(b, 1000, 40, 0.6).run(b) })
	for _, function := range []string{"set-namespace", "apply-replacements"} {
		for _, resources := range []int{1000, 10000} {
			name := fmt.Sprintf("/%s/%d", function, resources)
			row(b, "time"+name, func(b *testing.B) { b.Helper(); compareSizes(b, function, resources).run(b) })
		}
	}
}
