//go:build e2e

package images

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/gitkit"
	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

var sourceScenarios = []scenario[fleet]{
	{"an image that serves HTTP", servesHTTP},
	{"Python source, on a read-only root", runsPython},
	{"Node source is built, and takes a generic pod", runsNode},
}

var kubeSourceScenarios = []scenario[kube]{
	{"a push and a changed Secret roll a function under load", rollsSource},
	{"bad source shows in conditions", reportsBadSource},
}

// needNode pushes the runtime's image, once.
func (f fleet) needNode() { f.node.Do(func() { f.push(f.t, "node:test", imagekit.Node(f.t)) }) }

// sourceManifest defines a function with source. Each of fields is a line of its spec.
func sourceManifest(name, runtime, source string, fields ...string) string {
	return fmt.Sprintf("apiVersion: fnfleet.dev/v1alpha1\nkind: Function\nmetadata: {name: %s}\nspec:\n  runtime: %s\n  source: %s\n  %s\n",
		name, runtime, source, strings.Join(fields, "\n  "))
}

func inline(files map[string]string) string {
	return "{inline: " + string(testkit.Must(json.Marshal(files))) + "}"
}

func nodeHandler(expression string) string {
	return inline(map[string]string{"handler.js": "exports.main = (event) =>\n" + expression})
}

// withDependency is a Node function that answers with an expression, in which word comes from a local dependency.
func withDependency(word, expression string) map[string]string {
	return map[string]string{
		"handler.js": "const word = require('word')\nexports.main = () => " + expression, "package.json": `{"dependencies": {"word": "file:word"}}`,
		"word/package.json": `{"name": "word", "version": "1.0.0"}`, "word/index.js": fmt.Sprintf("module.exports = %q", word),
	}
}

// release applies a function with source, and waits until it takes calls. It is deleted when the test ends.
func (f fleet) release(name, runtime, source string, fields ...string) {
	f.t.Helper()
	_, err := f.client.API().ApplyFunction(f.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: sourceManifest(name, runtime, source, fields...)})
	testkit.Check(f.t, err)
	f.t.Cleanup(func() { f.undefine(name) })
	await(f.t, name+" is released", func() bool {
		resp := testkit.Must(f.client.API().GetBuild(f.ctx, &fnfleetv1.GetBuildRequest{Name: name}))
		if resp.GetBuild().GetError() != nil {
			f.t.Fatalf("%v\n%s", resp.GetBuild(), resp.GetLog())
		}
		return resp.GetBuild().GetPhase() == fnfleetv1.BuildPhase_BUILD_PHASE_READY
	})
}

// awaitGeneric returns the names of the generic pods for Node that are ready, once there are n.
func (f fleet) awaitGeneric(n int) (names []string) {
	f.t.Helper()
	await(f.t, "the generic pods are ready", func() bool {
		names = nil
		for _, pod := range f.registered("generic_nodejs") {
			if pod.GetState() == fnfleetv1.PodState_POD_STATE_READY {
				names = append(names, pod.GetName())
			}
		}
		return len(names) == n
	})
	return names
}

func servesHTTP(f fleet) {
	f.push(f.t, "web:v1", imagekit.Spec{Cmd: []string{"httpd", "-f", "-p", "8000", "-h", "/www"}, Files: map[string]string{"/www/page.txt": "a page"}})
	_, err := f.client.API().ApplyFunction(f.ctx, &fnfleetv1.ApplyFunctionRequest{
		Manifest: strings.Replace(manifest("web", "web:v1", "port: 8000"), "stdio", "http", 1),
	})
	testkit.Check(f.t, err)
	f.t.Cleanup(func() { f.undefine("web") })
	for range 2 { // this server closes each connection
		if result := testkit.Must(f.client.Run(f.ctx, "web", nil, client.WithRequest("GET", "/page.txt", nil))); string(result.Output) != "a page" {
			f.t.Errorf("got %q in %v", result.Output, result.Job)
		}
	}
	_, err = f.client.Run(f.ctx, "web", nil, client.WithRequest("GET", "/nothing", nil))
	if job := f.failed(err, fnfleetv1.ReasonFunctionFailed, "404"); job.GetHttp().GetStatus() != http.StatusNotFound {
		f.t.Errorf("got %v", job)
	}
}

func runsPython(f fleet) {
	f.push(f.t, "python:test", imagekit.Python(f.t))
	f.release("snake", "python", inline(map[string]string{
		"handler.py": "import os, tempfile\ndef main(event, context):\n    with tempfile.NamedTemporaryFile() as f:\n        return f'{os.getuid()} {os.path.dirname(f.name)} {event.data.decode()}'\n",
	}), "securityContext: {readOnlyRootFilesystem: true}", "pods: {generic: 0}")
	f.want("snake", "hello", "65532 /tmp hello")
}

