//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// headerLister is an HTTP server that answers with its request, and fails if the body is "bad".
const headerLister = `
require("http").createServer(async (request, response) => {
  const body = await require("stream/consumers").text(request);
  response.writeHead(body === "bad" ? 400 : 200).end([request.method, request.url, body, JSON.stringify(request.headers)].join(" "));
}).listen(process.env.PORT, "127.0.0.1")`

func TestFindingAndSteeringJobs(t *testing.T) {
	c := newCluster(t).startSized(2, 2, 1)
	c.define("echo", "cat")
	c.define("lister", "exec node "+c.write("lister.cjs", headerLister), "protocol: http")
	c.part("options pass through every door", takesOptions)
	c.part("bad input", refusesBadOptions)
	c.part("filters", findsJobs)
	c.part("bulk changes", changesInBulk)
	c.part("no mistake widens a bulk change", refusesWideChanges)
	c.part("a corrected input", correctsInputs)
}

// marks returns a job's priority, key and labels.
func (c *cluster) marks(id string) string {
	job := c.job(id)
	return fmt.Sprint(job.GetPriority().Word(), " ", job.GetKey(), " ", job.GetLabels())
}

// submitAlike submits n jobs alike, and returns their ids.
func (c *cluster) submitAlike(n int, function, input string, opts ...client.JobOption) (ids []string) {
	for specs := range slices.Chunk(slices.Repeat([]*fnfleetv1.JobSpec{client.Spec(function, []byte(input), opts...)}, n), 1000) {
		for _, item := range testkit.Must(c.fleet.API().BatchSubmit(c.ctx, &fnfleetv1.BatchSubmitRequest{Specs: specs})).GetItems() {
			if ids = append(ids, item.GetJob().GetId()); item.GetRefusal() != nil {
				c.t.Fatal(item)
			}
		}
	}
	return ids
}

func takesOptions(c *cluster) {
	const want = "low Zoë & co map[a:1 b:x=y, z]"
	at := time.Now().Add(time.Hour).Truncate(time.Second).In(time.FixedZone("", 2*3600))
	query := "&priority=LOW&key=" + url.QueryEscape("Zoë & co") + "&label=a=1&label=b=x=y,%20z"
	asked := c.request(c.dispatchers[0], "POST /fn/lister?key=own", "", "Prefer", "respond-async",
		"Fnfleet-Priority", "Low", "Fnfleet-Key", "Zoë & co", "Fnfleet-Label", "a=1, b=x=y, z", "Fnfleet-At", at.Format(time.RFC3339))
	submit := c.command("", "submit", "echo", "--priority", "low", "--key", "Zoë & co", "--label", "a=1", "--label", "b=x=y, z",
		"--at", at.UTC().Add(9*time.Hour).Format(time.DateTime))
	submit.Env = append(submit.Env, "TZ=Asia/Tokyo")
	for door, id := range map[string]any{
		"Go":   c.submit("echo", "", client.WithPriority(client.Low), client.WithKey("Zoë & co"), client.WithLabel("a", "1"), client.WithLabel("b", "x=y, z"), client.WithAt(at)),
		"HTTP": c.expect("POST /v1/jobs?function=echo&at="+at.Format(time.RFC3339)+query, "", http.StatusAccepted, `"priority":"low"`, `"labels":{"a":"1"`).field("id"),
		"/fn/": asked.field("id"),
		"CLI":  strings.TrimSpace(string(testkit.Must(submit.Output()))),
	} {
		c.equal("the job of "+door, c.marks(fmt.Sprint(id)), want)
		if due := c.job(fmt.Sprint(id)).GetNotBefore().AsTime(); due.Sub(at).Abs() > time.Second {
			c.t.Errorf("the job of %s is due at %s, want %s", door, due, at)
		}
	}
	c.equal("a call", c.marks(c.expect("POST /v1/run?function=echo"+query, "", http.StatusOK).header.Get("Fnfleet-Job-Id")), want)

	got := c.request(c.dispatchers[0], "POST /fn/lister?key=own", "", "Fnfleet-Key", "k", "Fnfleet-Priority", "low", "Fnfleet-Label", "a=1", "Fnfleet-Deadline", "7m", "Fnfleet-Delay", "1ms")
	job := c.job(got.header.Get("Fnfleet-Job-Id"))
	c.equal("the deadline", job.GetDeadline().AsTime().Sub(job.GetCreatedAt().AsTime()).String(), "7m0s")
	for _, name := range []string{"key", "priority", "label", "deadline", "delay"} {
		if !strings.HasPrefix(got.body, "POST /?key=own ") || strings.Contains(got.body, "fnfleet-"+name) {
			c.t.Errorf("the function got %s", got.body)
		}
	}

	for _, folder := range []string{"acme", "bolt"} {
		testkit.Check(c.t, os.Mkdir(c.path(folder), 0o755))
		c.write(folder+"/in", "same")
	}
	batch := []string{"submit", "echo", "acme/in", "bolt/in", "--key-by-folder", "--wait", "--label", "batch=1"}
	c.succeeds("", batch...)
	c.mentions(c.cli("", batch...).stderr, "2 submitted before")
	c.mentions(c.cli("", append(batch, "--priority", "high")...).stderr, "2 submitted,")
	c.equal("the jobs of one folder", fmt.Sprint(len(c.jobs(client.Filter{Key: "bolt"}))), "2")

	odd := c.submit("echo", "", client.WithKey("a\u202eb"), client.WithLabel("note", "<b>"))
	c.mentions(c.succeeds("", "describe", odd), "normal", `"a\u202eb"`, "note=<b>")
	c.mentions(c.succeeds("", "jobs", "--label", "note=<b>"), odd, `"a\u202eb"`)
	c.mentions(c.succeeds("", "__complete", "fnfleet jobs --key bo"), "bolt")
	c.mentions(c.succeeds("", "__complete", "fnfleet submit --priority h"), "high")
}

