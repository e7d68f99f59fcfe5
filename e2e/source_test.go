//go:build e2e

package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

type files = map[string]string

func asJSON(value any) string { return string(testkit.Must(json.Marshal(value))) }

// sourceManifest defines a function with source. Each of fields is a line of its spec.
func sourceManifest(name, runtime, source string, fields ...string) string {
	return header(name) + "  " + strings.Join(append(fields, "runtime: "+runtime, "source: "+source), "\n  ") + "\n"
}

func inline(content files) string { return "{inline: " + asJSON(content) + "}" }

func nodeHandler(body string) string {
	return inline(files{"handler.js": "exports.main = async (event, context) => {\n" + body + "\n}"})
}

func zipOf(content files) []byte {
	var archive bytes.Buffer
	w := zip.NewWriter(&archive)
	for name, text := range content {
		testkit.Must(testkit.Must(w.Create(name)).Write([]byte(text)))
	}
	_ = w.Close() // it writes to memory
	return archive.Bytes()
}

func (c *cluster) writeTree(dir string, content files) string {
	for name, text := range content {
		testkit.Check(c.t, os.MkdirAll(filepath.Dir(c.path(dir+"/"+name)), 0o755))
		c.write(dir+"/"+name, text)
	}
	return c.path(dir)
}

func (c *cluster) awaitBuild(name, what string, holds func(*fnfleetv1.Build) bool) (resp *fnfleetv1.GetBuildResponse) {
	c.t.Helper()
	defer func() {
		if c.t.Failed() {
			c.t.Logf("the build: %v", resp)
		}
	}()
	testkit.Eventually(c.t, name+" "+what, func() bool {
		resp = testkit.Must(c.other.API().GetBuild(c.ctx, &fnfleetv1.GetBuildRequest{Name: name}))
		return holds(resp.GetBuild())
	})
	return resp
}

// awaitRelease waits until a function's definition takes the calls, at a commit if it has any.
func (c *cluster) awaitRelease(name, commit string) *fnfleetv1.GetBuildResponse {
	c.t.Helper()
	return c.awaitBuild(name, "is released", func(b *fnfleetv1.Build) bool {
		return b.GetPhase() == fnfleetv1.BuildPhase_BUILD_PHASE_READY && b.GetServingCommit() == commit
	})
}

// awaitFailure waits until a function's source has failed for a reason, which must be given with each of words.
func (c *cluster) awaitFailure(name, reason string, words ...string) *fnfleetv1.GetBuildResponse {
	c.t.Helper()
	resp := c.awaitBuild(name, "fails with "+reason, func(b *fnfleetv1.Build) bool { return b.GetError().GetReason() == reason })
	c.mentions(resp.GetBuild().GetError().GetMessage(), words...)
	return resp
}

func (c *cluster) get(path string) string {
	c.t.Helper()
	return c.expect("GET /fn/"+path, "", http.StatusOK).body
}

func (c *cluster) answers(path, want string) {
	c.t.Helper()
	if got := c.get(path); got != want {
		c.t.Errorf("/fn/%s answered %q, want %q", path, got, want)
	}
}

func (c *cluster) awaitAnswer(path, want string) {
	c.t.Helper()
	testkit.Eventually(c.t, path+" answers "+want, func() bool { return c.get(path) == want })
}

// keepCalling calls until stop. Each call must succeed, with an answer among want.
func (c *cluster) keepCalling(function string, want ...string) (stop func()) {
	var (
		stopped atomic.Bool
		calling sync.WaitGroup
	)
	calling.Go(func() {
		for !stopped.Load() {
			if result, err := c.other.Run(c.ctx, function, nil); err != nil || !slices.Contains(want, string(result.Output)) {
				c.t.Errorf("a call under load got %v, %v; want one of %q", result, err, want)
				return
			}
		}
	})
	stop = func() {
		stopped.Store(true)
		calling.Wait()
	}
	c.t.Cleanup(stop)
	return stop
}

func (c *cluster) function(name string) *fnfleetv1.Function {
	functions := testkit.Must(c.other.API().ListFunctions(c.ctx, &fnfleetv1.ListFunctionsRequest{})).GetFunctions()
	return functions[slices.IndexFunc(functions, func(f *fnfleetv1.Function) bool { return f.GetName() == name })]
}