func runsNode(f fleet) {
	f.needNode()
	f.release("built", "nodejs", inline(withDependency("local", "word")), "pods: {generic: 1}")
	f.want("built", "", "local")

	waiting := f.awaitGeneric(1)
	f.release("quick", "nodejs", nodeHandler("process.env.FNFLEET_POD"), "pods: {generic: 1}")
	if pod := f.call("quick", ""); !slices.Contains(waiting, pod) || slices.Contains(f.awaitGeneric(1), pod) {
		f.t.Errorf("it ran on %s, want one of %v, and another in its place", pod, waiting)
	}
	if _, isKube := f.deployment.(*cluster); isKube {
		f.awaitPods("quick", 1) // it has been relabelled
	}
}

func rollsSource(k kube) {
	k.needNode()
	git := gitkit.New(k.t, k.host)
	git.ServeSSH(k.host)
	const expression = "word + ' ' + require('fs').readFileSync('/token/value')"
	first := git.Commit(withDependency("one", expression))
	token := func(value string) string { return object("Secret", "token", "stringData: {value: "+value+"}") }
	// This one stays, as other tests' functions are stored there from now on.
	inFunctions.feed(k.t, object("Secret", "fnfleet-artifacts", fmt.Sprintf("stringData: {registryAddress: %q, username: %s, password: %s}", k.private.name+"/code", user, password)), "apply", "-f=-")
	k.apply(token("a") + object("Secret", "git", fmt.Sprintf("stringData: {ssh-privatekey: %q, known_hosts: %q}", git.PrivateKey, git.KnownHosts)) +
		"---\n" + sourceManifest("pushed", "nodejs", fmt.Sprintf("{git: {url: %q, secret: git, interval: 500ms}}", git.SSHURL), "mounts: [{path: /token, secret: token}]"))
	f, _ := k.awaitCondition("pushed", v1alpha1.ConditionUpToDate, "Released")
	if f.Status.Commit != first || !strings.HasPrefix(f.Status.Artifact, k.private.name+"/code/") {
		k.t.Errorf("the status is %+v, want the commit %s, stored at %s", f.Status, first, k.private.name)
	}

	stop := k.load("pushed", "", "one a", "two a", "two b")
	second := git.Commit(withDependency("two", expression))
	k.awaitAnswer("pushed", "", "two a")
	k.apply(token("b"))
	k.awaitAnswer("pushed", "", "two b")

	git.Commit(map[string]string{"package.json": `{"dependencies": {"word": "file:gone.tgz"}}`})
	k.awaitCondition("pushed", v1alpha1.ConditionUpToDate, fnfleetv1.ReasonBuildFailed)
	k.awaitEvent("pushed", fnfleetv1.ReasonBuildFailed)
	if f, _ := k.awaitCondition("pushed", v1alpha1.ConditionReady, "Ready"); f.Status.Commit != second {
		k.t.Errorf("the status has the commit %s, want %s", f.Status.Commit, second)
	}
	stop()
	k.awaitPods("pushed", 1)
}

func reportsBadSource(k kube) {
	k.needNode()
	k.apply(strings.Join([]string{
		sourceManifest("unparsed", "nodejs", nodeHandler("]"), "pods: {generic: 0}"),
		sourceManifest("silent", "nodejs", nodeHandler("event.data?.length ? 'awake' : new Promise(() => {})"), "pods: {generic: 0}", "timeout: 1s", "gracePeriod: 1s"),
		sourceManifest("private", "nodejs", fmt.Sprintf("{git: {url: %q, secret: absent}}", k.barrierURL), "pods: {generic: 0}"),
		sourceManifest("local", "nodejs", "{path: "+filepath.Join(root, "examples")+"}"),
	}, "---\n"))
	_, unloaded := k.awaitCondition("unparsed", v1alpha1.ConditionReady, fnfleetv1.ReasonLoadFailed)
	mentions(k.t, unloaded.Message, "handler.js:2", "SyntaxError")
	_, denied := k.awaitCondition("private", v1alpha1.ConditionReady, fnfleetv1.ReasonSourceDenied)
	mentions(k.t, denied.Message, "Secret absent", functionNamespace)
	_, invalid := k.awaitCondition("local", v1alpha1.ConditionAccepted, "Invalid")
	mentions(k.t, invalid.Message, "spec.source.path")

	k.awaitCondition("silent", v1alpha1.ConditionReady, "Ready")
	k.fails("silent", "", fnfleetv1.ReasonTimeout, "did not answer within 1s")
	k.awaitCondition("silent", v1alpha1.ConditionResponsive, fnfleetv1.ReasonTimeout)
	k.want("silent", "hello", "awake")
	k.awaitCondition("silent", v1alpha1.ConditionResponsive, "Answering")
}
