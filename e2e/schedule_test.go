//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/rediskit"
)

// never is a cron line that does not fire during a test.
const never = "cron: '@every 720h'"

// schedule returns a function's first schedule.
func (c *cluster) schedule(function string) *fnfleetv1.Schedule {
	for s, err := range c.other.Schedules(c.ctx, function) {
		return testkit.Must(s, err)
	}
	return nil
}

// awaitRun waits until a function's schedule has a run in a state, and returns the newest.
func (c *cluster) awaitRun(function, state string) *fnfleetv1.ScheduleRun {
	c.t.Helper()
	var found *fnfleetv1.ScheduleRun
	testkit.Eventually(c.t, function+" has a run that is "+state, func() bool {
		return slices.ContainsFunc(c.schedule(function).GetRuns(), func(run *fnfleetv1.ScheduleRun) bool {
			found = run
			return run.GetState() == state
		})
	})
	return found
}

// scheduledJobs waits until a function has a job for a time after the given one, and returns its jobs in order of their times.
func (c *cluster) scheduledJobs(function string, after time.Time) (jobs []*fnfleetv1.Job) {
	c.t.Helper()
	testkit.Eventually(c.t, function+" has a job for a later time", func() bool {
		jobs = c.jobs(client.Filter{Function: function})
		slices.SortFunc(jobs, func(a, b *fnfleetv1.Job) int {
			return a.GetScheduledFor().AsTime().Compare(b.GetScheduledFor().AsTime())
		})
		return len(jobs) > 0 && jobs[len(jobs)-1].GetScheduledFor().AsTime().After(after)
	})
	return jobs
}

// wantEvery checks that each period has one job, from a definition between two instants until now.
func (c *cluster) wantEvery(period time.Duration, function string, before, after time.Time) {
	c.t.Helper()
	now := time.Now()
	c.scheduledJobs(function, now)
	jobs := c.scheduledJobs(function, now) // a listing reads one pool after another, so the first may have passed over a new job
	first := jobs[0].GetScheduledFor().AsTime()
	if first.Before(before) || first.After(after.Add(period)) {
		c.t.Errorf("%s was defined between %s and %s, and its first job is for %s", function, before, after, first)
	}
	for i, job := range jobs {
		if got, want := job.GetScheduledFor().AsTime(), first.Add(time.Duration(i)*period); !got.Equal(want) && want.Before(now) {
			c.t.Fatalf("job %d of %s is for %s, want %s", i, function, got, want)
		}
	}
}

func TestEachTimeOfAScheduleHasOneJob(t *testing.T) {
	c := newCluster(t)
	c.on(rediskit.Options{Kind: redisconn.Cluster})
	c.startSized(2, 1, 3)
	define := func(script, line string) {
		c.define("tick", script, "schedules: [{name: each, cron: '"+line+"', timeZone: Asia/Tokyo, overlap: queue, catchUp: all, "+
			"input: 'for $(SCHEDULED_FOR)', priority: low, key: acme, labels: {kind: tick}}]")
	}
	before := time.Now()
	define("cat", "* * * * * *")
	after := time.Now()

	job := c.scheduledJobs("tick", time.Now())[0]
	want := "for " + job.GetScheduledFor().AsTime().In(time.FixedZone("", 9*60*60)).Format(time.RFC3339)
	if got := string(c.ends(job.GetId(), succeeded, "").Output); got != want || job.GetSchedule() != "each" ||
		job.GetPriority() != fnfleetv1.Priority_PRIORITY_LOW || job.GetKey() != "acme" || job.GetLabels()["kind"] != "tick" {
		t.Errorf("got the output %q, want %q, of %v", got, want, job)
	}
	c.schedulers[0].Stop(syscall.SIGKILL)
	define("cat; true", "* * * * * *")
	c.scheduledJobs("tick", time.Now())
	c.schedulers[1].Stop(syscall.SIGKILL)
	define("cat", "@every 1s")
	c.dispatchers[0].Stop(syscall.SIGKILL)
	c.wantEvery(time.Second, "tick", before, after)
}

func TestSchedulesCatchUpAfterAnOutage(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 0)
	define := func(policy, script, line string) {
		c.define(policy, script, "schedules: [{name: each, cron: '"+line+"', overlap: queue, catchUp: "+policy+"}]")
	}
	before := time.Now()
	define("all", "true", "* * * * * *")
	after := time.Now()
	define("latest", "true", "* * * * * *")
	testkit.Eventually(t, "the schedule is overdue", func() bool { return c.schedule("latest").GetOverdueSince() != nil })
	c.mentions(c.succeeds("", "schedules"), "overdue (no scheduler)")
	define("all", "true; true", "@every 1s")

	back := time.Now()
	c.add("scheduler")
	if missed := c.awaitRun("latest", "missed"); c.scheduledJobs("latest", back)[0].GetScheduledFor().AsTime().Before(back.Add(-time.Second)) {
		t.Errorf("a time of the outage has a job beside the latest, though %v", missed)
	}
	c.wantEvery(time.Second, "all", before, after)

	c.dispatchers[0].Stop(syscall.SIGKILL)
	testkit.Eventually(t, "three runs wait for a dispatcher", func() bool {
		return strings.Count(c.redis.HGet(c.ctx, "fnfleet:{default}:schedules:state", "all/each").Val(), `"state":"waiting"`) >= 3
	})
	c.other = dial(t, c.add("dispatcher"))
	c.wantEvery(time.Second, "all", before, after)
}

