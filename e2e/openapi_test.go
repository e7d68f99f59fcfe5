//go:build e2e

package e2e

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/fnfleet/fnfleet/api/openapi"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var description = sync.OnceValue(func() routers.Router {
	document := testkit.Must(openapi3.NewLoader().LoadFromData([]byte(openapi.YAML())))
	document.Servers = nil // any host
	return testkit.Must(legacy.NewRouter(document))
})

// checkDescribed holds an answer against the OpenAPI document, and its request too if that was accepted. Every test's
// requests pass through here. It returns the operation, if the document has one.
func (c *cluster) checkDescribed(req *http.Request, got response) (operation string) {
	c.t.Helper()
	route, parameters, err := description().FindRoute(req)
	if err != nil {
		if strings.HasPrefix(req.URL.Path, "/v1/") && req.Method != http.MethodHead && got.status < http.StatusBadRequest {
			c.t.Errorf("%s %s is served and not described", req.Method, req.URL.Path)
		}
		return ""
	}
	options := &openapi3filter.Options{ExcludeRequestBody: true, IncludeResponseStatus: true, AuthenticationFunc: openapi3filter.NoopAuthenticationFunc}
	asked := &openapi3filter.RequestValidationInput{Request: req, PathParams: parameters, Route: route, Options: options}
	err = openapi3filter.ValidateResponse(c.ctx, &openapi3filter.ResponseValidationInput{
		RequestValidationInput: asked, Status: got.status, Header: got.header, Body: io.NopCloser(strings.NewReader(got.body)), Options: options,
	})
	if err == nil && got.status < http.StatusBadRequest {
		err = openapi3filter.ValidateRequest(c.ctx, asked)
	}
	if err != nil {
		c.t.Errorf("%s %s, with the status %d, is not as described: %.2000v", req.Method, req.URL, got.status, err)
	}
	return route.Operation.OperationID
}

func TestEveryOperationAnswersAsDescribed(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	c.define("echo", "cat")
	c.define("broken", "echo why >&2; exit 1")
	c.define("gated", blockUntilReleased)
	c.defineMirror("mirror")
	served := testkit.Must(openapi3.NewLoader().LoadFromData([]byte(c.expect("GET /openapi.json", "", http.StatusOK).body)))
	c.equal("the YAML", c.expect("GET /openapi.yaml", "", http.StatusOK).body, openapi.YAML())

	called := map[string]bool{}
	call := func(route string, status int, words ...string) response {
		got := c.expect(route, "", status, words...)
		called[got.operation] = true
		return got
	}
	id := func(r response) string { return "/v1/jobs/" + r.field("id").(string) }
	call("POST /v1/run?function=echo&timeout=5s", http.StatusOK)
	call("POST /v1/run?function=broken", http.StatusUnprocessableEntity)
	call("POST /v1/run?function=nothing", http.StatusNotFound)
	call("GET "+id(call("POST /v1/jobs?function=echo&delay=1ms&deadline=1m", http.StatusAccepted))+"/output?wait=30s", http.StatusOK)
	broken := id(call("POST /v1/jobs?function=broken", http.StatusAccepted))
	call("GET "+broken+"?wait=30s", http.StatusOK, `"history":[{"pod":"broken-`)
	call("GET "+broken+"/input", http.StatusOK)
	call("GET "+broken+"/log", http.StatusOK, "why")
	call("POST "+broken+"/retry", http.StatusAccepted)
	call("POST /v1/cancel?function=echo&since=1h", http.StatusOK, `"count":0`)
	call("POST /v1/delete?all=true&dryRun=true", http.StatusOK, `"dryRun":true`)
	call("POST /v1/retry?function=broken&reason=FunctionFailed", http.StatusOK)
	call("GET /v1/jobs?state=failed&pageSize=1", http.StatusOK, "nextPageToken")
	call("GET /fn/mirror", http.StatusOK)
	call("POST /fn/mirror", http.StatusOK)
	call("GET "+id(call("POST /v1/jobs?function=mirror", http.StatusAccepted))+"/response?wait=30s", http.StatusOK)

	held := c.submit("gated", "a")
	c.runs(1)
	call("GET /v1/pods", http.StatusOK, `"held":[{"job":"`+held)
	call("POST /v1/pause?function=gated", http.StatusOK, `"since"`)
	c.submit("gated", "b")
	if listed := call("GET /v1/functions?function=gated&manifests=false", http.StatusOK, `"backlog":1,`, `"pause"`).body; strings.Contains(listed, "manifest") || strings.Contains(listed, "echo") {
		t.Errorf("got %s", listed)
	}
	call("POST /v1/resume?function=gated", http.StatusOK)
	call("POST /v1/jobs/"+held+"/cancel", http.StatusOK)
	call("DELETE /v1/jobs/"+held, http.StatusNoContent)
	testkit.Eventually(t, "the failures are counted", func() bool {
		return strings.Contains(call("GET /v1/stats?steps=1m", http.StatusOK).body, `"reasons":{"FunctionFailed":`)
	})
	call("GET /v1/callback-secret", http.StatusOK, `"secret":"whsec_`)
	c.define("yearly", "cat", "schedules: [{name: once, cron: '@yearly'}]")
	call("POST /v1/fire?function=yearly", http.StatusOK)
	call("GET /v1/schedules", http.StatusOK, `"once"`)
	c.define("versioned", "echo 1")
	c.define("versioned", "echo 2", "rollout: {steps: [{percent: 10, for: 1h}]}")
	call("GET /v1/revisions?function=versioned", http.StatusOK, `"state":"RollingOut"`, `"field":"spec.command"`)
	call("POST /v1/promote?function=versioned", http.StatusOK, `"revision":2`)
	call("POST /v1/rollback?function=versioned&revision=1", http.StatusOK, `"state":"RolledBack"`)
	call("GET /v1/members", http.StatusOK, `"roles":["worker"]`)
	call("GET /v1/server", http.StatusOK, `"administrator":true`)

	for _, path := range served.Paths.Map() {
		for _, operation := range path.Operations() {
			if !called[operation.OperationID] {
				t.Errorf("no request was for %s", operation.OperationID)
			}
		}
	}
}
