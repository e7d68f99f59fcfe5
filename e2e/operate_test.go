//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestPauseAndResume(t *testing.T) {
	c := newCluster(t).start()
	c.define("work", blockUntilReleased)
	begun := c.submit("work", "begun")
	c.runs(1)

	c.equal("pause", c.succeeds("", "pause", "work"), "function work paused\n")
	old := c.submit("work", "old")
	c.define("work", "cat; printf ' anew'")
	renewed := c.submit("work", "new")
	c.release("all")
	c.ends(begun, succeeded, "")
	c.ends(c.submit("work", "late", client.WithDeadline(500*time.Millisecond)), failed, "DeadlineExceeded")
	for _, id := range []string{old, renewed} {
		c.equal("why it waits", c.job(id).GetError().GetReason(), "Paused")
	}
	c.mentions(strings.Join(strings.Fields(c.succeeds("", "functions")+c.succeeds("", "status")), " "), "work 2 0 ", " Paused api", "Queued jobs: 2", "Paused: work")

	// The pause outlasts the definition, and can still be found and ended.
	c.succeeds("", "delete", "work")
	c.mentions(c.succeeds("", "functions", "-o", "json"), `"source": "deleted"`, `"supersededQueued": 2`)
	c.mentions(c.succeeds("", "resume", "work", "-o", "json"), `"function": "work"`)
	c.equal("the outputs", string(c.ends(old, succeeded, "").Output)+", "+string(c.ends(renewed, succeeded, "").Output), "old, new anew")

	c.fails(2, "pause wor", `"wor"`, "fnfleet functions")
	c.fails(2, "pause", "usage")
	c.apply(header("profile") + "  matches: [{image: '*'}]")
	c.fails(2, "pause profile", "is a profile")
}

func TestASchedulerRepairsAPauseThatWasCutShort(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("work", "cat")
	c.succeeds("", "pause", "work")
	id := c.submit("work", "a")
	// This is a resume whose dispatcher died before it reached the pool.
	testkit.Check(t, c.redis.HDel(c.ctx, "fnfleet:{default}:paused", "work").Err())
	c.ends(id, succeeded, "")
}

func TestLookingAtAJobAndAFleet(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 1)
	c.define("broken", `echo "the reason" >&2; `+blockUntilReleased+"; exit 4")
	id := c.submit("broken", "a")
	c.runs(1)
	following := c.follow("logs", "-f", id)
	following.prints("the reason\n")
	c.equal("the log so far", c.succeeds("", "logs", id), "the reason\n")
	c.release("a")
	testkit.Eventually(t, "it ends", following.Exited)

	c.equal("logs", c.succeeds("", "logs", id), "the reason\n")
	c.mentions(c.succeeds("", "logs", id, "-o", "json"), `"log": "the reason\n"`)
	c.mentions(c.succeeds("", "describe", id), "failed", "POD START", c.job(id).GetPod(), "FunctionFailed: function broken exited with code 4")
	testkit.Eventually(t, "the failure is counted", func() bool { return strings.Contains(c.succeeds("", "status"), "broken: 1 of 1 jobs") })
	c.mentions(c.succeeds("", "status"), "log ends: the reason")
	c.mentions(c.succeeds("", "functions"), "FunctionFailed")
	c.mentions(c.succeeds("", "jobs", "-ojson"), `"id": "`+id)
	c.mentions(c.cli("", "jobs", "--function", "borken").stderr, "No function is named borken")
	c.fails(2, "describe broken", "jobs --function broken")
	c.fails(2, "jobs broken", "write --function broken")
	c.fails(2, "funtions", "write functions")
	c.fails(2, "jobs --stat failed", "write --state")
	c.fails(3, "status --server "+strings.TrimPrefix(c.dispatchers[0].http, "http://"), "plain HTTP")
	c.mentions(c.succeeds("", "version"), "Version:", "Server:")
	c.mentions(c.succeeds("", "workers", "--all-roles"), "dispatcher", "scheduler")

	c.workers[0].Stop(syscall.SIGTERM)
	var listed struct{ Members []struct{ Roles []string } }
	testkit.Check(t, json.Unmarshal([]byte(c.succeeds("", "workers", "-o", "json")), &listed))
	c.equal("the workers", fmt.Sprint(listed.Members), "[{[worker]}]")
}

