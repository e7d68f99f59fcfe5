//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// endedAgo moves a job's end into the past, so that a test can use the default times without waiting for them.
func (c *cluster) endedAgo(id string, age time.Duration) {
	c.t.Helper()
	pool, task, _ := strings.Cut(id, "-")
	record := fmt.Sprintf("asynq:{default.%s}:t:%s", pool, task)
	if testkit.Must(c.redis.HIncrBy(c.ctx, record, "finished", -age.Microseconds()).Result()) <= 0 {
		c.t.Fatalf("job %s has no record of its end", id)
	}
}

func (c *cluster) isGone(id string) bool {
	_, err := c.fleet.Get(c.ctx, id)
	return status.Code(err) == codes.NotFound
}

func (c *cluster) keptFor(id string) time.Duration {
	job := c.job(id)
	return job.GetExpiresAt().AsTime().Sub(job.GetFinishedAt().AsTime())
}

// repeats sends a request with an idempotency key, and checks the status and words of the answer.
func (c *cluster) repeats(route, key string, status int, words ...string) response {
	c.t.Helper()
	got := c.request(c.dispatchers[0], route, key, "Idempotency-Key", key)
	if got.status != status {
		c.t.Errorf("%s with the key %s: got %d %s, want %d", route, key, got.status, got.body, status)
	}
	c.mentions(got.body, words...)
	return got
}

func TestABoundKeyKeepsItsOutcome(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("fn", blockUntilReleased+`; [ $name != bad ]`)
	const call = "POST /v1/run?function=fn"
	const gone = `"cause":"OutputExpired"`

	c.part("a cancelled job stays cancelled", func(c *cluster) {
		id := c.submit("fn", "held", client.WithIdempotencyKey("held"))
		c.runs(1)
		c.expect("DELETE /v1/jobs/"+id, "", http.StatusConflict, "is running", "cancel it first")
		c.succeeds("", "cancel", id)
		c.ends(id, cancelled, fnfleetv1.ReasonCancelled)
		c.release("all")
		c.endedAgo(id, 2*time.Hour)
		c.repeats(call, "held", http.StatusConflict, id, `"state":"cancelled"`, `"outputExpired":true`)
		c.ends(id, cancelled, fnfleetv1.ReasonCancelled)
	})

	c.part("an expired output is gone for every client", func(c *cluster) {
		id := c.repeats(call, "good", http.StatusOK, "good").header.Get("Fnfleet-Job-Id")
		c.endedAgo(id, 2*time.Hour)
		c.repeats(call, "good", http.StatusGone, gone, id, "new idempotency key")
		c.repeats("POST /v1/jobs?function=fn", "good", http.StatusAccepted, id, `"state":"succeeded"`, `"outputExpired":true`)
		c.expect("GET /v1/jobs/"+id+"/output", "", http.StatusGone, gone)
		_, ran := c.fleet.Run(c.ctx, "fn", []byte("good"), client.WithIdempotencyKey("good"))
		_, waited := c.fleet.Wait(c.ctx, id)
		if !fnfleetv1.OutputExpired(ran) || !fnfleetv1.OutputExpired(waited) {
			c.t.Errorf("Run gave %v, and Wait %v", ran, waited)
		}
		c.fails(2, "result "+id, "output has since expired")
		c.fails(2, "logs "+id, "its log has expired")

		c.mentions(c.succeeds("", "delete-job", id), id+" deleted")
		c.expect("GET /v1/jobs/"+id, "", http.StatusNotFound)
		c.expect("DELETE /v1/jobs/"+id, "", http.StatusNotFound)
		c.repeats(call, "good", http.StatusGone, gone)
	})

	c.part("a failed job stays failed", func(c *cluster) {
		id := c.repeats(call, "bad", http.StatusUnprocessableEntity).header.Get("Fnfleet-Job-Id")
		c.endedAgo(id, 8*24*time.Hour)
		c.expect("GET /v1/jobs/"+id+"/output", "", http.StatusUnprocessableEntity, `"state":"failed"`)
		c.expect("GET /v1/jobs/"+id+"/output?partial=true", "", http.StatusGone, gone)
		c.expect("POST /v1/jobs/"+id+"/retry", "", http.StatusConflict, "has expired")
		c.expect("DELETE /v1/jobs/"+id, "", http.StatusNoContent)
		c.repeats(call, "bad", http.StatusUnprocessableEntity, id, "exited with code 1")
	})
	c.equal("the runs", fmt.Sprint(len(c.runs(3))), "3")

	c.part("an HTTP function's response", func(c *cluster) {
		c.defineMirror("mirror")
		id := c.repeats("POST /fn/mirror", "web", http.StatusOK).header.Get("Fnfleet-Job-Id")
		c.endedAgo(id, 2*time.Hour)
		c.repeats("POST /fn/mirror", "web", http.StatusGone, gone)
		c.expect("GET /v1/jobs/"+id+"/response", "", http.StatusGone, gone)
	})

	c.part("a repeat records a job that got no further than its key, and does not undo a new spec.keep", func(c *cluster) {
		c.define("narrow", "cat", "keep: {succeeded: 2h}")
		first := c.repeats("POST /v1/run?function=narrow", "late", http.StatusOK).header.Get("Fnfleet-Job-Id")
		pool, task, _ := strings.Cut(first, "-")
		testkit.Check(c.t, c.redis.Del(c.ctx, "asynq:{default."+pool+"}:t:"+task).Err())
		c.define("narrow", "echo another program", "keep: {succeeded: 3h}")
		testkit.Eventually(c.t, "the old pool has the new time", func() bool {
			return strings.HasPrefix(c.redis.HGet(c.ctx, "fnfleet:{default."+pool+"}:state", "retention").Val(), fmt.Sprint((3 * time.Hour).Microseconds()))
		})
		id := c.repeats("POST /v1/run?function=narrow", "late", http.StatusOK, "late").header.Get("Fnfleet-Job-Id")
		c.equal("the time that it is kept", c.keptFor(id).String(), "3h0m0s")
	})
}