func refusesBadOptions(c *cluster) {
	before := len(c.jobs(client.Filter{}))
	for query, example := range map[string]string{
		"priority=urgent": "high, normal or low", "label=region": "region=eu", "label=a=1&label=a=2": "two values", "label=a%20b=1": "region=eu",
		"key=a%0Ab": "customer-42", "key=a&key=b": "once", "at=tomorrow": ":00:00Z", "at=2030-01-02T15:04:05": "no time zone",
		"at=2020-01-02T15:04:05Z&delay=1s": "one of them",
	} {
		c.expect("POST /v1/jobs?function=echo&"+query, "", http.StatusBadRequest, example)
	}
	c.expect("GET /v1/jobs?since=2", "", http.StatusBadRequest, "2h")
	c.expect("GET /v1/jobs?since=1h&until=2h", "", http.StatusBadRequest, "earlier")
	c.mentions(c.request(c.dispatchers[0], "POST /fn/lister", "", "Fnfleet-Dealy", "1h").body, "unknown header", "Fnfleet-Delay")
	c.fails(2, "submit echo --priority 1", "high, normal or low")
	c.fails(2, "submit echo --at 5pm", "--at", ":00:00Z")
	c.fails(2, "submit echo --key-by-folder", "standard input")
	c.fails(2, "jobs --label region", "NAME=VALUE")
	c.equal("the number of jobs", fmt.Sprint(len(c.jobs(client.Filter{}))), fmt.Sprint(before))
}

func findsJobs(c *cluster) {
	c.define("found", "cat")
	later := client.WithDelay(time.Hour)
	first := c.submit("found", "", later, client.WithKey("k"), client.WithLabel("a", "1"), client.WithLabel("b", "2"))
	c.submitAlike(2500, "found", "", later, client.WithKey("kk"), client.WithLabel("a", "11"), client.WithLabel("ba", "1"))
	second := c.submit("found", "", client.WithKey("k"), client.WithLabel("a", "1"))
	third := c.submit("found", "", later, client.WithLabel("b", "2"))
	c.ends(second, succeeded, "")
	created := c.job(second).GetCreatedAt().AsTime()

	for filter, want := range map[*client.Filter][]string{
		{Key: "k"}:                                           {second, first},
		{Labels: map[string]string{"a": "1"}}:                {second, first},
		{Labels: map[string]string{"a": "1", "b": "2"}}:      {first},
		{Labels: map[string]string{"a": ""}}:                 nil,
		{Labels: map[string]string{"b": "2"}, State: queued}: {third, first},
		{Since: created}:                                     {third, second},
		{Until: created, Key: "k"}:                           {first},
	} {
		filter.Function = "found"
		c.equal(fmt.Sprint(*filter), fmt.Sprint(view.All(c.jobs(*filter), (*fnfleetv1.Job).GetId)), fmt.Sprint(want))
	}
	c.expect("GET /v1/jobs?function=found&label=a=1&label=b=2&key=k&since=1h", "", http.StatusOK, first)
	c.expect("GET /v1/jobs?function=found&until=1h", "", http.StatusOK, `"jobs":[]`)
	c.equal("the lines", fmt.Sprint(strings.Count(c.succeeds("", "jobs", "--function", "found", "--key", "k", "--since", "1d"), "\n")), "3")
}

