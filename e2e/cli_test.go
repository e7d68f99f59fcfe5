//go:build e2e

package e2e

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

type outcome struct {
	code           int
	stdout, stderr string
}

// command is fnfleet in the test's folder, with "tmp" as its home. It calls the first dispatcher, if there is one.
func (c *cluster) command(stdin string, args ...string) *exec.Cmd {
	testkit.Check(c.t, os.MkdirAll(c.path("tmp"), 0o700))
	cmd := exec.CommandContext(c.ctx, bin("fnfleet"), args...)
	cmd.Dir, cmd.Stdin = c.dir, strings.NewReader(stdin)
	cmd.Env = environment(c.path("tmp"), "FNFLEET_LISTEN=127.0.0.1:0", "FNFLEET_HTTP=127.0.0.1:0", "FNFLEET_REDIS="+c.redisURL)
	if len(c.dispatchers) > 0 {
		cmd.Env = append(cmd.Env, "FNFLEET_SERVER="+c.dispatchers[0].grpc)
	}
	return cmd
}

func (c *cluster) cli(stdin string, args ...string) outcome {
	var stdout, stderr strings.Builder
	cmd := c.command(stdin, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run() // the exit code tells
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// succeeds returns the standard output of a command that must succeed.
func (c *cluster) succeeds(stdin string, args ...string) string {
	c.t.Helper()
	got := c.cli(stdin, args...)
	if got.code != 0 {
		c.t.Fatalf("fnfleet %v: %+v", args, got)
	}
	return got.stdout
}

// fails checks that a command ends with an exit code, and one line that has each of words.
func (c *cluster) fails(code int, line string, words ...string) {
	c.t.Helper()
	got := c.cli("", strings.Fields(line)...)
	if got.code != code || got.stdout != "" || strings.Count(got.stderr, "\n") != 1 {
		c.t.Errorf("fnfleet %s: want exit code %d and one line, got %+v", line, code, got)
	}
	c.mentions(got.stderr, words...)
}

func readTree(dir string) map[string]string {
	files := map[string]string{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, _ error) error {
		content, _ := os.ReadFile(filepath.Join(dir, path))
		files[path] = string(content)
		return nil
	})
	return files
}

func (c *cluster) leftNothing() {
	c.t.Helper()
	if left := readTree(c.path("tmp")); len(left) > 1 {
		c.t.Errorf("files are left behind: %v", left)
	}
}

func TestRunUpdatesAPackageOnlyOnSuccess(t *testing.T) {
	c := newCluster(t)
	testkit.Check(t, os.CopyFS(c.path("pkg"), os.DirFS("../examples/package")))
	want := readTree(c.path("pkg"))
	c.write("functions.yaml", strings.Join([]string{
		c.manifest("validate", failingKRM, "protocol: krm"),
		c.manifest("garbage", "echo '}{'", "protocol: krm"),
		c.manifest("flood", "yes", "protocol: krm"),
		c.manifest("crash", "head -c 100; kill -SEGV $$", "protocol: krm"),
	}, "---\n"))

	got := c.cli("", "run", "validate", "pkg", "--config", "functions.yaml")
	c.mentions(got.stderr, "replicas must be positive\n", "[error] (app.yaml): bad replicas\n", "exited with code 1", "no file was changed")
	if got.code != 1 {
		t.Errorf("a failed function gave exit code %d", got.code)
	}
	c.fails(1, "run garbage pkg --config functions.yaml", "not a ResourceList")
	c.fails(1, "run flood pkg --config functions.yaml", "16 MiB", "--max-payload")
	c.fails(1, "run crash pkg --config functions.yaml", "SIGSEGV")
	if diff := cmp.Diff(want, readTree(c.path("pkg"))); diff != "" {
		t.Fatalf("a failure changed the package:\n%s", diff)
	}

	got = c.cli("", "run", bin("set-team"), "pkg", "--", "team=payments")
	c.mentions(got.stdout, "updated deployment.yaml\n", "updated service.yaml\n")
	c.mentions(got.stderr, "[info] v1/Service default/shop")
	c.write("config.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: config}, data: {namespace: prod}}")
	c.succeeds("", "run", "set-namespace", "pkg", "--fn-config", "config.yaml")
	for _, name := range []string{"deployment.yaml", "service.yaml"} {
		want[name] = strings.Replace(want[name], "  namespace: default\n  labels:\n    app: shop\n", "  namespace: prod\n  labels:\n    app: shop\n    team: 'payments'\n", 1)
	}
	if diff := cmp.Diff(want, readTree(c.path("pkg"))); diff != "" {
		t.Errorf("the package (-want +got):\n%s", diff)
	}
	c.leftNothing()
}

func TestABareBinaryRunsPods(t *testing.T) {
	c := newCluster(t)
	c.write("functions.yaml", c.manifest("shout", "tr a-z A-Z"))
	cmd := c.command("a\x00\xff\r\n", "--config", "functions.yaml", "run", "shout")
	cmd.Path = c.write("fnfleet", string(testkit.Must(os.ReadFile(cmd.Path))))
	if got, err := cmd.Output(); string(got) != "A\x00\xff\r\n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestRunAndDevLeaveNothingBehind(t *testing.T) {
	c := newCluster(t)
	config := c.write("functions.yaml", c.manifest("gated", "echo $PPID >>$DIR/agents; "+blockUntilReleased))
	gone := func(n int) {
		t.Helper()
		c.awaitDeath(c.runs(n)[n-1].pid)
		c.awaitDeath(testkit.Lines(t, c.path("agents"), n)[n-1])
	}

	run := testkit.Start(t, c.command("a", "run", "gated", "--config", config))
	c.runs(1)
	if code := run.Stop(syscall.SIGINT); code == 0 {
		t.Error("an interrupted run succeeded")
	}
	gone(1)
	c.leftNothing()

	for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGKILL} {
		dev := launch(t, environment(c.path("tmp")), "dev", "--ephemeral", "--config", config, "--drain-timeout", "0s").awaitReady(t)
		testkit.Must(dial(t, dev).Submit(c.ctx, "gated", []byte("b")))
		c.runs(2 + i)
		if code := dev.Stop(signal); signal != syscall.SIGKILL {
			c.leftNothing()
			if code != 0 {
				t.Errorf("dev exited with %d", code)
			}
		}
		gone(2 + i)
	}
}

