//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

// writePackage makes a copy of the example package, whose pipeline is these lines.
func (c *cluster) writePackage(dir string, pipeline ...string) {
	c.t.Helper()
	testkit.Check(c.t, os.CopyFS(c.path(dir), os.DirFS("../examples/package")))
	c.write(dir+"/Kptfile", c.read(dir+"/Kptfile")+"pipeline:\n  "+strings.Join(pipeline, "\n  ")+"\n")
}

func (c *cluster) read(name string) string { return string(testkit.Must(os.ReadFile(c.path(name)))) }

// leaves checks that work changes no file below dir.
func (c *cluster) leaves(dir string, work func()) {
	c.t.Helper()
	before := readTree(c.path(dir))
	work()
	if diff := cmp.Diff(before, readTree(c.path(dir))); diff != "" {
		c.t.Errorf("%s has changed (-before +after):\n%s", dir, diff)
	}
}

// sameAsKpt checks that two files are alike, but for the blank lines that kpt drops and the quotes that it keeps from a function.
func (c *cluster) sameAsKpt(ours, theirs string) {
	c.t.Helper()
	plain := strings.NewReplacer("\n\n", "\n", "'", "")
	c.equal(ours, plain.Replace(c.read(ours)), plain.Replace(c.read(theirs)))
}

const toProd = "- {image: set-namespace:v0.4.1, configMap: {namespace: prod}}"

func TestRenderGivesWhatKptDoes(t *testing.T) {
	c := newCluster(t)
	for _, dir := range []string{"ours", "theirs"} {
		c.writePackage(dir, "mutators:", "- {exec: set-team, configMap: {team: all}, selectors: [{kind: Service}]}",
			`- {exec: "sed 's/nginx:1.28/nginx:1.29/'", exclude: [{kind: Kptfile}]}`, "validators:", "- exec: sh -c 'test -n \"$GORACE\" && cat >/dev/null'")
		c.writePackage(dir+"/db", "mutators:", "- {exec: set-team, configMap: {team: data}}")
	}
	if got := c.kpt("fn", "render", "theirs", "--allow-exec"); got.code != 0 {
		t.Fatalf("kpt: %+v", got)
	}
	c.leaves("ours", func() { c.fails(2, "render ours", "ours/Kptfile: line 11", "--allow-exec") })
	cmd := c.command("", "render", "ours", "--allow-exec")
	cmd.Env = append(cmd.Env, "PATH="+binDir+":"+os.Getenv("PATH"))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for _, name := range []string{"deployment.yaml", "service.yaml", "db/deployment.yaml", "db/service.yaml"} {
		c.sameAsKpt("ours/"+name, "theirs/"+name)
	}
	c.mentions(c.read("ours/db/deployment.yaml"), "team: 'data'", "nginx:1.29")
}

func TestRenderChangesAllPackagesOrNone(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("refuse", "cat; echo 'results: [{severity: error, message: no owner, tags: {rule: a}}]'; echo why >&2; exit 4", "protocol: krm")
	c.writePackage("all/a", "mutators:", toProd, "- {image: set-labels, configMap: {tier: web}}", "- exec: cat")
	c.writePackage("all/b", "mutators:", toProd)
	c.writePackage("all/refused", "mutators:", toProd, "validators:", "- image: refuse")
	c.writePackage("all/misspelt", "mutator:", toProd)

	c.leaves("all", func() {
		c.fails(2, "render all/b all/misspelt", "all/misspelt/Kptfile: line 10", `unknown field "mutator"`)
		c.fails(2, "render all all/b", "all/b is inside all")
		c.fails(2, "render all/b -o all/a", "exists")
		c.fails(2, "render all/b -o json", "./json for a folder")

		got := c.cli("", "render", "all/b", "all/refused", "--results-dir", "results")
		c.mentions(got.stderr, "[PASS] all/b: set-namespace:v0.4.1", "[FAIL] all/refused: refuse\n  why\n  [error] no owner",
			"all/refused/Kptfile: line 13", "no file was changed")
		c.mentions(c.read("results/results.yaml"), "kind: FunctionResultList", "pkg: all/refused", "exitCode: 4", "rule: a")
		stale := c.cli("", "render", "--check", "all/b")
		if got.code != 1 || stale.code != 1 {
			t.Errorf("got %+v and %+v, want the exit code 1", got, stale)
		}
		c.equal("the check", stale.stdout, "would be updated all/b/deployment.yaml\nwould be updated all/b/service.yaml\n")

		c.mentions(c.succeeds("", "render", "--dry-run", "all/b"), "--- a/all/b/service.yaml\n+++ b/all/b/service.yaml\n",
			"-  namespace: default\n+  namespace: prod\n")
		c.mentions(c.succeeds("", "render", "all/b", "-o", "unwrap"), "\n---\n# The shop's web front end.\n", "namespace: prod")
		list := c.succeeds("", "render", "all/b", "-o", "stdout")
		c.mentions(c.succeeds(list, "run", "set-labels", "--", "a=b"), "path: service.yaml", "namespace: prod", "# one keeps serving")
		c.succeeds("", "render", "all/b", "-o", "copy")
	})

	c.equal("the changes", c.succeeds("", "render", "--allow-exec", "all/a", "all/b", "./all/a/"),
		"updated all/a/deployment.yaml\nupdated all/a/service.yaml\nupdated all/b/deployment.yaml\nupdated all/b/service.yaml\n")
	c.mentions(c.read("all/a/service.yaml"), "namespace: prod", "  selector:\n    app: shop\n    tier: web\n")
	if diff := cmp.Diff(readTree(c.path("all/b")), readTree(c.path("copy"))); diff != "" {
		t.Errorf("--output wrote other files (-in place +copy):\n%s", diff)
	}
	c.equal("the check", c.succeeds("", "render", "--check", "--allow-exec", "all/a", "all/b"), "")
}

func TestAFailedExecIsNamedAsInItsKptfile(t *testing.T) {
	c := newCluster(t)
	c.writePackage("exits", "mutators:", "- exec: sh -c 'exit 3'")
	c.writePackage("prints", "mutators:", "- exec: echo hello")
	got := c.cli("", "render", "--allow-exec", "exits", "prints")
	c.saysOnce(got.stderr, `exits/Kptfile: line 11: "sh -c 'exit 3'" exited with code 3`, `prints/Kptfile: line 11: "echo hello": output is not a ResourceList`)
}

func TestRunSelectsResources(t *testing.T) {
	c := newCluster(t)
	c.writePackage("pkg")
	c.equal("the changes", c.succeeds("", strings.Fields("run set-labels pkg --match-labels app=shop --exclude-kind Deployment --results-dir out -- a=b")...),
		"updated service.yaml\n")
	c.mentions(c.read("out/results.yaml"), "image: set-labels", "exitCode: 0", "labels added or changed: 2")

	stream := c.read("pkg/service.yaml") + "---\n" + c.read("pkg/deployment.yaml")
	c.saysOnce(c.succeeds(stream, "run", "set-namespace", "--match-kind", "Service", "--", "namespace=prod"), "namespace: prod\n    labels:", "namespace: default\n    labels:")
	c.fails(2, "run set-labels pkg --match-labels app", "KEY=VALUE")
}