func TestInlineHandlers(t *testing.T) {
	c := newCluster(t).startSized(2, 1, 2, "FNFLEET_GENERIC_PODS=0")

	c.part("Node, with a CloudEvent and variables", func(c *cluster) {
		c.apply(sourceManifest("node", "nodejs",
			nodeHandler(`return [event.data.name, event["ce-type"], context["function-name"], context.timeout, process.env.LATE, new Date(0).getHours()].join(" ")`),
			"timeout: 7s", "env: [{name: LATE, value: späť}, {name: TZ, value: Asia/Tokyo}]"))
		// The call waits for the first release.
		got := c.request(c.dispatchers[1], "POST /fn/node", `{"name": "Zoë"}`,
			"Content-Type", "application/json", "Ce-Type", "order.made", "Ce-Specversion", "1.0", "Ce-Id", "1", "Ce-Source", "shop", "Fnfleet-Payload-Limit", "99")
		if want := "Zoë order.made node 7 späť 9"; got.body != want {
			c.t.Errorf("got %+v, want %q", got, want)
		}
	})

	c.part("Python, by gRPC", func(c *cluster) {
		c.apply(sourceManifest("python", "python", inline(files{
			"app.py":    "import words\ndef greet(event, context):\n    r = event['extensions']['request']\n    return f'{words.HI} {r.method} {r.path} {event.data}'\n",
			"words.py":  "HI = 'hello'\n",
			"README.md": "not code",
		}), "handler: app.greet"))
		result := testkit.Must(c.fleet.Run(c.ctx, "python", []byte("you"), client.WithRequest("PUT", "/a", http.Header{"Content-Type": {"text/plain"}})))
		if got := string(result.Output); got != "hello PUT /a you" || result.Job.GetHttp().GetStatus() != http.StatusOK {
			c.t.Errorf("got %q in %v", got, result.Job)
		}
	})

	c.part("a throw is the function's own answer, and its stack the job's log", func(c *cluster) {
		c.apply(sourceManifest("throws", "nodejs", nodeHandler(`throw new Error("no stock")`)))
		id := c.expect("GET /fn/throws", "", http.StatusInternalServerError).header.Get("Fnfleet-Job-Id")
		c.mentions(string(c.ends(id, failed, fnfleetv1.ReasonFunctionFailed).Job.GetLog()), "no stock", "handler.js:2")
	})

	c.part("an edit that does not load takes nothing away", func(c *cluster) {
		c.apply(sourceManifest("edited", "nodejs", nodeHandler(`return process.env.SAYS`), "env: [{name: SAYS, value: one}]"))
		c.awaitRelease("edited", "")
		stop := c.keepCalling("edited", "one", "three")
		c.apply(sourceManifest("edited", "nodejs", nodeHandler(`return )`), "env: [{name: SAYS, value: two}]"))
		c.awaitFailure("edited", fnfleetv1.ReasonLoadFailed, "handler.js:2")
		c.answers("edited", "one")
		c.mentions(c.succeeds("", "status"), "edited: the handler did not load", "still serves")
		c.apply(sourceManifest("edited", "nodejs", nodeHandler(`return process.env.SAYS`), "env: [{name: SAYS, value: three}]"))
		c.awaitAnswer("edited", "three")
		stop()
		c.awaitPods("edited", 1)
	})

	c.part("a function that gives up its source forgets its release", func(c *cluster) {
		c.apply(sourceManifest("fickle", "nodejs", nodeHandler(`return "source"`)))
		c.answers("fickle", "source")
		c.define("fickle", "printf command")
		testkit.Eventually(c.t, "the release is forgotten", func() bool { return !c.redis.HExists(c.ctx, "fnfleet:{default}:catalog:builds", "fickle").Val() })
		_, err := c.fleet.API().GetBuild(c.ctx, &fnfleetv1.GetBuildRequest{Name: "fickle"})
		c.refused(err, codes.FailedPrecondition, "no source")
	})

	environment := testkit.Must(filepath.Abs("testdata/environment.cjs"))
	command := fmt.Sprintf("command: [node, %q, $(FNFLEET_PORT), $(FNFLEET_CODE)]", environment)
	const fissionHandler = `request => request.headers["x-fission-function-name"] + " " + request.url`
	c.part("Fission's protocols", func(c *cluster) {
		c.apply(sourceManifest("v1", "fission-v1", inline(files{"-": "module.exports = " + fissionHandler}), command))
		c.apply(sourceManifest("v2", "fission-v2", inline(files{"a.js": "exports.b = " + fissionHandler, "other.js": ""}), command, "handler: a.b"))
		c.apply(sourceManifest("unloaded", "fission-v2", inline(files{"-": "\n\n)"}), command))
		c.apply(sourceManifest("v1-folder", "fission-v1", inline(files{"a.js": "", "b.js": ""}), command))
		c.awaitFailure("v1-folder", fnfleetv1.ReasonLoadFailed, "one file")
		c.answers("v1", "v1 /")
		c.answers("v2/x?y", "v2 /x?y")
		c.awaitFailure("unloaded", fnfleetv1.ReasonLoadFailed, "500", "SyntaxError", "deployarchive:3")
	})

	c.part("a Fission builder", func(c *cluster) {
		c.apply(sourceManifest("built", "fission-v2", inline(files{"text": "by a builder", "build.sh": "#!/bin/sh\necho at work\n" +
			`echo "module.exports = () => '$(cat "$SRC_PKG/text") $WHO'" >"$DEPLOY_PKG"`}), command, "build: {command: [./build.sh], env: [{name: WHO, value: of ours}]}"))
		c.answers("built", "by a builder of ours")
		if log := c.succeeds("", "build-log", "built"); log != "at work\n" {
			c.t.Errorf("the log is %q", log)
		}
	})
}

