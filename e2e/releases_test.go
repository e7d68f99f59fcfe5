//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// awaitServing waits until a function has a revision serving, in a state.
func (c *cluster) awaitServing(name string, revision int32, state string) (resp *fnfleetv1.ListRevisionsResponse) {
	c.t.Helper()
	testkit.Eventually(c.t, fmt.Sprintf("revision %d of %s serves, in the state %q", revision, name, state), func() bool {
		resp, _ = c.fleet.Revisions(c.ctx, name)
		return resp.GetRelease().GetRevision() == revision && resp.GetRelease().GetState() == state
	})
	return resp
}

func TestARollbackUnderLoadLosesNoJobAndRunsNoneTwice(t *testing.T) {
	c := newCluster(t).start()
	script := func(revision, pause string) string {
		return `read n; echo "$n ` + revision + `" >>$DIR/ran; ` + pause + `printf ` + revision
	}
	c.define("fn", script("1", ""))
	c.define("fn", script("2", "sleep 0.3; "))

	var (
		mu         sync.Mutex
		ids        = map[string]string{} // by input
		inputs     atomic.Int64
		submitting sync.WaitGroup
	)
	submit := func(fleet *client.Client) {
		input := strconv.FormatInt(inputs.Add(1), 10)
		job, err := fleet.Submit(c.ctx, "fn", []byte(input+"\n"))
		if err != nil {
			t.Error(err)
		}
		mu.Lock()
		defer mu.Unlock()
		ids[input] = job.GetId()
	}
	for range 300 {
		submit(c.fleet)
	}
	testkit.Lines(t, c.path("ran"), 4)
	for _, fleet := range []*client.Client{c.fleet, c.other} {
		submitting.Go(func() {
			for range 150 {
				submit(fleet)
			}
		})
	}
	c.mentions(c.succeeds("", "rollback", "fn"), "runs revision 1", "waiting jobs have moved")
	late := c.jobs(client.Filter{State: queued})
	submitting.Wait()

	ranOn, counts := map[string]string{}, map[string]int64{}
	for input, id := range ids {
		result := c.ends(id, succeeded, "")
		if ranOn[input] = string(result.Output); fmt.Sprint(result.Job.GetRevision()) != ranOn[input] {
			t.Errorf("revision %s ran %v", ranOn[input], result.Job)
		}
		counts[ranOn[input]]++
	}
	for line := range strings.Lines(string(testkit.Must(os.ReadFile(c.path("ran"))))) {
		input, revision, _ := strings.Cut(strings.TrimSpace(line), " ")
		if ranOn[input] != revision {
			t.Errorf("job %s has a further run, on revision %s", input, revision)
		}
		delete(ranOn, input)
	}
	for _, job := range late {
		if c.job(job.GetId()).GetRevision() != 1 {
			t.Errorf("job %s waited at the rollback, and ran on the bad revision", job.GetId())
		}
	}
	if len(ranOn) > 0 || len(late) == 0 || counts["2"] == 0 {
		t.Errorf("%d jobs never ran, %d waited at the rollback, and the revisions ran %v", len(ranOn), len(late), counts)
	}
	for _, r := range c.awaitServing("fn", 1, fnfleetv1.ReleaseRolledBack).GetRevisions() {
		if r.GetCalls() != counts[fmt.Sprint(r.GetNumber())] {
			t.Errorf("the revisions ran %v, and one is %v", counts, r)
		}
	}
	c.mentions(c.succeeds("", "revisions", "fn"), "Revision 2 (it was rolled back)", "spec.command", "sleep 0.3")
	c.mentions(c.succeeds("", "status"), "Release:", "revision 1 serves until")

	c.define("fn", script("2", "sleep 0.3; "))
	if result := c.call("fn", "again\n"); string(result.Output) != "2" || result.Job.GetRevision() != 3 {
		t.Errorf("deployed again, it printed %q in %v", result.Output, result.Job)
	}
}