func TestClientCommands(t *testing.T) {
	c := newCluster(t).start()
	c.write("functions.yaml", c.manifest("shout", "tr a-z A-Z")+"---\n"+c.manifest("help", blockUntilReleased))
	c.mentions(c.succeeds("", "apply", "-f", "functions.yaml"), "shout applied", "help applied")
	c.mentions(c.succeeds("", "functions"), "shout", "api", "set-namespace", "builtin")

	id := strings.TrimSpace(c.succeeds("hello", "submit", "shout", "--delay", "1ms"))
	if got := c.succeeds("", "result", id, "--wait") + c.succeeds(" again", "run", "shout"); got != "HELLO AGAIN" {
		t.Errorf("got %q", got)
	}
	c.mentions(c.succeeds("", "result", id, "-o", "json"), `"state": "succeeded"`)
	c.mentions(c.succeeds("", "pods", "--function", "shout"), "shout-", "ready")

	held := strings.TrimSpace(c.succeeds("held", "submit", "help"))
	c.runs(1)
	c.fails(2, "result "+held, "running", "--wait")
	c.mentions(c.succeeds("", "status", "-o=json"), `"running": 1`)
	if got := c.succeeds("", "jobs", "--state", "running"); !strings.Contains(got, held) || strings.Contains(got, id) {
		t.Errorf("running jobs:\n%s", got)
	}
	c.mentions(c.succeeds("", "cancel", held), "cancelled")
	c.fails(1, "result "+held, "cancelled")

	c.succeeds("", "delete", "-f", "functions.yaml")
	c.mentions(c.succeeds("private", "run", "shout", "--config", "functions.yaml"), "PRIVATE") // in spite of FNFLEET_SERVER
	c.fails(2, "run shout", `"shout"`, "fnfleet apply")
	c.fails(2, "delete shout", `"shout"`)
	c.fails(2, "result made-up", "no job")
	c.fails(2, "submit set-namespace "+c.write("big", strings.Repeat("x", 40<<20)), "--max-payload")
}