func TestGenericPods(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 2)
	const handler = `globalThis.seen = [...(globalThis.seen ?? []), context["function-name"]]; return process.env.FNFLEET_POD + " " + globalThis.seen`
	c.apply(sourceManifest("first", "nodejs", nodeHandler(handler)))
	c.awaitRelease("first", "")

	// Each takes a pod that waited, has it alone, and leaves another in its place.
	for _, name := range []string{"second", "third"} {
		waiting := c.awaitPods("generic_nodejs", 2)
		c.fails(2, "pause generic_nodejs", "fnfleet functions")
		c.apply(sourceManifest(name, "nodejs", nodeHandler(handler), "env: [{name: OWN, value: "+name+"}]"))
		pod, seen, _ := strings.Cut(c.get(name), " ")
		if !slices.Contains(waiting, pod) || seen != name || slices.Contains(c.awaitPods("generic_nodejs", 2), pod) {
			t.Errorf("%s ran on %s, which has seen %s; the generic pods were %v", name, pod, seen, waiting)
		}
	}

	// A pod that died as it waited costs no call.
	c.apply(sourceManifest("once", "nodejs", nodeHandler(handler), "pods: {maxCalls: 1}"))
	c.get("once")
	for _, pod := range c.awaitPods("generic_nodejs", 2) {
		testkit.Check(t, c.backend.Delete(c.ctx, pod))
	}
	if first, second := c.get("once"), c.get("once"); first == second || !strings.HasSuffix(second, " once") {
		t.Errorf("two calls got %q and %q, want a pod each", first, second)
	}

	// To the backend, a pod that has code may still be generic. An emptied registry must not take it for that.
	c.awaitPods("generic_nodejs", 2)
	used := c.awaitPods("second", 1)[0]
	testkit.Check(t, c.redis.FlushAll(c.ctx).Err())
	c.apply(sourceManifest("fourth", "nodejs", nodeHandler(handler), "pods: {generic: 6}"))
	if slices.Contains(c.awaitPods("generic_nodejs", 6), used) {
		t.Errorf("pod %s is generic again", used)
	}

	testkit.Must(c.fleet.API().DeleteFunction(c.ctx, &fnfleetv1.DeleteFunctionRequest{Name: "fourth"}))
	testkit.Eventually(t, "no pod is left", func() bool { return len(c.backendPods()) == 0 })
}

