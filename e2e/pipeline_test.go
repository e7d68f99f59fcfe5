//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/rediskit"
)

// pipelineManifest defines a pipeline. Its steps are names with spaces between them, and one that ends in * fans out.
func pipelineManifest(name, steps string, fields ...string) string {
	var list []string
	for step := range strings.FieldsSeq(steps) {
		function, each := strings.CutSuffix(step, "*")
		list = append(list, fmt.Sprintf("{function: %s, each: %t}", function, each))
	}
	return header(name) + "  " + strings.Join(append(fields, "steps: ["+strings.Join(list, ", ")+"]"), "\n  ") + "\n"
}

func (c *cluster) definePipeline(name, steps string, fields ...string) {
	c.t.Helper()
	c.apply(pipelineManifest(name, steps, fields...))
}

func numbers(n int) string {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return string(testkit.Must(json.Marshal(all)))
}

// awaitChild returns the first job of a parent's step, once that runs.
func (c *cluster) awaitChild(parent string, step int) (id string) {
	c.t.Helper()
	testkit.Eventually(c.t, "a step runs", func() bool {
		if steps := c.job(parent).GetSteps(); len(steps) >= step {
			id = steps[step-1].GetJob()
		}
		job, err := c.other.Get(c.ctx, id)
		return err == nil && job.GetState() == running
	})
	return id
}