func TestStatusSaysWhyAFunctionIsBehind(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("slow", blockUntilReleased, "pods: {max: 1, concurrency: 1}")
	for _, input := range []string{"a", "b", "c"} {
		c.submit("slow", input)
	}
	c.follow("status", "--watch").prints(`Behind: +slow, by \d+s: 2 jobs wait, as all its slots are in use; raise pods.max`)
	c.mentions(c.succeeds("", "functions")+c.succeeds("", "functions", "-o", "json"), " Behind ", `"behind": "all its slots`)
	c.release("all")
	testkit.Eventually(t, "it has caught up", func() bool { return !strings.Contains(c.succeeds("", "status"), "Behind") })
}

// follower is a command that goes on. Its output and its errors are in a file.
type follower struct {
	*testkit.Process
	c    *cluster
	path string
}

func (c *cluster) follow(args ...string) follower {
	out := testkit.Must(os.CreateTemp(c.dir, "out"))
	defer func() { _ = out.Close() }()
	cmd := c.command("", args...)
	cmd.Stdout, cmd.Stderr = out, out
	return follower{testkit.Start(c.t, cmd), c, out.Name()}
}

func (f follower) output() string { return string(testkit.Must(os.ReadFile(f.path))) }

func (f follower) prints(pattern string) {
	f.c.t.Helper()
	testkit.Eventually(f.c.t, fmt.Sprint(f.Args[1:], " prints ", pattern), func() bool { return regexp.MustCompile(pattern).MatchString(f.output()) })
}

func TestWatches(t *testing.T) {
	c := newCluster(t).startSized(2, 1, 1)
	c.define("gated", blockUntilReleased, "pods: {max: 1}")
	before := c.submit("gated", "a")
	c.runs(1)
	jobs, ended := c.follow("jobs", "--watch"), c.follow("jobs", "-w", "--state", "succeeded", "-o", "json")
	pods, functions, status := c.follow("pods", "-w"), c.follow("functions", "-w"), c.follow("status", "-w", "-o", "json")
	jobs.prints(before + " +gated +running")
	pods.prints("gated +ready +1 +1")
	functions.prints("gated +0 +1 +1")
	status.prints(`"running":1`)

	c.release("all")
	jobs.prints(before + " +gated +succeeded")
	ended.prints(before)
	functions.prints("gated +0 +0 +1")

	// What happens while the dispatcher is away is shown when it is back.
	c.dispatchers[0].Stop(syscall.SIGKILL)
	jobs.prints("interrupted")
	c.fleet = c.other
	during := c.submit("gated", "b")
	c.ends(during, succeeded, "")
	c.add("dispatcher", "FNFLEET_LISTEN="+c.dispatchers[0].grpc)
	jobs.prints(during + " +gated +succeeded")
	ended.prints(during)
	c.succeeds("", "delete", "gated")
	pods.prints(`gated-\w+ +\(gone\)`)

	for _, f := range []follower{jobs, ended, pods, functions, status} {
		if code := f.Stop(syscall.SIGINT); code != 0 {
			t.Errorf("%v exited with %d", f.Args, code)
		}
	}
	if out := jobs.output(); strings.Count(out, "FUNCTION") != 1 || strings.Count(out, before) != 2 || strings.Count(functions.output(), "starlark") != 1 {
		t.Errorf("a watch repeats itself:\n%s\n%s", out, functions.output())
	}
	if out := ended.output(); strings.Count(out, `{"id":`) != 2 || strings.Contains(out, `"state":"running"`) {
		t.Errorf("want a line for each job that succeeded, got:\n%s", out)
	}
	c.fails(3, "pods --watch --server "+c.deadAddress(), "cannot reach")
}