func changesInBulk(c *cluster) {
	c.define("held", blockUntilReleased, "pods: {max: 1, concurrency: 2}")
	march := client.WithLabel("import", "march")
	c.submitAlike(1300, "held", "march", march)
	c.runs(2)
	other := c.submit("held", "other", client.WithDelay(time.Hour), client.WithLabel("import", "april"))

	c.equal("a dry run", c.succeeds("", "cancel", "--label", "import=march", "--dry-run"), "Would cancel 1,300 jobs.\n")
	c.expect("POST /v1/cancel?label=import=march&state=running&dryRun=true", "", http.StatusOK, `"count":2,`)
	page := c.expect("POST /v1/cancel?label=import=march&pageSize=100", "", http.StatusOK, `"count":100,`)
	token := fmt.Sprint(page.field("nextPageToken"))
	late := c.submit("held", "late", march, client.WithDelay(time.Hour))
	c.expect("POST /v1/cancel?function=held&pageToken="+token, "", http.StatusBadRequest, "same filter")
	c.expect("POST /v1/cancel?label=import=march&pageToken="+token, "", http.StatusOK, `{"count":1200}`)
	started := slices.DeleteFunc(c.jobs(client.Filter{Function: "held", State: cancelled}), func(job *fnfleetv1.Job) bool { return job.GetStartedAt() == nil })
	c.equal("the jobs that ever started", fmt.Sprint(len(started)), "2")
	c.equal("the jobs that are left", fmt.Sprint(view.All(c.jobs(client.Filter{Function: "held", State: queued}), (*fnfleetv1.Job).GetId)), fmt.Sprint([]string{late, other}))

	c.equal("a dry run", c.succeeds("", "delete-job", "--function", "held", "--dry-run"), "Would delete 1,300 jobs.\n")
	terminal := exec.CommandContext(c.ctx, "script", "-qec", bin("fnfleet")+" delete-job --function held", os.DevNull)
	terminal.Env = c.command("").Env
	c.mentions(string(testkit.Must(terminal.Output())), "deleting", "/1300", "Deleted 1,300 jobs.")
	c.equal("the jobs that are left", fmt.Sprint(len(c.jobs(client.Filter{Function: "held"}))), "2")

	// With no worker to take them, jobs fail at their deadlines.
	c.define("stalled", "cat")
	c.succeeds("", "pause", "stalled")
	failures := c.submitAlike(1100, "stalled", "in", client.WithKey("acme"), client.WithPriority(client.Low), march, client.WithDeadline(time.Second))
	c.ends(c.submit("stalled", "", client.WithKey("bolt"), client.WithDeadline(time.Second)), failed, fnfleetv1.ReasonDeadlineExceeded)
	testkit.Eventually(c.t, "all have failed", func() bool {
		return c.succeeds("", "retry", "--function", "stalled", "--key", "acme", "--dry-run") == "Would retry 1,100 jobs.\n"
	})
	var reports []int64
	result := testkit.Must(c.fleet.BulkRetry(c.ctx, client.Bulk{
		Filter: client.Filter{Function: "stalled", Key: "acme"}, Progress: func(done, total int64) { reports = append(reports, done, total) },
	}))
	c.equal("the progress", fmt.Sprint(reports), "[0 1100 1000 1100 1100 1100]")
	if !slices.Equal(view.All(result.GetJobs(), (*fnfleetv1.Job).GetRetryOf), failures) || result.GetCount() != 1100 {
		c.t.Errorf("%d jobs were retried, or not in their order; refused: %v", result.GetCount(), result.GetRefusals())
	}
	c.equal("a retry", c.marks(result.GetJobs()[0].GetId()), "low acme map[import:march]")
}

