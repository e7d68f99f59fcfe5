//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/gitkit"
)

// Each of these is a function in the folder fn that says a word, by way of a dependency beside it.
func nodeSaying(word string) files {
	return files{
		"fn/handler.mjs": "import word from 'word'\nexport const main = () => word\n", "fn/package.json": `{"dependencies": {"word": "file:word"}}`,
		"fn/word/package.json": `{"name": "word", "version": "1.0.0"}`, "fn/word/index.js": fmt.Sprintf("module.exports = %q", word),
	}
}

func pythonSaying(word string) files {
	const wheel = "word-1.0-py3-none-any.whl" // a folder would need a build backend from the internet
	return files{
		"fn/handler.py": "import word\ndef main(event, context):\n    return word.WORD\n", "fn/requirements.txt": "./" + wheel + "\n",
		"fn/" + wheel: string(zipOf(files{
			"word.py": fmt.Sprintf("WORD = %q\n", word), "word-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: word\nVersion: 1.0\n",
			"word-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n", "word-1.0.dist-info/RECORD": "",
		})),
	}
}

func gitSource(url, secret, more string) string {
	return fmt.Sprintf("{git: {url: %q, secret: %s, interval: 200ms, %s}}", url, secret, more)
}

// gitServer starts a Git server, and gives the fleet the Secrets NAME-http and NAME-ssh for it.
func (c *cluster) gitServer(name string) *gitkit.Server {
	git := gitkit.New(c.t, "127.0.0.1")
	git.ServeSSH("127.0.0.1")
	c.writeTree("secrets", files{
		name + "-http/username": git.User + "\n", name + "-http/password": git.Password + "\n",
		name + "-ssh/ssh-privatekey": git.PrivateKey, name + "-ssh/known_hosts": git.KnownHosts,
	})
	return git
}

func newGitCluster(t *testing.T) *cluster {
	t.Helper()
	c := newCluster(t)
	return c.startSized(1, 1, 2, "FNFLEET_GENERIC_PODS=0", "FNFLEET_SECRETS="+c.writeTree("secrets", files{"none/key": ""}))
}

func TestGit(t *testing.T) {
	c := newGitCluster(t)
	for runtime, saying := range map[string]func(string) files{"nodejs": nodeSaying, "python": pythonSaying} {
		c.part(runtime, func(c *cluster) {
			git := c.gitServer(runtime)
			first := git.Commit(saying("one"))
			git.Tag("v1")
			overHTTP, overSSH := runtime+"-http", runtime+"-ssh"
			c.apply(sourceManifest(overHTTP, runtime, gitSource(git.HTTPURL, overHTTP, "ref: main, baseDir: fn")))
			c.apply(sourceManifest(overSSH, runtime, gitSource(git.SSHURL, overSSH, "ref: v1, baseDir: /fn/")))
			for _, name := range []string{overHTTP, overSSH} {
				c.awaitRelease(name, first)
				c.answers(name, "one")
			}

			stop := c.keepCalling(overHTTP, "one", "two")
			c.awaitRelease(overHTTP, git.Commit(saying("two")))
			c.awaitAnswer(overHTTP, "two")
			stop()
			c.answers(overSSH, "one")

			// A commit that leaves the folder as it is needs no build and no pod.
			pods := c.awaitPods(overHTTP, 1)
			c.awaitRelease(overHTTP, git.Commit(files{"README.md": "news"}))
			if builds := c.jobs(client.Filter{Function: "build_" + overHTTP}); len(builds) != 2 || c.awaitPods(overHTTP, 1)[0] != pods[0] {
				c.t.Errorf("there were %d builds for two revisions, and the pods went from %v to %v", len(builds), pods, c.pods(overHTTP))
			}
		})
	}
}

