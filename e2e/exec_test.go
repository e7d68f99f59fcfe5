//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// kustomize builds dir with fnfleet on its PATH.
func (c *cluster) kustomize(dir string) outcome {
	c.t.Helper()
	testkit.Check(c.t, os.MkdirAll(c.path("tmp"), 0o700))
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(c.ctx, "kustomize", "build", "--enable-alpha-plugins", "--enable-exec", dir)
	cmd.Env = environment(c.path("tmp"), "PATH="+binDir+":"+os.Getenv("PATH"))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		c.t.Fatalf("%v; install kustomize 5 or later", err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// kustomizeWith builds shopService with one function, in a role such as "transformers".
func (c *cluster) kustomizeWith(role, execSpec, kind, fields string) outcome {
	c.write("service.yaml", shopService)
	c.write("kustomization.yaml", "resources: [service.yaml]\n"+role+": [function.yaml]\n")
	c.write("function.yaml", fmt.Sprintf(
		"{apiVersion: fn.kpt.dev/v1alpha1, kind: %s, metadata: {name: fn, annotations: {config.kubernetes.io/function: %q}}, %s}",
		kind, "exec: "+execSpec, fields))
	return c.kustomize(c.dir)
}

const (
	shopService = "apiVersion: v1\nkind: Service\nmetadata:\n  name: shop\n"
	shopInProd  = shopService + "  namespace: prod\n"
)

func TestKustomizeRunsBuiltins(t *testing.T) {
	const (
		copyName = "replacements: [{source: {kind: %s}, targets: [{select: {}, fieldPaths: [metadata.namespace], options: {create: true}}]}]"
		generate = `source: 'ctx.resource_list["items"].append({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "made"}})'`
	)
	tests := []struct{ role, function, kind, fields, want, wantErr string }{
		{"transformers", "set-namespace", "SetNamespace", "namespace: prod", shopInProd, ""},
		{"transformers", "set-namespace", "SetNamespace", "namespace: ''", "", "has no namespace"},
		{"transformers", "apply-replacements", "ApplyReplacements", fmt.Sprintf(copyName, "Service"), shopService + "  namespace: shop\n", ""},
		{"transformers", "apply-replacements", "ApplyReplacements", fmt.Sprintf(copyName, "Pod"), "", "names no resource"},
		{"transformers", "starlark", "StarlarkRun", `source: 'ctx.resource_list["items"][0]["metadata"]["namespace"] = "prod"'`, shopInProd, ""},
		{"generators", "starlark", "StarlarkRun", generate, "apiVersion: v1\nkind: Secret\nmetadata:\n  name: made\n---\n" + shopService, ""},
		{"validators", "starlark", "StarlarkRun", `source: 'fail("no owner")'`, "", "no owner"},
	}
	c := newCluster(t).startSized(1, 1, 1)
	for _, flags := range []string{"", ", '--server=" + c.dispatchers[0].grpc + "'"} {
		for _, tt := range tests {
			args := "run, " + tt.function + flags
			got := c.kustomizeWith(tt.role, "{path: fnfleet, args: ["+args+"]}", tt.kind, tt.fields)
			if diff := cmp.Diff(tt.want, got.stdout); diff != "" || (got.code == 0) != (tt.wantErr == "") {
				t.Errorf("%s among %s: %+v, output (-want +got):\n%s", args, tt.role, got, diff)
			}
			c.mentions(got.stderr, tt.wantErr)
		}
	}
	c.leftNothing()

	got := c.kustomizeWith("transformers", "{path: fnfleet, args: [run, set-namespace, '--server="+c.deadAddress()+"']}", "SetNamespace", "namespace: prod")
	c.mentions(got.stderr, "cannot reach a dispatcher", "exit status 3")
}

// A script is how an older kustomize passes arguments. This one also shows that no variable is needed.
func TestKustomizeRunsAScript(t *testing.T) {
	c := newCluster(t)
	c.write("set-namespace", "#!/bin/sh\nexec env -i "+bin("fnfleet")+" run set-namespace\n")
	if got := c.kustomizeWith("transformers", "{path: ./set-namespace}", "SetNamespace", "namespace: prod"); got.code != 0 || got.stdout != shopInProd {
		t.Errorf("got %+v, want\n%s", got, shopInProd)
	}
}

func TestKustomizeExample(t *testing.T) {
	const want = shopInProd + "spec:\n  ports:\n  - port: 80\n"
	if got := newCluster(t).kustomize("../examples/kustomize"); got.code != 0 || got.stdout != want {
		t.Errorf("got %+v, want\n%s", got, want)
	}
}

// The output has the results whatever the exit code, as kpt reads them from there.
func TestRunIsAnExecFunction(t *testing.T) {
	const list = `apiVersion: config.kubernetes.io/v1
kind: ResourceList
items:
- apiVersion: v1
  kind: Service
  metadata: # kpt-merge: old/shop
    name: shop
    namespace: %s
    annotations:
      internal.config.kubernetes.io/id: '1'
      internal.config.kubernetes.io/path: 'shop.yaml'
functionConfig: {apiVersion: v1, kind: ConfigMap, data: {namespace: %q}}
`
	c := newCluster(t)
	for _, tt := range []struct {
		config, want, severity string
		code                   int
	}{{"prod", "prod", "info", 0}, {"", "old", "error", 1}} {
		got := c.cli(fmt.Sprintf(list, "old", tt.config), "run", "set-namespace")
		output, results, _ := strings.Cut(got.stdout, "results:\n")
		if diff := cmp.Diff(fmt.Sprintf(list, tt.want, tt.config), output); diff != "" || got.code != tt.code {
			t.Errorf("%+v, output (-want +got):\n%s", got, diff)
		}
		c.mentions(results, "severity: "+tt.severity)
	}
	c.leftNothing()
}
