//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/rediskit"
)

// submitSpecs submits jobs in batches, and returns their ids in order.
func (c *cluster) submitSpecs(n int, spec func(i int) *fnfleetv1.JobSpec) (ids []string) {
	c.t.Helper()
	specs := make([]*fnfleetv1.JobSpec, n)
	for i := range specs {
		specs[i] = spec(i)
	}
	for batch := range slices.Chunk(specs, 1000) {
		for _, item := range testkit.Must(c.fleet.API().BatchSubmit(c.ctx, &fnfleetv1.BatchSubmitRequest{Specs: batch})).GetItems() {
			if ids = append(ids, item.GetJob().GetId()); item.GetRefusal() != nil {
				c.t.Fatal(item.GetRefusal())
			}
		}
	}
	return ids
}

func (c *cluster) submitKeyed(n int, function, key, input string) []string {
	c.t.Helper()
	return c.submitSpecs(n, func(int) *fnfleetv1.JobSpec {
		return &fnfleetv1.JobSpec{Function: function, Key: key, Input: []byte(input)}
	})
}

// inOrderOfStart waits for jobs to succeed, and returns them in the order in which they started.
func (c *cluster) inOrderOfStart(ids ...[]string) (jobs []*fnfleetv1.Job) {
	c.t.Helper()
	for _, id := range slices.Concat(ids...) {
		jobs = append(jobs, c.ends(id, succeeded, "").Job)
	}
	slices.SortFunc(jobs, func(a, b *fnfleetv1.Job) int { return a.GetStartedAt().AsTime().Compare(b.GetStartedAt().AsTime()) })
	return jobs
}

func (c *cluster) awaitReason(id, reason string) *fnfleetv1.Job {
	c.t.Helper()
	var job *fnfleetv1.Job
	testkit.Eventually(c.t, "a job waits with the reason "+reason, func() bool {
		job = c.job(id)
		return job.GetState() == queued && job.GetError().GetReason() == reason
	})
	return job
}

// The fleet has three workers, and its Redis is a Cluster, where only keys of one slot can be shared.
func TestOrderAndLimits(t *testing.T) {
	c := newCluster(t)
	c.on(rediskit.Options{Kind: redisconn.Cluster})
	c.start()

	c.part("priorities share a backlog, and a caller that waits goes first", func(c *cluster) {
		c.define("ranked", "cat", "pods: {max: 1, concurrency: 1}")
		c.succeeds("", "pause", "ranked")
		ids := c.submitSpecs(3*32, func(i int) *fnfleetv1.JobSpec {
			return &fnfleetv1.JobSpec{Function: "ranked", Priority: fnfleetv1.Priority(3 - i/32)}
		})
		c.succeeds("", "resume", "ranked")
		counts := map[string]int{}
		for _, job := range c.inOrderOfStart(ids)[:42] {
			counts[job.GetPriority().Word()]++
		}
		if fmt.Sprint(counts) != "map[high:32 low:2 normal:8]" {
			c.t.Errorf("the first jobs were %v", counts)
		}
		if got := c.call("ranked", "").Job.GetPriority().Word(); got != "high" {
			c.t.Errorf("a synchronous call is %s", got)
		}
	})

	c.part("a key's backlog holds up no other key", func(c *cluster) {
		c.define("fair", "sleep 0.05", "pods: {max: 1, concurrency: 2}")
		backlog := c.submitKeyed(2000, "fair", "big", "")
		c.ends(backlog[0], succeeded, "")
		small := c.inOrderOfStart(c.submitKeyed(5, "fair", "small {key} é", ""))
		if last := c.job(backlog[len(backlog)-1]); last.GetState() != queued || small[0].GetKey() != "small {key} é" {
			c.t.Errorf("the small key's jobs are %v, and the big one's last is %v", small, last)
		}
		c.succeeds("", "pause", "fair")
	})

	c.part("a key's jobs run one at a time and in order, across revisions", func(c *cluster) {
		// A run that finds its key's lock taken overlaps with another, and fails.
		script := `key=$(cat); mkdir $DIR/lock-$key || exit 1; until [ -e $DIR/go ] || [ $key = b ]; do sleep 0.02; done; rmdir $DIR/lock-$key # `
		c.define("serial", script+"old", "perKey: {concurrency: 1, maxQueued: 15}")
		old := c.submitKeyed(8, "serial", "a", "a")
		c.awaitReason(old[1], fnfleetv1.ReasonKeyConcurrencyLimit)
		c.define("serial", script+"new", "perKey: {concurrency: 1, maxQueued: 15}")
		newer := c.submitKeyed(8, "serial", "a", "a")
		c.awaitReason(newer[0], fnfleetv1.ReasonKeyConcurrencyLimit)
		_, err := c.fleet.API().Submit(c.ctx, &fnfleetv1.SubmitRequest{Spec: &fnfleetv1.JobSpec{Function: "serial", Key: "a"}})
		c.refused(err, codes.ResourceExhausted, `"a"`, "spec.perKey.maxQueued")

		c.inOrderOfStart(c.submitKeyed(5, "serial", "b", "b"))
		c.write("go", "")
		var started []string
		for _, job := range c.inOrderOfStart(old, newer) {
			started = append(started, job.GetId())
		}
		if want := slices.Concat(old, newer); !slices.Equal(started, want) {
			c.t.Errorf("the jobs started as %v, want %v", started, want)
		}
	})

	c.part("a rate spaces starts across workers", func(c *cluster) {
		c.define("paced", "cat", "rate: 10/s", "perKey: {rate: 4/s}")
		last := map[string]time.Time{}
		for _, job := range c.inOrderOfStart(c.submitKeyed(4, "paced", "a", ""), c.submitKeyed(4, "paced", "b", ""), c.submitKeyed(4, "paced", "c", "")) {
			// A script's clock moves on by some microseconds between a start and its record.
			const slack = time.Millisecond
			at := job.GetStartedAt().AsTime().Add(slack)
			if at.Sub(last[""]) < 100*time.Millisecond || at.Sub(last[job.GetKey()]) < 250*time.Millisecond || job.GetAttempts() != 1 {
				c.t.Errorf("job %v started too soon after %v", job, last)
			}
			last[""], last[job.GetKey()] = at.Add(-slack), at.Add(-slack)
		}
	})

	c.part("limited jobs start no pod, and go on when the limit is lifted", func(c *cluster) {
		c.define("slow", "cat", "rate: 1/h", "pods: {concurrency: 1}")
		ids := c.submitKeyed(50, "slow", "", "")
		c.ends(ids[0], succeeded, "")
		c.mentions(c.awaitReason(ids[1], fnfleetv1.ReasonRateLimit).GetError().GetMessage(), "spec.rate")
		testkit.Eventually(c.t, "the limited jobs are counted", func() bool {
			return strings.Contains(c.metrics(c.dispatchers[0]), `fnfleet_limited_jobs{function="slow"} 49`)
		})
		if pods := c.pods("slow"); len(pods) != 1 {
			c.t.Errorf("there are %d pods", len(pods))
		}
		c.define("slow", "cat # the old revision's jobs follow the new limits")
		c.inOrderOfStart(ids)
	})
}