func TestBadGitSources(t *testing.T) {
	c := newGitCluster(t)
	git, other := c.gitServer("good"), c.gitServer("other")
	plain := files{"fn/handler.js": `exports.main = () => "one"`}
	first := git.Commit(plain)
	c.writeTree("secrets", files{"wrong/username": git.User, "wrong/password": "guess", "stranger/key": other.PrivateKey, "stranger/known_hosts": git.KnownHosts, "blind/key": git.PrivateKey})

	for name, bad := range map[string]struct {
		source, reason string
		words          []string
	}{
		"password": {gitSource(git.HTTPURL, "wrong", "baseDir: fn"), fnfleetv1.ReasonSourceDenied, []string{"Secret wrong"}},
		"key":      {gitSource(git.SSHURL, "stranger", ""), fnfleetv1.ReasonSourceDenied, []string{"Secret stranger"}},
		"host":     {gitSource(git.SSHURL, "blind", ""), fnfleetv1.ReasonSourceDenied, []string{"SHA256:", "known"}},
		"secret":   {gitSource(git.HTTPURL, "absent", ""), fnfleetv1.ReasonSourceDenied, []string{"no Secret absent"}},
		"ref":      {gitSource(git.HTTPURL, "good-http", "ref: mian"), fnfleetv1.ReasonSourceNotFound, []string{"mian"}},
		"folder":   {gitSource(git.SSHURL, "good-ssh", "baseDir: nf"), fnfleetv1.ReasonSourceNotFound, []string{"nf", "baseDir"}},
	} {
		c.apply(sourceManifest(name, "nodejs", bad.source))
		c.awaitFailure(name, bad.reason, bad.words...)
		if resp := c.expect("GET /fn/"+name, "", http.StatusBadGateway, bad.words...); resp.field("error", "cause") != bad.reason || strings.Contains(resp.body, "guess") {
			t.Errorf("%s: a call got %s", name, resp.body)
		}
	}

	// Fixing the Secret is enough, and so is a push.
	c.write("secrets/wrong/password", git.Password)
	c.awaitRelease("password", first)
	broken := git.Commit(files{"fn/handler.js": "exports.mian = () => 1", "nf/handler.js": plain["fn/handler.js"]})
	c.awaitRelease("folder", broken)
	if build := c.awaitFailure("password", fnfleetv1.ReasonLoadFailed, `no export "main"`, "mian").GetBuild(); build.GetCommit() != broken || build.GetServingCommit() != first {
		t.Errorf("the build is %v", build)
	}
	c.answers("password", "one")
}

func TestABuildOutlivesItsScheduler(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_GENERIC_PODS=0", "FNFLEET_LEASE_TTL=1s")
	slow := func(word string) string {
		content := files{"word": word, "handler.js": `exports.main = () => require("fs").readFileSync("word")`}
		return sourceManifest("slow", "nodejs", inline(content), fmt.Sprintf("build: {command: [sh, -c, %s], env: [{name: DIR, value: %q}]}", asJSON("exec <word\n"+blockUntilReleased), c.dir))
	}

	// A build that is overtaken is stopped.
	applied := make(chan outcome, 1)
	go func() { applied <- c.cli(slow("old"), "apply", "-f", "-") }()
	overtaken := c.runs(1)[0]
	c.apply(slow("new"))
	if got := testkit.Receive(t, "the first apply to end", applied); got.code != 1 || !strings.Contains(got.stderr, "defined again") {
		t.Errorf("the first apply ended with %+v", got)
	}
	c.runs(2)
	c.awaitDeath(overtaken.pid)

	c.schedulers[0].Stop(syscall.SIGKILL)
	c.add("scheduler")
	c.release("new")
	if log := string(c.awaitRelease("slow", "").GetLog()); len(testkit.Lines(t, c.path("runs"), 2)) != 2 || log != "new" {
		t.Errorf("the builds were %v, and the log is %q", c.runs(2), log)
	}
	c.answers("slow", "new")
}

func TestLostCodeIsFetchedAgain(t *testing.T) {
	c := newCluster(t)
	c.startSized(1, 0, 1, "FNFLEET_GENERIC_PODS=0", "FNFLEET_ARTIFACT_DIR="+c.path("artifacts"))
	c.apply(sourceManifest("inline", "nodejs", nodeHandler(`return "again"`), "pods: {idleTimeout: 0s}"))
	c.awaitRelease("inline", "")
	c.mentions(c.cli("", "deploy", "uploaded", c.write("handler.js", "exports.main = () => 1")).stderr, "no worker is running")
	c.awaitPods("inline", 0)

	c.schedulers[0].Stop(syscall.SIGTERM)
	testkit.Check(t, os.RemoveAll(c.path("artifacts")))
	c.add("scheduler")
	c.add("worker")
	c.awaitFailure("uploaded", fnfleetv1.ReasonArtifactUnavailable, "deploy or apply")
	c.ends(c.submit("inline", ""), succeeded, "")
}