func refusesWideChanges(c *cluster) {
	c.define("kept", "exit 1")
	waiting, ended := c.submit("kept", "", client.WithDelay(time.Hour)), c.submit("kept", "")
	c.ends(ended, failed, fnfleetv1.ReasonFunctionFailed)
	for route, command := range map[string]string{"cancel": "cancel", "retry": "retry", "delete": "delete-job"} {
		for _, query := range []string{
			"", "all=false", "key=", "function=kept&key=", "function=kept&label=", "function=kept&label=a", "function=kept&since=", "function=kept&until=0",
			"function=kept&lable=a=1", "function=kept&state=faild", "function=kept&dryRun", "function=kept&dryRun=yes", "function=kept&dry-run=true", "all=true&pageToken=x",
		} {
			c.expect("POST /v1/"+route+"?"+query, "", http.StatusBadRequest)
		}
		c.expect("POST /v1/"+route+"?all=true", "function=other", http.StatusBadRequest, "query")
		c.expect("POST /v1/"+route+"?function=kpet", "", http.StatusNotFound)
		c.fails(2, command, "--all")
		c.fails(2, command+" --all=false", "--all")
		c.fails(2, command+" --function kept --key=", "--key is empty")
		c.fails(2, command+" --function kept --label=", "NAME=VALUE")
		c.fails(2, command+" --key a --key b", "twice")
		c.fails(2, command+" --dry-run "+waiting+" "+ended, "no ids")
		bare := c.command("", command)
		if bare.Env = append(bare.Env, "FNFLEET_ALL=true", "FNFLEET_FUNCTION=kept"); bare.Run() == nil {
			c.t.Errorf("variables alone made a bulk %s", command)
		}
	}
	c.fails(2, "cancel --state failed", "cannot be cancelled")
	c.fails(2, "delete-job --state queued", "cancel those jobs first")
	_, err := c.fleet.BulkDelete(c.ctx, client.Bulk{})
	c.refused(err, codes.InvalidArgument, "all=true")
	_, err = c.fleet.API().RetryFailed(c.ctx, &fnfleetv1.RetryFailedRequest{})
	c.refused(err, codes.InvalidArgument, "all=true")
	_, err = c.fleet.API().BulkCancel(c.ctx, &fnfleetv1.BulkCancelRequest{Selection: &fnfleetv1.Selection{Filter: &fnfleetv1.JobFilter{Function: new("kept"), Key: new("")}}})
	c.refused(err, codes.InvalidArgument, "empty")
	if c.job(waiting).GetState() != queued || !c.job(ended).GetRetryable() {
		c.t.Errorf("the jobs have changed to %v and %v", c.job(waiting), c.job(ended))
	}
	c.mentions(c.succeeds("", "cancel", "--all", "-o", "json"), `"count"`)
	c.ends(waiting, cancelled, fnfleetv1.ReasonCancelled)
}

func correctsInputs(c *cluster) {
	c.define("picky", `in=$(cat); [ "$in" != bad ] && printf %s "got $in"`)
	fail := func(function string, opts ...client.JobOption) string {
		return c.ends(c.submit(function, "bad", opts...), failed, fnfleetv1.ReasonFunctionFailed).Job.GetId()
	}
	c.equal("a waiting job's input", c.expect("GET /v1/jobs/"+c.submit("picky", "\x00<p>", client.WithDelay(time.Hour))+"/input", "", http.StatusOK).body, "\x00<p>")

	id := fail("picky")
	c.equal("the input", c.succeeds("", "input", id), "bad")
	c.fails(2, "retry "+id+" --input -", "empty")
	c.fails(2, "retry "+id+" --input missing", "missing")
	again := strings.TrimSpace(c.succeeds("good", "retry", id, "--input", "-"))
	c.equal("the output", string(c.ends(again, succeeded, "").Output), "got good")
	c.expect("POST /v1/jobs/"+id+"/retry", "good", http.StatusAccepted, again)
	c.expect("POST /v1/jobs/"+id+"/retry", "better", http.StatusConflict, again, "another input")
	c.fails(2, "retry "+id, again, "another input")
	c.fails(2, "input "+id, again)
	c.expect("GET /v1/jobs/"+again+"/input", "", http.StatusConflict, "succeeded")
	empty := c.expect("POST /v1/jobs/"+fail("picky")+"/retry?emptyInput=true", "", http.StatusAccepted).field("id")
	c.equal("the output", string(c.ends(fmt.Sprint(empty), succeeded, "").Output), "got ")

	// Of corrections that race, one wins, and the others hear of it.
	id = fail("picky")
	var (
		racing sync.WaitGroup
		jobs   [8]*fnfleetv1.Job
		errs   [8]error
	)
	for i := range jobs {
		racing.Go(func() {
			jobs[i], errs[i] = []*client.Client{c.fleet, c.other}[i%2].RetryWithInput(c.ctx, id, fmt.Append(nil, i))
		})
	}
	racing.Wait()
	winner := c.ends(c.job(id).GetRetriedAs(), succeeded, "")
	for i, err := range errs {
		if won := string(winner.Output) == fmt.Sprint("got ", i); won && jobs[i].GetId() != winner.Job.GetId() || !won && status.Code(err) != codes.AlreadyExists {
			c.t.Errorf("the retry printed %q, and correction %d got %v, %v", winner.Output, i, jobs[i], err)
		}
	}

	id = fail("lister", client.WithRequest(http.MethodPut, "/a?b", http.Header{"X-Note": {"kept"}}))
	c.equal("the body", string(testkit.Must(c.fleet.Input(c.ctx, id))), "bad")
	corrected := testkit.Must(c.fleet.RetryWithInput(c.ctx, id, []byte("much better")))
	c.mentions(string(c.ends(corrected.GetId(), succeeded, "").Output), "PUT /a?b much better ", `"x-note":"kept"`)
}