func TestDevKeepsItsSchedulesAndAPrivateFleetFiresNone(t *testing.T) {
	c := newCluster(t)
	// Under the race detector and on a busy machine, the embedded Redis can take over a second for a run.
	const period = 3 * time.Second
	config := c.write("functions.yaml", c.manifest("tick", "echo >>$DIR/ticks", "schedules: [{name: s, cron: '@every 3s', input: hunter2, overlap: queue, catchUp: all}]")+
		"---\n"+c.manifest("outlasts", "sleep 4; test ! -e $DIR/ticks"))
	c.succeeds("", "run", "outlasts", "--config", config)

	before := time.Now()
	dev := c.dev("shop", "--config", config)
	after := time.Now()
	c.awaitRun("tick", "succeeded")
	if listed := c.expect("GET /v1/functions", "", http.StatusOK, "@every 3s").body; strings.Contains(listed, "hunter2") {
		t.Errorf("a caller without the token sees the input in %s", listed)
	}
	dev.Stop(syscall.SIGINT)
	stopped := time.Now()
	testkit.Eventually(t, "two times have passed", func() bool { return time.Since(stopped) > 2*period })
	c.dev("shop", "--config", config)
	c.wantEvery(period, "tick", before, after)
}

func TestSchedules(t *testing.T) {
	c := newCluster(t).startSized(2, 1, 2, "FNFLEET_MAX_PAYLOAD=1KiB")
	fire := func(c *cluster, function string) *fnfleetv1.ScheduleRun {
		return testkit.Must(c.fleet.Fire(c.ctx, function, ""))
	}
	define := func(c *cluster, name, fields string, more ...string) {
		c.define(name, blockUntilReleased, append(more, "schedules: [{name: s, input: "+name+", "+fields+"}]")...)
	}

	c.part("skip", func(c *cluster) {
		define(c, "skip", "cron: '@every 1s'")
		job := c.awaitRun("skip", "running").GetJob()
		c.mentions(c.awaitRun("skip", "skipped").GetError().GetMessage(), job)
		c.fails(2, "fire skip", "skipped", job, "overlap")
		if jobs := c.jobs(client.Filter{Function: "skip"}); len(jobs) != 1 {
			c.t.Errorf("got the jobs %v, want one", jobs)
		}
		c.release("skip")
		c.scheduledJobs("skip", time.Now())
		define(c, "skip", never)
	})
	c.part("queue", func(c *cluster) {
		define(c, "queue", never+", overlap: queue")
		first, second := fire(c, "queue"), fire(c, "queue")
		if first.GetJob() == "" || second.GetJob() != "" || second.GetState() != "waiting" {
			c.t.Fatalf("got the runs %v and %v, want the second to wait", first, second)
		}
		c.release("queue")
		jobs := c.scheduledJobs("queue", first.GetTime().AsTime())
		if jobs[1].GetCreatedAt().AsTime().Before(c.ends(first.GetJob(), succeeded, "").Job.GetFinishedAt().AsTime()) {
			c.t.Errorf("the jobs overlap: %v", jobs)
		}
	})
	c.part("replace", func(c *cluster) {
		define(c, "replace", never+", overlap: replace")
		first, second := fire(c, "replace"), fire(c, "replace")
		c.mentions(c.ends(first.GetJob(), cancelled, fnfleetv1.ReasonCancelled).Job.GetError().GetMessage(), "schedule s replaced")
		c.release("replace")
		c.ends(second.GetJob(), succeeded, "")
	})
	c.part("an outcome outlives its job", func(c *cluster) {
		c.define("fails", "exit 3", "schedules: [{name: s, "+never+"}]")
		id := strings.TrimSpace(c.succeeds("", "fire", "fails"))
		c.ends(id, failed, fnfleetv1.ReasonFunctionFailed)
		c.mentions(c.succeeds("", "describe", id), "Schedule:")
		testkit.Must(c.fleet.API().Delete(c.ctx, &fnfleetv1.DeleteRequest{Id: id}))
		c.awaitRun("fails", "failed")
		c.mentions(c.succeeds("", "schedules"), "@every 720h", "failed (FunctionFailed)", id)
		c.mentions(c.succeeds("", "schedules", "fails", "s"), "fired by hand", "next")
	})
	c.part("a paused function", func(c *cluster) {
		define(c, "paused", never)
		c.release("paused")
		c.succeeds("", "pause", "paused")
		run := fire(c, "paused")
		c.mentions(c.succeeds("", "schedules", "paused"), "queued (Paused)")
		c.succeeds("", "resume", "paused")
		c.ends(run.GetJob(), succeeded, "")
	})
	c.part("a refusal that passes", func(c *cluster) {
		define(c, "full", never, "maxQueued: 1")
		c.release("full")
		inTheWay := c.submit("full", "full", client.WithDelay(time.Hour))
		fire(c, "full")
		c.mentions(c.awaitRun("full", "waiting").GetError().GetMessage(), "the queue is full")
		c.succeeds("", "cancel", inTheWay)
		c.awaitRun("full", "succeeded")
	})
	c.part("a refusal that stays", func(c *cluster) {
		c.define("large", "cat", "schedules: [{name: s, cron: '@every 1s', input: "+strings.Repeat("x", 2000)+"}]")
		c.mentions(c.awaitRun("large", "refused").GetError().String(), "InputTooLarge", "--max-payload")
		c.fails(2, "fire large", "refused", "--max-payload")
		c.succeeds("", "delete", "large")
	})
	c.part("HTTP", func(c *cluster) {
		c.define("two", "cat", "schedules: [{name: b, "+never+"}, {name: a, cron: '0 2 1 1 *', timeZone: Europe/Berlin}]")
		c.expect("POST /v1/fire?function=two", "", http.StatusBadRequest, "several schedules", "b, a")
		c.expect("POST /v1/fire?function=two&schedule=c", "", http.StatusNotFound, "b, a")
		c.expect("GET /v1/schedules?function=three", "", http.StatusNotFound, "three")
		id := c.expect("POST /v1/fire?function=two&schedule=b", "", http.StatusOK, `"manual":true`).field("job").(string)
		c.expect("GET /v1/jobs/"+id, "", http.StatusOK, `"schedule":"b"`, `"scheduledFor"`)
		c.expect("GET /v1/schedules?function=two", "", http.StatusOK, "-01-01T01:00:00Z", id)
		c.mentions(c.succeeds("", "schedules", "two"), "-01-01 02:00:00 CET")
	})
	c.part("a pipeline", func(c *cluster) {
		c.define("upper", "tr a-z A-Z")
		c.apply(header("chain") + "  steps: [{function: upper}, {function: upper}]\n  schedules: [{name: s, cron: '@every 1s', input: hello}]\n")
		c.mentions(string(c.ends(c.awaitRun("chain", "succeeded").GetJob(), succeeded, "").Output), "HELLO")
		c.succeeds("", "delete", "chain")
	})
	c.part("a handler from source", func(c *cluster) {
		const code = `exports.main = ({extensions: {request: r}}) => [r.method, r.url, r.headers["x-from"]].join(" ")`
		c.apply(header("handler") + "  runtime: nodejs\n  source: {inline: {handler.js: '" + code + "'}}\n" +
			"  schedules: [{name: s, " + never + ", http: {method: PUT, path: '/a?b=c', headers: {X-From: timer}}}]\n")
		fire(c, "handler") // while its first release is on the way
		c.mentions(string(c.ends(c.awaitRun("handler", "succeeded").GetJob(), succeeded, "").Output), "PUT /a?b=c timer")
	})
	c.part("pages", func(c *cluster) {
		c.defineSchedules(600)
		var listed view.Schedules
		testkit.Check(c.t, json.Unmarshal([]byte(c.succeeds("", "schedules", "-o", "json")), &listed))
		if n := len(slices.DeleteFunc(listed.Schedules, func(s view.Schedule) bool { return !strings.HasPrefix(s.Function, "many-") })); n != 600 {
			c.t.Errorf("%d of 600 schedules are listed", n)
		}
	})
	c.part("metrics", func(c *cluster) {
		var all strings.Builder
		for _, d := range c.dispatchers {
			all.WriteString(c.request(d, "GET /metrics", "").body)
		}
		c.mentions(all.String(), `fnfleet_schedule_runs_total{function="skip",outcome="skipped"}`, `fnfleet_schedule_delay_seconds_count{function="queue"}`)
	})
	c.part("a line that never fires", func(c *cluster) {
		manifest := c.manifest("odd", "cat", "schedules: [{name: s, cron: 0 0 30 2 *}]")
		_, err := c.fleet.API().ApplyFunction(c.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: manifest})
		c.refused(err, codes.InvalidArgument, "line 5", "never fires")
	})
}

// defineSchedules defines n schedules, a hundred to a function, of which none is due for months.
func (c *cluster) defineSchedules(n int) {
	c.t.Helper()
	for f := range n / 100 {
		var schedules []string
		for i := range 100 {
			schedules = append(schedules, fmt.Sprintf("{name: s%d, cron: '%d 2 1 %d *', timeZone: Europe/Berlin}", i, f%60, (time.Now().Month()+5)%12+1))
		}
		c.define(fmt.Sprint("many-", f), "cat", "schedules: ["+strings.Join(schedules, ", ")+"]")
	}
}