func TestDevSharesAFleetAndLeavesAtNoCost(t *testing.T) {
	c := newCluster(t).startSized(1, 0, 0)
	c.mentions(c.succeeds("", "status"), "no worker")
	dev := c.add("dev", "FNFLEET_DRAIN_TIMEOUT=200ms")
	c.define("gated", blockUntilReleased, "maxAttempts: 1")
	id := c.submit("gated", "a")
	c.runs(1)
	c.add("worker")
	c.mentions(c.succeeds("", "status", "-o", "json"), `"workers": 2`)

	dev.Stop(syscall.SIGTERM)
	c.release("a")
	c.ends(id, succeeded, "")
}

func TestResultWaitsThroughARestart(t *testing.T) {
	c := newCluster(t).start()
	c.define("gated", blockUntilReleased)
	id := c.submit("gated", "a")
	var output strings.Builder
	cmd := c.command("", "result", id, "--wait")
	cmd.Stdout = &output
	waiting := testkit.Start(t, cmd)
	testkit.Eventually(t, "it waits", func() bool {
		return c.redis.HExists(c.ctx, "asynq:{default."+id[:16]+"}:t:"+id[17:], "inboxes").Val()
	})

	c.dispatchers[0].Stop(syscall.SIGKILL)
	c.add("dispatcher", "FNFLEET_LISTEN="+c.dispatchers[0].grpc)
	c.release("a")
	if testkit.Eventually(t, "it ends", waiting.Exited); output.String() != "a" {
		t.Errorf("it printed %q and exited with %d", &output, cmd.ProcessState.ExitCode())
	}
}

func TestDefinitionsHaveOneOwner(t *testing.T) {
	c := newCluster(t)
	config := c.write("functions.yaml", c.manifest("filed", "printf one"))
	c.start("FNFLEET_CONFIG=" + config)
	c.fails(2, "apply -f "+config, config, "edit that file")
	c.fails(2, "delete filed", config, "--force")

	c.write("functions.yaml", c.manifest("filed", "printf two"))
	testkit.Eventually(t, "the edit is in force", func() bool { return string(c.call("filed", "").Output) == "two" })

	closed := c.add("dispatcher", "FNFLEET_ALLOW_COMMANDS=false")
	c.fails(2, "apply --server "+closed.grpc+" -f "+c.write("new.yaml", c.manifest("new", "cat")), "--allow-commands")
}

// deadAddress returns an address that refuses connections, and that nothing else can take meanwhile.
func (c *cluster) deadAddress() string {
	socket := testkit.Must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))
	c.t.Cleanup(func() { _ = syscall.Close(socket) })
	testkit.Check(c.t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	return fmt.Sprint("127.0.0.1:", testkit.Must(syscall.Getsockname(socket)).(*syscall.SockaddrInet4).Port)
}

