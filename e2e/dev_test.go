//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// devCommand has the home folder of the cluster's command line, and no Redis.
func (c *cluster) devCommand(folder string, args ...string) *exec.Cmd {
	testkit.Check(c.t, os.MkdirAll(c.path(folder), 0o700))
	cmd := c.command("", append([]string{"dev"}, args...)...)
	cmd.Dir, cmd.Env = c.path(folder), append(cmd.Env, "FNFLEET_REDIS=")
	return cmd
}

// dev starts "fnfleet dev" in a working folder, and makes it the cluster's dispatcher.
func (c *cluster) dev(folder string, args ...string) *node {
	c.t.Helper()
	dev := launchCommand(c.t, c.devCommand(folder, args...)).awaitReady(c.t)
	c.dispatchers, c.fleet, c.other = []*node{dev}, dial(c.t, dev), dial(c.t, dev)
	return dev
}

// tokenFile is the one that a dev has named in its log.
func (n *node) tokenFile() string {
	return regexp.MustCompile(`token-file=(\S+)`).FindStringSubmatch(n.log())[1]
}

func TestDevKeepsItsFleetForEachWorkingFolder(t *testing.T) {
	c := newCluster(t)
	config := c.write("filed.yaml", c.manifest("filed", "cat"))
	dev := c.dev("shop", "--config", config)
	c.succeeds("", "apply", "-f", c.write("applied.yaml", c.manifest("gated", blockUntilReleased)+"---\n"+c.manifest("cat", "cat")))
	c.succeeds("", "deploy", "hello", c.write("handler.js", `exports.main = () => "hello " + process.env.WHO`), "--env", "WHO=you")
	done := c.submit("cat", "a secret input", client.WithIdempotencyKey("once"))
	c.ends(done, succeeded, "")
	interrupted := c.submit("gated", "a")
	c.runs(1)
	c.succeeds("", "pause", "cat")
	waiting := c.submit("cat", "waited")

	if said, _ := c.devCommand("shop").CombinedOutput(); !strings.Contains(string(said), "another fnfleet dev runs in this folder") {
		t.Errorf("a second dev in the folder said %q", said)
	}
	dev.Stop(syscall.SIGINT)
	for _, elsewhere := range [][]string{{"bank"}, {"shop", "--ephemeral"}, {"shop", "--fleet", "other"}} {
		other := c.dev(elsewhere[0], elsewhere[1:]...)
		if jobs := c.jobs(client.Filter{}); len(jobs) > 0 || strings.Contains(c.succeeds("", "functions"), "hello") {
			t.Errorf("dev in %v has another's functions, or its jobs %v", elsewhere, jobs)
		}
		other.Stop(syscall.SIGINT)
	}

	dev = c.dev("shop")
	c.answers("hello", "hello you")
	c.succeeds("", "deploy", "hello", "--timeout", "9s")
	c.equal("the output", string(c.ends(done, succeeded, "").Output), "a secret input")
	c.equal("the job of a repeat", c.submit("cat", "a secret input", client.WithIdempotencyKey("once")), done)
	c.equal("why the job waits", c.job(waiting).GetError().GetReason(), fnfleetv1.ReasonPaused)
	c.fails(2, "run filed", `"filed"`) // its file is no longer loaded
	c.runs(2)

	// Everything that is older than the last save outlives SIGKILL.
	late := c.submit("cat", "late", client.WithDelay(time.Millisecond))
	data := regexp.MustCompile(`folder=(\S+)`).FindStringSubmatch(dev.log())[1]
	saved := func() string { return string(testkit.Must(os.ReadFile(data + "/redis.db"))) }
	testkit.Eventually(t, "the job is on disk", func() bool { return strings.Contains(saved(), late[17:]) })
	marker := c.submit("cat", "") // once this is in the file, the transaction before it has been committed
	testkit.Eventually(t, "a later job is on disk", func() bool { return strings.Contains(saved(), marker[17:]) })
	dev.Stop(syscall.SIGKILL)

	c.dev("shop")
	c.succeeds("", "resume", "cat")
	c.release("a")
	for id, want := range map[string]string{interrupted: "a", waiting: "waited", late: "late"} {
		c.equal("the output", string(c.ends(id, succeeded, "").Output), want)
	}
	c.answers("hello", "hello you")
	if mode := testkit.Must(os.Stat(data)).Mode(); mode.Perm() != 0o700 || strings.Contains(saved(), "a secret input") || len(testkit.Must(os.ReadDir(c.path("shop")))) > 0 {
		t.Errorf("the fleet's folder should be private (it is %s), sealed, and outside the working folder", mode)
	}
}

func TestOnlyItsOwnUserDefinesFunctionsInDev(t *testing.T) {
	c := newCluster(t)
	dev := c.dev("work")
	manifest := c.write("shout.yaml", c.manifest("shout", "tr a-z A-Z"))
	c.succeeds("", "apply", "-f", manifest)
	c.succeeds("", "apply", "-f", manifest, "--server", strings.Replace(dev.grpc, "127.0.0.1", "localhost", 1), "--token", "a-token-of-another-fleet")

	// The test's own process has another home folder, as another user has.
	api := c.fleet.API()
	_, applied := api.ApplyFunction(c.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: c.manifest("intruder", "id")})
	_, deleted := api.DeleteFunction(c.ctx, &fnfleetv1.DeleteFunctionRequest{Name: "shout"})
	_, uploaded := api.UploadSource(c.ctx, &fnfleetv1.UploadSourceRequest{})
	for _, err := range []error{applied, deleted, uploaded} {
		c.refused(err, codes.PermissionDenied, "only the user who started")
	}
	c.expect("POST /v1/run?function=shout", "hello", http.StatusOK, "HELLO")

	// Only the fleet's user reads the values of variables, of which DIR is one.
	c.mentions(c.succeeds("", "functions", "-o", "json"), `"value": "`+c.dir)
	listed := testkit.Must(api.ListFunctions(c.ctx, &fnfleetv1.ListFunctionsRequest{Function: "shout"})).GetFunctions()[0].GetManifest()
	for _, shown := range []string{listed, c.expect("GET /v1/functions", "", http.StatusOK).body} {
		if c.mentions(shown, `"DIR"`, "(hidden)"); strings.Contains(shown, c.dir) {
			t.Errorf("a caller with no token reads a variable: %s", shown)
		}
	}

	path := dev.tokenFile()
	c.equal("the mode of the token's file", fmt.Sprint(testkit.Must(os.Stat(path)).Mode()), "-rw-------")
	token := string(testkit.Must(os.ReadFile(path)))
	withToken := testkit.Must(client.New(dev.grpc, client.WithToken(token)))
	defer func() { _ = withToken.Close() }()
	testkit.Must(withToken.API().DeleteFunction(c.ctx, &fnfleetv1.DeleteFunctionRequest{Name: "shout"}))

	// A token is worth nothing once its fleet has stopped.
	dev.Stop(syscall.SIGKILL)
	c.dev("work", "--listen", dev.grpc)
	c.succeeds("", "apply", "-f", manifest)
	stale := metadata.AppendToOutgoingContext(c.ctx, "authorization", "Bearer "+token)
	_, err := c.fleet.API().DeleteFunction(stale, &fnfleetv1.DeleteFunctionRequest{Name: "shout"})
	c.refused(err, codes.PermissionDenied)
}