func TestPipelines(t *testing.T) {
	c := newCluster(t)
	c.on(rediskit.Options{Kind: redisconn.Cluster})
	c.start()
	c.define("same", "cat")
	c.define("count-to", "echo \"[$(seq -s, $(cat))]\"")
	c.define("square", "n=$(cat); [ $n = 2 ] && printf two || echo $((n * n))")
	c.define("shout", "tr a-z A-Z")
	c.define("held", blockUntilReleased, "pods: {max: 1, concurrency: 1}")

	c.part("steps chain, fan out and nest, through every front door", func(c *cluster) {
		c.definePipeline("squares", "count-to square*")
		c.definePipeline("report", "squares shout")
		const want = `[1,"TWO",9,16]`
		id := c.submit("report", "4", client.WithKey("acme"), client.WithPriority(fnfleetv1.Priority_PRIORITY_LOW))
		result := c.ends(id, succeeded, "")
		inner := c.job(result.Job.GetSteps()[0].GetJob())
		leaf := c.job(inner.GetSteps()[1].GetJob())
		if string(result.Output) != want || inner.GetParent() != id || inner.GetSteps()[1].GetSucceeded() != 4 ||
			leaf.GetStep() != 2 || leaf.GetKey() != "acme" || leaf.GetPriority().Word() != "low" {
			c.t.Errorf("got %s from %v, with %v and %v", result.Output, result.Job, inner, leaf)
		}
		if got := c.succeeds("4", "run", "report"); got != want {
			c.t.Errorf("run printed %s", got)
		}
		c.expect("POST /v1/run?function=report", "4", http.StatusOK, want)
		c.expect("POST /fn/report", "4", http.StatusOK, want)
		c.mentions(c.succeeds("", "jobs", "--label", "fnfleet.dev/parent="+inner.GetId()), leaf.GetId(), "count-to")
		c.mentions(c.succeeds("", "describe", inner.GetId()), "square", leaf.GetId())

		c.definePipeline("twice", "same* same* same")
		for _, input := range []string{"[]", numbers(300), `["` + strings.Repeat("large", 400_000) + `",{"a":null}]`} {
			if got := string(c.call("twice", input).Output); got != input {
				c.t.Errorf("%.40s became %.40s", input, got)
			}
		}
	})

	c.part("an HTTP step is told what it gets", func(c *cluster) {
		c.define("type-of", "exec node "+c.write("type.cjs", `require('http').createServer((req, res) => res.writeHead(201, {'Content-Type': 'text/x-type'})
			.end(req.headers['content-type'])).listen(process.env.PORT, '127.0.0.1')`), "protocol: http")
		c.definePipeline("typed", "same type-of")
		c.definePipeline("retyped", "type-of type-of")
		c.expect("POST /fn/typed", `{"a": 1}`, http.StatusCreated, "application/json")
		c.expect("POST /fn/retyped", "", http.StatusCreated, "text/x-type")
	})

	c.part("a failure is named, and a retry resumes from it", func(c *cluster) {
		c.define("noted", "echo >>$DIR/noted; cat")
		c.define("picky", `n=$(cat); [ $n = 3 ] && [ ! -e $DIR/fixed ] && { echo no threes >&2; exit 7; }; echo $n | tee -a $DIR/picked`, "pods: {max: 1, concurrency: 1}")
		c.definePipeline("resumable", "noted picky* same")
		id := c.submit("resumable", numbers(4))
		job := c.ends(id, failed, fnfleetv1.ReasonStepFailed).Job
		c.mentions(job.GetError().GetMessage()+string(job.GetLog()), "step 2 of resumable (picky)", "index 3", "exited with code 7", "no threes")

		c.write("fixed", "")
		if got := c.ends(testkit.Must(c.fleet.Retry(c.ctx, id)).GetId(), succeeded, "").Output; string(got) != numbers(4) {
			c.t.Errorf("the retry printed %s", got)
		}
		if first, second := len(testkit.Lines(c.t, c.path("noted"), 1)), len(testkit.Lines(c.t, c.path("picked"), 4)); first != 1 || second != 4 {
			c.t.Errorf("the first step ran %d times, and %d elements succeeded", first, second)
		}
	})

	c.part("a retry resumes inside a nested pipeline", func(c *cluster) {
		c.define("second-time", `n=$(cat); [ $n = 2 ] && mkdir $DIR/failed-once 2>/dev/null && exit 1; echo $n | tee -a $DIR/nested`, "pods: {max: 1, concurrency: 1}")
		c.definePipeline("inner", "same second-time*")
		c.definePipeline("around", "same inner")
		id := c.submit("around", numbers(3))
		child := c.ends(id, failed, fnfleetv1.ReasonStepFailed).Job.GetSteps()[1].GetJob()
		c.fails(2, "retry "+child, "step of a pipeline", id)
		result := c.ends(testkit.Must(c.fleet.Retry(c.ctx, id)).GetId(), succeeded, "")
		if runs := testkit.Lines(c.t, c.path("nested"), 3); string(result.Output) != numbers(3) || len(runs) != 3 {
			c.t.Errorf("got %s from the runs %v", result.Output, runs)
		}
	})

	c.part("a pipeline's cache lasts until one of its steps changes", func(c *cluster) {
		c.define("versioned", "echo 1")
		c.definePipeline("within", "versioned")
		c.definePipeline("remembered", "same within", "cache: {}")
		c.call("remembered", "")
		if c.define("unrelated", "cat"); !c.call("remembered", "").Job.GetCached() {
			c.t.Error("another function's change emptied the cache")
		}
		if c.define("versioned", "echo 2"); string(c.call("remembered", "").Output) != "2\n" {
			c.t.Error("the cache outlasted a step's change")
		}
	})

	c.part("a pipeline has retries, a timeout and limits of its own", func(c *cluster) {
		c.define("third-time", `[ $(echo >>$DIR/third; wc -l <$DIR/third) = 3 ] && cat`)
		c.definePipeline("patient", "shout third-time", "retry: {backoff: 10ms}")
		if result := c.ends(c.submit("patient", "a"), succeeded, ""); string(result.Output) != "A" || result.Job.GetRetries() != 2 {
			c.t.Errorf("got %s from %v", result.Output, result.Job)
		}

		c.definePipeline("one-at-a-time", "same held", "perKey: {concurrency: 1}")
		first, second := c.submit("one-at-a-time", "first"), c.submit("one-at-a-time", "second", client.WithTimeout(2*time.Second))
		c.awaitChild(first, 2)
		c.awaitReason(second, fnfleetv1.ReasonKeyConcurrencyLimit)
		c.release("first")
		c.ends(first, succeeded, "")
		c.mentions(c.ends(second, failed, fnfleetv1.ReasonTimeout).Job.GetError().GetMessage(), "timeout of 2s")

		c.definePipeline("paced", "same", "rate: 5/s")
		c.inOrderOfStart(c.submitKeyed(4, "paced", "", ""))
	})

	c.part("a fan-out waits for room in its function's queue", func(c *cluster) {
		c.define("narrow", "cat", "maxQueued: 5")
		c.definePipeline("wide", "narrow*")
		if got := c.call("wide", numbers(60)).Output; string(got) != numbers(60) {
			c.t.Errorf("got %s", got)
		}
	})

	c.part("a parent ends with its child, and its children with it", func(c *cluster) {
		c.definePipeline("waits", "held*")
		id := c.submit("waits", "[1,2,3]")
		child := c.awaitChild(id, 1)
		testkit.Must(c.fleet.Cancel(c.ctx, child))
		testkit.Check(c.t, c.fleet.Delete(c.ctx, child))
		c.mentions(c.ends(id, failed, fnfleetv1.ReasonStepFailed).Job.GetError().GetMessage(), child, "cancelled")

		c.definePipeline("outer", "waits")
		id = c.submit("outer", "[4,5,6]")
		c.awaitChild(c.awaitChild(id, 1), 1)
		testkit.Must(c.fleet.Cancel(c.ctx, id))
		late := c.submit("waits", "[7]", client.WithDeadline(2*time.Second))
		c.ends(late, failed, fnfleetv1.ReasonDeadlineExceeded)
		testkit.Eventually(c.t, "no child is left", func() bool {
			return len(c.jobs(client.Filter{Function: "held", State: queued}))+len(c.jobs(client.Filter{Function: "held", State: running})) == 0
		})
	})

	c.part("bad pipelines and inputs are refused with their place", func(c *cluster) {
		refuses := func(manifest string, words ...string) {
			c.t.Helper()
			_, err := c.fleet.API().ApplyFunction(c.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: manifest})
			c.refused(err, codes.InvalidArgument, words...)
		}
		refuses(pipelineManifest("bad", "same nonesuch"), "spec.steps[1].function", `"nonesuch"`, "not defined")
		refuses(pipelineManifest("squares", "same report"), "spec.steps[1].function", "squares > report > squares")
		refuses(pipelineManifest("bad", "same", "command: [cat]"), "spec.steps", "command")
		refuses(pipelineManifest("bad", "same", "pods: {max: 1}"), "spec.pods", "perKey.concurrency")
		_, reserved := c.fleet.Submit(c.ctx, "same", nil, client.WithLabel(fnfleetv1.LabelParent, "x"))
		c.refused(reserved, codes.InvalidArgument, "fnfleet.dev/")
		c.fails(2, "apply -f "+c.write("cycle.yaml", pipelineManifest("a", "b")+"---\n"+pipelineManifest("b", "a")), "cycle.yaml", "b > a > b")
		c.succeeds("", "apply", "-f", c.write("later.yaml", pipelineManifest("early", "late")+"---\n"+c.manifest("late", "cat")))

		c.mentions(c.ends(c.submit("twice", `{"a": 1}`), failed, fnfleetv1.ReasonStepFailed).Job.GetError().GetMessage(), "step 1 of twice", "not a JSON array")
		c.succeeds("", "delete", "late")
		_, err := c.fleet.Submit(c.ctx, "early", nil)
		c.refused(err, codes.FailedPrecondition, `"late"`, "not defined")
	})

	c.part("parents hold no slot, and outlive their dispatcher", func(c *cluster) {
		c.define("gate", "until [ -e $DIR/open ]; do sleep 0.02; done; cat")
		c.definePipeline("long", "gate shout")
		ids := c.submitKeyed(200, "long", "", "a")
		testkit.Eventually(c.t, "all parents run", func() bool { return c.job(ids[len(ids)-1]).GetState() == running })
		c.dispatchers[0].Stop(syscall.SIGKILL)
		c.write("open", "")
		for _, id := range ids {
			if got := c.ends(id, succeeded, "").Output; string(got) != "A" {
				c.t.Fatalf("got %q", got)
			}
		}
	})
}

func TestAPipelineRunsInAPrivateFleet(t *testing.T) {
	c := newCluster(t)
	if got := c.succeeds("4\n", "run", "sum-of-squares", "--config", testkit.Must(filepath.Abs("../examples/pipeline.yaml"))); got != "30\n" {
		t.Errorf("got %s", got)
	}
}
