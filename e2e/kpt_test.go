//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// kpt runs the real kpt in the cluster's folder. For exec functions it needs no Docker and opens no connection.
func (c *cluster) kpt(args ...string) outcome {
	c.t.Helper()
	testkit.Check(c.t, os.MkdirAll(c.path("tmp"), 0o700))
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(c.ctx, "kpt", args...)
	cmd.Dir, cmd.Env = c.dir, environment(c.path("tmp"), "PATH="+binDir+":"+os.Getenv("PATH"), "KUBECONFIG="+os.DevNull, "DOCKER_HOST=unix://"+c.path("no-docker"))
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		c.t.Fatalf("%v; install kpt 1.0.0-beta.56 or later", err)
	}
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// saysOnce checks that text has each of the messages exactly once.
func (c *cluster) saysOnce(text string, messages ...string) {
	c.t.Helper()
	for _, message := range messages {
		if n := strings.Count(text, message); n != 1 {
			c.t.Errorf("%q is there %d times, want once:\n%s", message, n, text)
		}
	}
}

func TestKptRunsFunctions(t *testing.T) {
	const (
		service = "# The shop.\n" + shopService + "  namespace: old # kpt-set: ${namespace}\n"
		kptfile = "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata:\n  name: shop\n  annotations:\n    config.kubernetes.io/local-config: 'true'\n"
	)
	c := newCluster(t).startSized(1, 1, 1)
	testkit.Check(t, os.Mkdir(c.path("pkg"), 0o700))
	for _, command := range []string{"fnfleet run set-namespace", "fnfleet run set-namespace --server=" + c.dispatchers[0].grpc} {
		for _, tt := range []struct {
			namespace, want, result string
			code                    int
		}{{"prod", "prod", "[info]", 0}, {"", "old", "[error]", 1}} {
			for _, args := range [][]string{
				{"fn", "eval", "pkg", "--exec", command, "--", "namespace=" + tt.namespace},
				{"fn", "render", "pkg", "--allow-exec"},
			} {
				c.write("pkg/service.yaml", service)
				c.write("pkg/Kptfile", kptfile+"pipeline:\n  mutators:\n  - exec: "+command+"\n    configMap: {namespace: '"+tt.namespace+"'}\n")
				got := c.kpt(append([]string{"--truncate-output=false"}, args...)...)
				written := string(testkit.Must(os.ReadFile(c.path("pkg/service.yaml"))))
				if diff := cmp.Diff(strings.Replace(service, "old", tt.want, 1), written); diff != "" || got.code != tt.code {
					t.Errorf("kpt %q: %+v, service.yaml (-want +got):\n%s", args, got, diff)
				}
				// fnfleet's own lines would be in quotes, under "Stderr:".
				c.saysOnce(got.stderr, "Results:")
				c.mentions(got.stderr, "  "+tt.result)
				if strings.Contains(got.stderr, `"`+tt.result) {
					t.Errorf("kpt %q printed the results twice:\n%s", args, got.stderr)
				}
			}
		}
	}

	got := c.kpt("fn", "eval", "pkg", "--exec", "fnfleet run set-namespace --server="+c.deadAddress(), "--", "namespace=prod")
	c.saysOnce(got.stderr, "cannot reach a dispatcher", "Exit code: 3")
}

// Only kpt shows the results in a function's output, so everywhere else they are on standard error.
func TestAFailureIsExplainedOnce(t *testing.T) {
	const cause = "no owner"
	c := newCluster(t)
	testkit.Check(t, os.Mkdir(c.path("pkg"), 0o700))
	c.write("pkg/service.yaml", shopService)
	script := c.write("validate", "#!/bin/sh\ncat\necho 'results: [{severity: error, message: "+cause+"}]'\nexit 1\n")

	for caller, got := range map[string]outcome{
		"kpt":       c.kpt("fn", "eval", "pkg", "--exec", "fnfleet run "+script),
		"kustomize": c.kustomizeWith("transformers", "{path: fnfleet, args: [run, '"+script+"']}", "Validate", "spec: {}"),
		"a pipe":    c.cli(c.kpt("fn", "source", "pkg").stdout, "run", script),
	} {
		if got.code != 1 {
			t.Errorf("under %s: got %+v, want exit code 1", caller, got)
		}
		c.saysOnce(got.stderr, cause, "exited with code 1")
	}
}
