//go:build e2e

package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

type response struct {
	status int
	header http.Header
	body   string
	// operation is that of the OpenAPI document, if the route has one.
	operation string
}

// field reads the JSON body along a path of names.
func (r response) field(path ...string) any {
	var value any
	_ = json.Unmarshal([]byte(r.body), &value)
	for _, name := range path {
		object, _ := value.(map[string]any)
		value = object[name]
	}
	return value
}

// request sends "METHOD /path". headers alternates names and values.
func (c *cluster) request(to *node, route, body string, headers ...string) response {
	c.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	req := testkit.Must(http.NewRequestWithContext(c.ctx, method, to.http+path, strings.NewReader(body)))
	for header := range slices.Chunk(headers, 2) {
		req.Header.Set(header[0], header[1])
	}
	resp, err := http.DefaultClient.Do(req)
	testkit.Check(c.t, err)
	defer func() { _ = resp.Body.Close() }()
	return c.responseOf(req, resp)
}

func (c *cluster) responseOf(req *http.Request, resp *http.Response) response {
	c.t.Helper()
	got := response{status: resp.StatusCode, header: resp.Header, body: string(testkit.Must(io.ReadAll(resp.Body)))}
	got.operation = c.checkDescribed(req, got)
	return got
}

// expect sends a request to the first dispatcher, and checks the status and words of the answer.
func (c *cluster) expect(route, body string, status int, words ...string) response {
	c.t.Helper()
	resp := c.request(c.dispatchers[0], route, body)
	if resp.status != status {
		c.t.Errorf("%s: got %d %s, want %d", route, resp.status, resp.body, status)
	}
	c.mentions(resp.body, words...)
	return resp
}

func TestHTTPJobs(t *testing.T) {
	c := newCluster(t).start()
	c.define("gated", "echo note >&2; "+blockUntilReleased)

	submitted := c.request(c.dispatchers[1], "POST /v1/jobs?function=gated&timeout=1m&deadline=1h&delay=1ms", "a", "Idempotency-Key", "k")
	job := "/v1/jobs/" + submitted.field("id").(string)
	if submitted.status != http.StatusAccepted || submitted.field("state") != "queued" || submitted.header.Get("Location") != job {
		t.Fatalf("submitted: %+v", submitted)
	}
	if conflict := c.request(c.dispatchers[0], "POST /v1/jobs?function=gated", "b", "Idempotency-Key", "k"); conflict.status != http.StatusConflict {
		t.Errorf("a reused key: %+v", conflict)
	}
	c.runs(1)
	c.expect("GET "+job+"?wait=10ms", "", http.StatusOK, `"state":"running"`)
	c.expect("GET "+job+"/output", "", http.StatusConflict, "wait=")
	c.expect("GET /v1/pods?function=gated", "", http.StatusOK, `{"pods":[{`, `"leases":1`)
	c.expect("GET /v1/pods?function=none", "", http.StatusOK, `{"pods":[]}`)
	c.expect("GET /v1/functions", "", http.StatusOK, `"name":"gated"`, `"running":1`, `"name":"set-namespace"`)

	c.release("a")
	c.expect("GET "+job+"?wait=30s", "", http.StatusOK, `"state":"succeeded"`, `"attempts":1`, `"exitCode":0`, `"log":"note\n"`, `"finishedAt"`)
	if output := c.expect("GET "+job+"/output", "", http.StatusOK); output.body != "a" || output.header.Get("Content-Type") != "application/octet-stream" {
		t.Errorf("output: %+v", output)
	}
	c.expect("POST "+job+"/cancel", "", http.StatusOK, `"state":"succeeded"`)

	doomed := "/v1/jobs/" + c.expect("POST /v1/jobs?function=gated&delay=1h", "", http.StatusAccepted).field("id").(string)
	c.expect("POST "+doomed+"/cancel", "", http.StatusOK, `"state":"cancelled"`, `"reason":"Cancelled"`)
	c.expect("GET "+doomed+"/output", "", http.StatusConflict, "cancelled")
	token := c.expect("GET /v1/jobs?pageSize=1", "", http.StatusOK, `"cancelled"`).field("nextPageToken").(string)
	c.expect("GET /v1/jobs?pageSize=1&pageToken="+token, "", http.StatusOK, `"succeeded"`)
}