func TestBadInputGetsOneLine(t *testing.T) {
	c := newCluster(t)
	taken := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = taken.Close() }()
	nobody := c.deadAddress()
	c.write("broken.yaml", header("fn")+"\tcommand: [cat]\n")
	c.write("unknown.yaml", header("fn")+"  command: [cat]\n  pods: {maximum: 2}\n")
	c.write("empty.yaml", header("fn")+"  protocol: stdio\n")
	c.write("missing.yaml", header("fn")+"  command: [no-such-program]\n")
	testkit.Check(t, os.Mkdir(c.path("pkg"), 0o700))
	c.write("pkg/app.yaml", "apiVersion: v1\nkind: [Service\n")

	c.fails(2, "dev --config broken.yaml", "broken.yaml", "line 5", "spaces")
	c.fails(2, "dispatcher --config unknown.yaml", "unknown.yaml", "line 6", "spec.pods.maximum", "max,")
	c.fails(2, "run fn --config empty.yaml", "empty.yaml", "spec.command")
	c.fails(2, "run fn --config missing.yaml", "no-such-program", "spec.command")
	c.fails(2, "run fn --config absent.yaml", "absent.yaml")
	c.fails(2, "run ./absent", "./absent", "correct the path")
	c.fails(2, "run shout", `"shout"`, "--server", "--config", "./")
	c.fails(2, "run gcr.io/kpt-fn/set-namespace:v0.3.0", "only for v0.4.1", "bare name, set-namespace")
	c.fails(2, "run fn --config empty.yaml --config=missing.yaml", "--config", "twice")
	c.fails(2, "run set-namespace pkg -- namespace=x --timeout 1s", "--timeout", "before")
	c.fails(2, "jobs -o yaml", " -o:", "json")
	c.fails(2, "run set-namespace pkg -- namespace=x", "app.yaml", "line")
	c.fails(2, "run set-namespace pkg namespace=x", "-- namespace=x")
	c.fails(2, "run", "usage")
	c.fails(2, "frobnicate", "unknown command")
	c.fails(2, "worker --colour", "unknown flag --colour")
	c.fails(2, "worker --lease-ttl 5", "--lease-ttl", "unit")
	c.fails(2, "worker --backend cloud", "--backend", "process")
	c.fails(2, "worker --redis localhost:6379", "--redis", "redis://")
	c.fails(2, "dispatcher --listen :0", "--insecure")
	c.fails(3, "worker --redis redis://"+nobody, nobody, "--redis")
	c.fails(3, "dispatcher --listen "+taken.Addr().String(), taken.Addr().String(), "--listen")
	c.fails(3, "dev --http "+taken.Addr().String(), taken.Addr().String(), "--http")
	c.fails(3, "jobs --server "+nobody, nobody, "--server")
	c.leftNothing()
}

// askShell has each shell load the script, and print what it would offer at the end of $LINE.
var askShell = map[string][]string{
	"bash": {"--norc", "-c", `eval "$(fnfleet completion bash)"
		COMP_LINE=$LINE COMP_POINT=${#LINE}; $(complete -p fnfleet | grep -o '_fnfleet') fnfleet "${LINE##*[ =]}"; printf '%s\n' "${COMPREPLY[@]}"`},
	// zsh completes only at a terminal, so this types the line into another zsh.
	"zsh": {"-f", "-c", `zmodload zsh/zpty; zpty z zsh -f -i
		zpty -w z 'autoload compinit; compinit -uD; eval "$(fnfleet completion zsh)"; unsetopt listambiguous; show() { print -r -- "$BUFFER" THE"END" }; zle -N show; bindkey ^T show; echo READ"Y"'
		zpty -r z out '*READY*'; zpty -wn z "$LINE"$'\t\C-t'; zpty -r z out '*THEEND*'; print -r -- "$out"; zpty -d z`},
	"fish": {"--no-config", "-c", `fnfleet completion fish | source; complete -C "$LINE"`},
}

func TestShellsComplete(t *testing.T) {
	c := newCluster(t).startSized(1, 0, 0)
	c.define("shout", "cat")
	id, server := c.submit("shout", ""), c.dispatchers[0].grpc
	for shell, args := range askShell {
		for line, want := range map[string]string{
			"fnfleet doc":                                        "doctor",
			"fnfleet jobs --wat":                                 "--watch",
			"fnfleet dev --backend=ku":                           "kubernetes",
			"fnfleet retry --reason Ti":                          "Timeout",
			"fnfleet completion z":                               "zsh",
			"fnfleet pause --server " + server + " sh":           "shout",
			"fnfleet jobs --server=" + server + " --function sh": "shout",
			"fnfleet logs --server " + server + " " + id[:3]:     id,
		} {
			cmd := exec.CommandContext(c.ctx, shell, args...)
			cmd.Dir, cmd.Env = c.dir, environment(c.dir, "PATH="+binDir+":"+os.Getenv("PATH"), "LINE="+line, "TERM=dumb", "FNFLEET_SERVER="+c.deadAddress())
			if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), want) {
				t.Errorf("%s completes %q with %q, %v; want %s", shell, line, out, err, want)
			}
		}
	}
	// Where a file may stand, the shell is left to offer those.
	for _, line := range []string{"fnfleet submit shout ", "fnfleet apply -f ", "fnfleet run shout -- "} {
		c.equal(line, c.succeeds("", "__complete", line), "")
	}
}
