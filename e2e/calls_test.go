//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	queued    = fnfleetv1.JobState_JOB_STATE_QUEUED
	running   = fnfleetv1.JobState_JOB_STATE_RUNNING
	succeeded = fnfleetv1.JobState_JOB_STATE_SUCCEEDED
	failed    = fnfleetv1.JobState_JOB_STATE_FAILED
	cancelled = fnfleetv1.JobState_JOB_STATE_CANCELLED
)

// blockUntilReleased is a script that notes each run in the file "runs", and blocks until the test releases its input.
const blockUntilReleased = `name=$(cat); echo "$name $FNFLEET_POD $$" >>$DIR/runs
until [ -e $DIR/release-$name ] || [ -e $DIR/release-all ]; do sleep 0.02; done; printf %s "$name"`

// manifest defines a function that runs script. Each of fields is a line of its spec.
func (c *cluster) manifest(name, script string, fields ...string) string {
	if !slices.ContainsFunc(fields, func(field string) bool { return strings.HasPrefix(field, "protocol:") }) {
		fields = append(fields, "protocol: stdio")
	}
	fields = append(fields, fmt.Sprintf("command: [sh, -c, %s]", testkit.Must(json.Marshal(script))), fmt.Sprintf("env: [{name: DIR, value: %q}]", c.dir))
	return header(name) + "  " + strings.Join(fields, "\n  ") + "\n"
}

func header(name string) string {
	return "apiVersion: fnfleet.dev/v1alpha1\nkind: Function\nmetadata: {name: " + name + "}\nspec:\n"
}

func (c *cluster) apply(manifest string) {
	c.t.Helper()
	_, err := c.fleet.API().ApplyFunction(c.ctx, &fnfleetv1.ApplyFunctionRequest{Manifest: manifest})
	testkit.Check(c.t, err)
}

func (c *cluster) define(name, script string, fields ...string) {
	c.t.Helper()
	c.apply(c.manifest(name, script, fields...))
}

func (c *cluster) release(input string) { c.write("release-"+input, "") }

// run is a line of the file "runs".
type run struct{ input, pod, pid string }

// runs waits for n runs of [blockUntilReleased], and returns all so far.
func (c *cluster) runs(n int) []run {
	c.t.Helper()
	var runs []run
	for _, line := range testkit.Lines(c.t, c.path("runs"), n) {
		words := strings.Fields(line)
		runs = append(runs, run{words[0], words[1], words[2]})
	}
	return runs
}

func (c *cluster) submit(function, input string, opts ...client.JobOption) string {
	c.t.Helper()
	job, err := c.fleet.Submit(c.ctx, function, []byte(input), opts...)
	testkit.Check(c.t, err)
	return job.GetId()
}

// call makes a synchronous call that must succeed.
func (c *cluster) call(function, input string) *client.Result {
	c.t.Helper()
	result, err := c.fleet.Run(c.ctx, function, []byte(input))
	testkit.Check(c.t, err)
	return result
}

// ends waits for a job, through the other dispatcher, and checks how it ended.
func (c *cluster) ends(id string, state fnfleetv1.JobState, reason string) *client.Result {
	c.t.Helper()
	result, err := c.other.Wait(c.ctx, id)
	if failure, ok := errors.AsType[*client.JobError](err); ok {
		result, err = &failure.Result, nil
	}
	testkit.Check(c.t, err)
	if result.Job.GetState() != state || result.Job.GetError().GetReason() != reason {
		c.t.Fatalf("want %s with reason %q, got %v", state, reason, result.Job)
	}
	return result
}

func (c *cluster) job(id string) *fnfleetv1.Job { return testkit.Must(c.other.Get(c.ctx, id)) }

func (c *cluster) jobs(filter client.Filter) []*fnfleetv1.Job {
	var jobs []*fnfleetv1.Job
	for job, err := range c.other.Jobs(c.ctx, filter) {
		jobs = append(jobs, testkit.Must(job, err))
	}
	return jobs
}

func (c *cluster) pods(function string) []*fnfleetv1.Pod {
	return testkit.Must(c.other.API().ListPods(c.ctx, &fnfleetv1.ListPodsRequest{Function: function})).GetPods()
}

// awaitPods waits until a function has exactly n pods, all ready, and returns their names.
func (c *cluster) awaitPods(function string, n int) []string {
	c.t.Helper()
	var names []string
	testkit.Eventually(c.t, fmt.Sprintf("%s has %d pods", function, n), func() bool {
		names = nil
		for _, pod := range c.pods(function) {
			if pod.GetState() != fnfleetv1.PodState_POD_STATE_READY {
				return false
			}
			names = append(names, pod.GetName())
		}
		return len(names) == n
	})
	return names
}

func (c *cluster) awaitDeath(pid string) {
	c.t.Helper()
	testkit.Eventually(c.t, "process "+pid+" is gone", func() bool { return !testkit.Alive(pid) })
}

// refused checks an error's code, and that its message has each of words.
func (c *cluster) refused(err error, code codes.Code, words ...string) {
	c.t.Helper()
	if status.Code(err) != code {
		c.t.Errorf("got %v, want %s", err, code)
	}
	c.mentions(status.Convert(err).Message(), words...)
}

func (c *cluster) mentions(text string, words ...string) {
	c.t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			c.t.Errorf("%q does not mention %q", text, word)
		}
	}
}