func TestABatchResumesAfterItsResultsExpire(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("fn", blockUntilReleased)
	c.release("all")
	args := append([]string{"submit", "fn", "-o", "json"}, c.inputs("in", 4)...)
	// batch runs the command, checks how many jobs have run in all, and returns each file's job.
	batch := func(runs int, flags ...string) (ids []string) {
		t.Helper()
		var report struct {
			Files []struct{ Job struct{ ID string } }
		}
		testkit.Check(t, json.Unmarshal([]byte(c.succeeds("", slices.Concat(args, flags)...)), &report))
		c.equal("the runs", fmt.Sprint(len(c.runs(runs))), fmt.Sprint(runs))
		for _, f := range report.Files {
			ids = append(ids, f.Job.ID)
		}
		return ids
	}
	expire := func(ids []string) {
		c.define("fn", blockUntilReleased, "keep: {succeeded: 1s}")
		for _, id := range ids {
			testkit.Eventually(t, "the output of "+id+" expires", func() bool { return c.isGone(id) || c.job(id).GetOutputExpired() })
		}
		c.define("fn", blockUntilReleased)
	}

	batch(4, "--output-dir", "out")
	c.write("in/001.txt", "m1") // its old output has the same size
	ids := batch(5, "--wait")
	c.succeeds("", "delete-job", ids[2])
	testkit.Check(t, os.Remove(c.path("out/002.txt")))
	expire(ids)
	batch(5, "--wait")
	expire(batch(7, "--output-dir", "out"))
	batch(7, "--output-dir", "out")
	if diff := cmp.Diff(readTree(c.path("in")), readTree(c.path("out"))); diff != "" {
		t.Errorf("the outputs (-want +got):\n%s", diff)
	}
}

func TestABatchRunsAnExpiredFailureAgain(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("fn", `[ -e $DIR/fixed ] && cat`)
	args := []string{"submit", "fn", "--output-dir", "out", c.inputs("in", 1)[0]}
	c.equal("the exit code", fmt.Sprint(c.cli("", args...).code), "1")
	c.write("fixed", "")
	c.equal("the exit code while the failure can be retried", fmt.Sprint(c.cli("", args...).code), "1")
	c.endedAgo(testkit.Must(c.fleet.API().List(c.ctx, &fnfleetv1.ListRequest{})).GetJobs()[0].GetId(), 8*24*time.Hour)
	c.succeeds("", args...)
}

func TestABatchFreesTheSpaceOfWhatItHasSaved(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_MAX_POOL_BYTES=1MiB", "FNFLEET_MAX_PAYLOAD=512KiB")
	c.define("fn", "cat; head -c 400000 /dev/zero", "pods: {max: 1, concurrency: 1}")
	c.succeeds("", append([]string{"submit", "fn", "--output-dir", "out"}, c.inputs("in", 5)...)...)
	c.equal("the outputs", fmt.Sprint(len(testkit.Must(os.ReadDir(c.path("out"))))), "5")
}

func TestFailuresAreKeptForAWeek(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	const script = `input=$(cat); [ $input = good ] || [ -e $DIR/fixed ] && echo $input`
	c.define("fn", script)
	good, bad, worse := c.submit("fn", "good"), c.submit("fn", "bad"), c.submit("fn", "worse")
	c.ends(good, succeeded, "")
	c.ends(bad, failed, fnfleetv1.ReasonFunctionFailed)
	c.ends(worse, failed, fnfleetv1.ReasonFunctionFailed)
	c.equal("the times", fmt.Sprint(c.keptFor(good), c.keptFor(bad)), "1h0m0s 168h0m0s")

	c.endedAgo(good, 72*time.Hour)
	c.endedAgo(bad, 72*time.Hour)
	c.expect("GET /v1/jobs/"+good, "", http.StatusNotFound, "kept for 1h", "up to 168h")
	c.mentions(c.succeeds("", "jobs", "--state", "failed"), bad)
	c.write("fixed", "")
	retry := testkit.Must(c.fleet.Retry(c.ctx, bad)).GetId()
	c.equal("the retry's output", string(c.ends(retry, succeeded, "").Output), "bad\n")

	c.part("a lower --result-ttl applies to what is stored", func(c *cluster) {
		c.add("dispatcher", "FNFLEET_RESULT_TTL=1s")
		testkit.Eventually(c.t, "the success expires", func() bool { return c.job(retry).GetOutputExpired() })
		c.equal("a failure's time", c.keptFor(worse).String(), "168h0m0s")
	})
	c.part("so does spec.keep, in a superseded pool too", func(c *cluster) {
		c.define("fn", "echo another program", "keep: {failed: 1s}")
		testkit.Eventually(c.t, "the failure expires", func() bool { return c.isGone(worse) })
	})
	c.part("deploy sets the times", func(c *cluster) {
		handler := c.write("handler.js", "exports.main = () => 'hello'")
		c.succeeds("", "deploy", "hello", handler, "--keep-succeeded", "5m", "--no-wait")
		c.succeeds("", "deploy", "hello", "--keep-failed", "2h", "--no-wait")
		c.expect("GET /v1/functions?function=hello", "", http.StatusOK, `"keep":{"succeeded":"5m0s","failed":"2h0m0s"}`)
		c.fails(2, "deploy hello --keep-failed 1000h", "--keep-failed is 1000h", "720h")
	})
}
