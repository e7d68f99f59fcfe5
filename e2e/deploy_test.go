//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestDeployChangesOnlyWhatItIsGiven(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_GENERIC_PODS=0")
	has := func(want string) {
		t.Helper()
		var f v1alpha1.Function
		listed := testkit.Must(c.fleet.API().ListFunctions(c.ctx, &fnfleetv1.ListFunctionsRequest{Function: "app"}))
		testkit.Check(t, json.Unmarshal([]byte(listed.GetFunctions()[0].GetManifest()), &f))
		c.equal("the runtime, timeout, pods.max and variables", fmt.Sprint(f.Spec.Runtime, " ", f.Spec.Timeout.Duration, *f.Spec.Pods.Max, " ", asJSON(f.Spec.Env)), want)
	}
	c.apply(sourceManifest("app", "nodejs24", nodeHandler(`return "first"`), "timeout: 7s", "pods: {max: 2}", "env: [{name: A, value: a}, {name: B, value: b}]"))

	c.succeeds("", "deploy", "app", c.write("handler.js", `exports.main = () => "second " + process.env.A`))
	c.answers("app", "second a")
	has(`nodejs24 7s 2 [{"name":"A","value":"a"},{"name":"B","value":"b"}]`)

	c.succeeds("", "deploy", "app", "--env", "A=new", "--env", "C=c", "--unset-env", "B", "--unset", "pods.max")
	c.answers("app", "second new")
	has(`nodejs24 7s 4 [{"name":"A","value":"new"},{"name":"C","value":"c"}]`)

	got := c.cli("", "deploy", "app", c.write("handler.py", "def main(event, context): return 'third'"), "--unset", "timeout,cache", "--unset-env", "B")
	c.mentions(got.stderr, "from nodejs24 to python", "no variable B")
	c.answers("app", "third")
	has(`python 1m0s 4 [{"name":"A","value":"new"},{"name":"C","value":"c"}]`)

	c.succeeds("", "deploy", "app", "handler.js", "--replace")
	has(`nodejs 1m0s 4 null`)

	c.define("command", "cat")
	c.fails(2, "deploy command handler.js", "not made from source", "--replace")
	c.fails(2, "deploy set-namespace handler.js", "--replace")
	c.fails(2, "deploy app --unset tiemout", "tiemout", "no field")
	c.fails(2, "deploy app --unset source", "fnfleet delete")
	c.fails(2, "deploy app --replace", "PATH")
	c.fails(2, "deploy unknown --env A=b", "no code yet", "PATH")
}

func TestTheContentTypeReachesAHandler(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_GENERIC_PODS=0")
	c.apply(sourceManifest("greeter", "nodejs", nodeHandler("return `hello ${event.data.name}`")))
	c.define("cat", "cat")
	const input, want = `{"name": "you"}`, "hello you"
	post := func(route string) response {
		return c.request(c.dispatchers[0], "POST "+route, input, "Content-Type", "application/json")
	}

	c.equal("the answer of /v1/run", post("/v1/run?function=greeter").body, want)
	c.expect(fmt.Sprint("GET /v1/jobs/", post("/v1/jobs?function=greeter").field("id"), "/output?wait=30s"), "", http.StatusOK, want)
	c.equal("the answer of a function that has no use for the type", post("/v1/run?function=cat").body, input)
	c.equal("the answer of run", c.succeeds(input, "run", "greeter", "--content-type", "application/json"), want)

	// A batch that is run again with a corrected type is another batch.
	for _, mediaType := range []string{"text/plain", "application/json"} {
		c.succeeds("", "submit", "greeter", c.write("in.json", input), "--output-dir", "out", "--content-type", mediaType)
	}
	c.mentions(fmt.Sprint(readTree(c.path("out"))), want)
	c.fails(2, "run greeter in.json --content-type json", "application/json")
	_, err := c.fleet.Run(c.ctx, "greeter", nil, client.WithContentType("a/b\r\nX-Forged: c"))
	c.refused(err, codes.InvalidArgument, "Content-Type")
}