// flakyServer answers each request with the next status in its body, by how often it has had that body.
const flakyServer = `const seen = {};
require('http').createServer(async (req, res) => {
  let body = '';
  for await (const chunk of req) body += chunk;
  const [status, after] = body.split(' ')[(seen[body] = (seen[body] ?? -1) + 1)].split(':');
  res.writeHead(Number(status), after ? { 'Retry-After': after } : {}).end(status);
}).listen(process.env.PORT, '127.0.0.1');`

func TestAFunctionsOwnFailuresAreRetried(t *testing.T) {
	c := newCluster(t).start()
	// The input has the exit code of each attempt.
	const script = `set -- $(cat); echo >>"$DIR/tries-$*"; shift $(($(wc -l <"$DIR/tries-$*") - 1)); [ $1 = hang ] && exec sleep 600; exit $1`
	c.define("program", script, "retry: {max: 2, backoff: 10ms}", "timeout: 2s")
	c.define("server", "exec node "+c.write("flaky.cjs", flakyServer), "protocol: http", "retry: {max: 2, backoff: 10ms}", "pods: {max: 1}")
	c.define("plain", script)

	for _, want := range []struct {
		function, input   string
		state             fnfleetv1.JobState
		attempts, retries int32
	}{
		{"program", "1 hang 0", succeeded, 3, 2},
		{"program", "1 2 3 0", failed, 3, 2},
		{"program", "1 65 0", failed, 2, 1},
		{"program", "75 75 75 1 75 0", succeeded, 6, 1},
		{"server", "500 408 200", succeeded, 3, 2},
		{"server", "404 200", failed, 1, 0},
		{"server", "429:0 503:0 429:0 429 200", succeeded, 5, 1},
		{"plain", "75 0", failed, 1, 0},
	} {
		reason := map[fnfleetv1.JobState]string{failed: fnfleetv1.ReasonFunctionFailed}[want.state]
		job := c.ends(c.submit(want.function, want.input), want.state, reason).Job
		if job.GetAttempts() != want.attempts || job.GetRetries() != want.retries || len(job.GetHistory()) != int(want.attempts) {
			t.Errorf("%s: got %v", want.input, job)
		}
	}
	c.expect("POST /fn/server", "503 201", http.StatusCreated, "201")

	waits := c.awaitReason(c.submit("server", "429:3600 200"), fnfleetv1.ReasonFunctionFailed)
	if time.Until(waits.GetNextAttemptAt().AsTime()) < 55*time.Minute || !waits.GetHistory()[0].GetNotNow() {
		t.Errorf("got %v", waits)
	}
	c.mentions(c.ends(c.submit("server", "429:999999 200"), failed, fnfleetv1.ReasonDeadlineExceeded).Job.GetError().GetMessage(), "429", "deadline")

	var metrics strings.Builder
	for _, worker := range c.workers {
		metrics.WriteString(c.metrics(worker))
	}
	c.mentions(metrics.String(), `fnfleet_job_retries_total{cause="not_now",function="server"}`, `fnfleet_job_retries_total{cause="failure",function="program"}`)
}

func TestTheBackgroundJobsExampleSucceeds(t *testing.T) {
	c := newCluster(t).start()
	testkit.Check(t, goBuild("../examples/invoices/api"))
	address := testkit.FreeAddress(t)
	testkit.Start(t, exec.Command(bin("api"), address))
	definition := strings.ReplaceAll(readTree("../examples/invoices")["function.yaml"], "localhost:8099", address)
	c.succeeds("", "apply", "-f", c.write("function.yaml", definition))

	submit := exec.CommandContext(c.ctx, "../examples/invoices/submit.sh")
	submit.Env = environment(c.dir, "FNFLEET="+bin("fnfleet"), "FNFLEET_SERVER="+c.dispatchers[0].grpc)
	ids := strings.Fields(string(testkit.Must(submit.Output())))
	var retries int32
	for _, job := range c.inOrderOfStart(ids) {
		retries += job.GetRetries()
	}
	if len(ids) != 40 || retries == 0 {
		t.Errorf("%d jobs succeeded, after %d retries", len(ids), retries)
	}
}