func TestRollouts(t *testing.T) {
	c := newCluster(t).startSized(2, 2, 1)
	const half = "rollout: {steps: [{percent: 50}]}"
	ended := func(c *cluster, id string) *fnfleetv1.Job {
		_, _ = c.fleet.Wait(c.ctx, id) // the job says how it ended
		return c.job(id)
	}

	c.part("a canary that fails 30% is withdrawn within 200 calls, and its waiting jobs move", func(c *cluster) {
		c.define("flaky", "true")
		c.define("flaky", `read n; [ $((n % 10)) -ge 3 ]`, half)
		c.succeeds("", "pause", "flaky") // so that the jobs come as fast as they can run
		ids := c.submitSpecs(600, func(i int) *fnfleetv1.JobSpec {
			return &fnfleetv1.JobSpec{Function: "flaky", Input: fmt.Appendln(nil, i)}
		})
		c.succeeds("", "resume", "flaky")
		var calls, failures int64
		for _, id := range ids {
			job := ended(c, id)
			if job.GetRevision() == 2 {
				calls++
			} else if job.GetState() != succeeded {
				c.t.Errorf("a job of the old revision is %v", job)
			}
			if job.GetState() == failed {
				failures++
			}
		}
		canary := c.awaitServing("flaky", 1, fnfleetv1.ReleaseWithdrawn).GetRevisions()[0]
		c.t.Logf("the canary had %d calls: %s", calls, canary.GetRejection())
		if calls > 200 || canary.GetCalls() != calls || canary.GetFailures() != failures {
			c.t.Errorf("it failed %d of %d calls, and is %v", failures, calls, canary)
		}
		c.mentions(c.succeeds("", "status"), "flaky: revision 2 was withdrawn", "calls failed")
	})

	c.part("a key's new jobs do not overtake those that have moved", func(c *cluster) {
		const oneAtATime = "perKey: {concurrency: 1}"
		c.define("ordered", "cat >>$DIR/order", oneAtATime)
		c.succeeds("", "pause", "ordered")
		var last string
		for i, then := range []func(){
			func() { c.define("ordered", "exit 1", oneAtATime) },
			func() { c.succeeds("", "rollback", "ordered") },
			func() { c.define("ordered", "cat >>$DIR/order; true", oneAtATime) },
			func() { c.succeeds("", "resume", "ordered") },
		} {
			for n := range 3 {
				last = c.submit("ordered", fmt.Sprint(3*i+n, " "), client.WithKey("k"))
			}
			then()
		}
		c.ends(last, succeeded, "")
		c.equal("the order", string(testkit.Must(os.ReadFile(c.path("order")))), "0 1 2 3 4 5 6 7 8 9 10 11 ")
	})

	c.part("a canary whose pods do not start costs no call", func(c *cluster) {
		c.define("broken", "printf old")
		c.apply(header("broken") + "  protocol: stdio\n  command: [/no/such/program]\n  rollout: {steps: [{percent: 100}]}\n")
		c.equal("the output", string(c.call("broken", "").Output), "old")
		c.mentions(c.awaitServing("broken", 1, fnfleetv1.ReleaseWithdrawn).GetRelease().GetMessage(), "do not start", "/no/such/program")
	})

	c.part("a pipeline's waiting jobs move, and one that has begun keeps its steps", func(c *cluster) {
		c.define("gate", blockUntilReleased)
		c.define("upper", "tr a-z A-Z")
		c.define("twice", "sed p")
		c.definePipeline("line", "upper")
		c.definePipeline("line", "gate twice", "rollout: {steps: [{percent: 100}]}")
		begun := c.submit("line", "a")
		c.runs(1)
		c.succeeds("", "pause", "line")
		waiting := c.submit("line", "b")
		c.succeeds("", "rollback", "line")
		c.succeeds("", "resume", "line")
		c.release("a")
		first, second := c.ends(begun, succeeded, ""), c.ends(waiting, succeeded, "")
		c.equal("the outputs and revisions", fmt.Sprintf("%q %d %q %d", first.Output, first.Job.GetRevision(), second.Output, second.Job.GetRevision()), `"a\na" 2 "B" 1`)
	})

	c.part("source rolls out, is promoted, and rolls back with no build", func(c *cluster) {
		deploy := func(answer string) {
			c.apply(sourceManifest("code", "nodejs", inline(files{"handler.js": "exports.main = () => '" + answer + "'"}), half))
			c.awaitRelease("code", "")
		}
		deploy("one")
		deploy("two")
		c.awaitServing("code", 1, fnfleetv1.ReleaseRollingOut)
		var answers []string
		testkit.Eventually(c.t, "both revisions answer", func() bool {
			answers = append(answers, string(c.call("code", "").Output))
			return slices.Contains(answers, "one") && slices.Contains(answers, "two")
		})
		c.mentions(c.succeeds("", "promote", "code"), "runs revision 2")
		c.equal("the answer", string(c.call("code", "").Output), "two")
		testkit.Must(c.fleet.Rollback(c.ctx, "code", 1))
		c.fails(2, "deploy code --env A=b", "revision 1 serves", "PATH")
		c.equal("the answer", string(c.call("code", "").Output), "one")
		deploy("two")
		c.awaitServing("code", 1, fnfleetv1.ReleaseRollingOut)
	})

	c.part("the steps go on after the scheduler has died", func(c *cluster) {
		c.define("steady", "printf old")
		changed := c.manifest("steady", "printf new", "rollout: {steps: [{percent: 10, for: 3s}, {percent: 50, for: 1s}]}")
		c.mentions(c.succeeds("", "apply", "-f", c.write("steady.yaml", changed)), "revision 2 has 10% of new jobs")
		c.schedulers[0].Stop(syscall.SIGKILL)
		c.add("scheduler")
		c.awaitServing("steady", 2, "")
		c.equal("the output", string(c.call("steady", "").Output), "new")
	})
}