func TestHTTPRunAndRefusals(t *testing.T) {
	c := newCluster(t).start("FNFLEET_MAX_PAYLOAD=1KiB")
	c.define("shout", "tr a-z A-Z")
	c.define("validate", failingKRM, "protocol: krm")
	c.define("gated", blockUntilReleased)

	ran := c.expect("POST /v1/run?function=shout", "<b>hi</b>", http.StatusOK, "<B>HI</B>")
	testkit.Eventually(t, "the delivered output is gone", func() bool {
		return c.request(c.dispatchers[1], "GET /v1/jobs/"+ran.header.Get("Fnfleet-Job-Id")+"/output", "").status == http.StatusConflict
	})
	c.expect("POST /v1/run?function=validate", "", http.StatusUnprocessableEntity, `"exitCode":1`, `"reason":"FunctionFailed"`, `"message":"bad replicas"`)
	c.expect("POST /v1/run?function=gated&timeout=10ms", "x", http.StatusGatewayTimeout, `"reason":"Timeout"`)
	c.expect("POST /v1/run?function=shout", strings.Repeat("x", 1025), http.StatusRequestEntityTooLarge, "1025", "1024", "--max-payload")
	c.expect("POST /v1/run", "", http.StatusBadRequest, "no function")
	c.expect("POST /v1/run?function=nobody", "", http.StatusNotFound, "nobody")
	c.expect("POST /v1/jobs?function=shout&delay=5", "", http.StatusBadRequest, "delay", "unit")
	c.expect("POST /v1/jobs?function=shout&dely=5s", "", http.StatusBadRequest, "dely", "delay")
	c.expect("GET /v1/jobs?state=done", "", http.StatusBadRequest, "succeeded")
	c.expect("GET /v1/jobs/made-up", "", http.StatusNotFound, `"reason":"NotFound"`)
	c.expect("GET /v1/run", "", http.StatusMethodNotAllowed, `"error"`, "POST")
	c.expect("GET /v1/job", "", http.StatusNotFound, `"error"`, "/v1/jobs")
	c.expect("GET /v1/jobs/%ff", "", http.StatusNotFound)
	if page := c.request(c.dispatchers[0], "POST /v1/run?function=shout", "", "Sec-Fetch-Site", "cross-site"); page.status != http.StatusForbidden {
		t.Errorf("a web page got %+v", page)
	}
}

func TestEveryRoleAnswersProbes(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("echo", "cat")
	c.call("echo", "")
	roles := map[*node]string{
		c.dispatchers[0]: `fnfleet_dispatcher_submissions_total{code="OK"} 1`,
		c.workers[0]:     `fnfleet_worker_attempts_total{verdict="succeeded"} 1`,
		c.schedulers[0]:  `fnfleet_scheduler_task_runs_total{result="ok",task="collect"}`,
	}
	for role, metric := range roles {
		testkit.Eventually(t, metric+" is served", func() bool { return strings.Contains(c.metrics(role), metric) })
		if probe := c.request(role, "GET /readyz", ""); probe.status != http.StatusOK {
			t.Errorf("%s is not ready: %+v", role.Args[1], probe)
		}
	}

	c.redis.ShutdownNoSave(c.ctx)
	for role := range roles {
		if live, ready := c.request(role, "GET /healthz", ""), c.request(role, "GET /readyz", ""); live.status != http.StatusOK || ready.status == http.StatusOK {
			t.Errorf("without Redis, %s answers %d to the liveness probe and %d to the readiness probe", role.Args[1], live.status, ready.status)
		}
	}
	c.expect("POST /v1/jobs?function=echo", "", http.StatusServiceUnavailable, "Redis")
}

func TestTheOutputOfAFailedJobIsNoResult(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 0)
	c.define("half", "printf half; exit 3")
	c.define("slow", "printf half; sleep 60", "timeout: 100ms")
	for function, status := range map[string]int{"half": http.StatusUnprocessableEntity, "slow": http.StatusGatewayTimeout} {
		ran := c.expect("POST /v1/run?function="+function, "", status)
		c.equal("the body for a synchronous job", c.expect("GET /v1/jobs/"+ran.header.Get("Fnfleet-Job-Id")+"/output", "", status).body, ran.body)

		job := "/v1/jobs/" + c.submit(function, "")
		c.equal("the body", c.expect("GET "+job+"/output?wait=30s", "", status).body, c.expect("GET "+job, "", http.StatusOK).body)
	}
	c.equal("what it printed", c.expect("GET /v1/jobs/"+c.submit("half", "")+"/output?wait=30s&partial=true", "", http.StatusOK).body, "half")
}