func TestDeploy(t *testing.T) {
	c := newCluster(t)
	c.startSized(1, 1, 1, "FNFLEET_GENERIC_PODS=0", "FNFLEET_MAX_PAYLOAD=64KiB", "no_proxy=intranet", "PRIVATE=1", "FNFLEET_SECRETS="+c.writeTree("secrets", files{"fnfleet-packages/.npmrc": "who=the-secret\n"}))

	c.part("a file", func(c *cluster) {
		c.write("hello.py", "import os\ndef main(event, context):\n    return os.environ['SAYS']\n")
		got := c.cli("", "deploy", "hello", "hello.py", "--env", "SAYS=a, b", "--env", "OTHER=1")
		c.mentions(got.stdout+got.stderr, "uploading", "function hello is ready", "/fn/hello")
		c.answers("hello", "a, b")
	})

	c.part("a folder, whose build fails and is fixed", func(c *cluster) {
		manifest := func(script string) string {
			return asJSON(map[string]any{"dependencies": files{"lib": "file:lib"}, "scripts": files{"postinstall": script}})
		}
		tree := files{
			"package.json": manifest(`cat $HOME/.npmrc; echo "[$no_proxy$PRIVATE]"`), "lib/package.json": `{"name": "lib", "version": "1.0.0"}`, "lib/index.js": `module.exports = "local"`,
			"handler.js":            `exports.main = () => require("lib") + " " + require("fs").readdirSync(".", {recursive: true}).filter(name => /npmrc|stale/.test(name)).length`,
			"node_modules/stale.js": "what the author's machine has",
		}
		c.succeeds("", "deploy", "folder", c.writeTree("folder", tree))
		c.answers("folder", "local 0")
		c.mentions(c.succeeds("", "build-log", "folder"), "who=the-secret", "[intranet]")

		// Neither the same source nor a new setting is built again.
		c.succeeds("", "deploy", "folder", "folder", "--env", "A=b")
		if builds := c.jobs(client.Filter{Function: "build_folder"}); len(builds) != 1 {
			c.t.Errorf("there were %d builds", len(builds))
		}

		tree["package.json"] = manifest("echo no disk; exit 7")
		got := c.cli("", "deploy", "folder", c.writeTree("folder", tree))
		if c.mentions(got.stderr, "no disk", "exited with code 7", "still serves"); got.code != 1 {
			c.t.Errorf("the exit code is %d", got.code)
		}
		c.answers("folder", "local 0")
	})

	c.part("Kyma's YAML", func(c *cluster) {
		c.succeeds(`{apiVersion: serverless.kyma-project.io/v1alpha2, kind: Function, metadata: {name: kyma}, spec: {runtime: nodejs22,
			env: [{name: SAYS, value: hello}], source: {inline: {source: "module.exports = {main: () => process.env.SAYS}"}}}}`, "apply", "-f", "-")
		c.answers("kyma", "hello")
	})

	c.part("mistakes", func(c *cluster) {
		c.fails(2, "deploy x nowhere", "nowhere", "file, folder or archive")
		c.fails(2, "deploy x "+c.writeTree("mixed", files{"a.js": "", "b.py": ""}), "--runtime")
		c.fails(2, "deploy Big_Name "+c.write("a.js", ""), "NAME")
		c.fails(2, "deploy x --runtime nodejs "+c.write("escapes.zip", string(zipOf(files{"../outside.js": ""}))), "../outside.js", "outside")
		c.fails(2, "deploy x a.js --runtime fission-v2", "fnfleet: --runtime", "--base-image")
		mounted := c.cli(sourceManifest("mounted", "nodejs", nodeHandler(""), "mounts: [{path: /a, secret: a}]", "build: {command: [echo]}"), "apply", "-f", "-")
		c.mentions(mounted.stderr, "fnfleet: function mounted: spec.mounts needs --backend kubernetes")
		if builds := c.jobs(client.Filter{Function: "build_mounted"}); len(builds) > 0 {
			c.t.Errorf("a function that cannot run was built: %v", builds)
		}
		c.fails(2, "build-log nobody", "no function")
		got := c.cli("", "deploy", "large", c.writeTree("large", files{"handler.js": "", "noise": noise(200 << 10)}))
		c.mentions(got.stderr, "--max-payload")

		_, err := c.fleet.API().ApplyFunction(c.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: sourceManifest("x", "nodejs", "{path: /etc}")})
		c.refused(err, codes.InvalidArgument, "spec.source.path", "fnfleet apply")
		guarded := dial(c.t, c.add("dispatcher", "FNFLEET_ALLOW_COMMANDS=false"))
		_, err = guarded.API().ApplyFunction(c.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: sourceManifest("x", "nodejs", nodeHandler(""))})
		c.refused(err, codes.PermissionDenied, "--allow-commands")
	})
}

func TestDevFollowsAFolder(t *testing.T) {
	c := newCluster(t)
	says := func(word string) files {
		return files{"handler.js": fmt.Sprintf(`exports.main = () => { console.log("said %s"); return %[1]q }`, word)}
	}
	c.writeTree("app", says("one"))
	config := c.write("functions.yaml", sourceManifest("app", "nodejs", "{path: app}"))
	testkit.Check(t, os.Mkdir(c.path("home"), 0o700))
	dev := launch(t, environment(c.path("home")), "dev", "--ephemeral", "--config", config).awaitReady(t)
	c.dispatchers = []*node{dev}

	c.answers("app", "one")
	c.writeTree("app", says("two"))
	c.awaitAnswer("app", "two")
	testkit.Eventually(t, "the function's output is in the log", func() bool { return strings.Contains(dev.log(), "said two") })
	if code := dev.Stop(syscall.SIGINT); code != 0 || len(testkit.Must(os.ReadDir(c.path("home")))) > 0 {
		t.Errorf("it exited with %d, and left %v", code, readTree(c.path("home")))
	}

	c.dispatchers = nil
	c.fails(1, "run broken --config "+c.write("broken.yaml", sourceManifest("broken", "nodejs", nodeHandler("]"))), "handler.js:2")
	if got := c.succeeds("", "run", "app", "--config", config); got != "two" {
		t.Errorf("a private fleet answered %q", got)
	}
}
