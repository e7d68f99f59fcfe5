//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestTheCache(t *testing.T) {
	c := newCluster(t).startSized(2, 2, 1)
	for name, part := range map[string]func(*cluster){
		"any protocol, through any dispatcher": cachesFleetWide,
		"identical calls share one run":        sharesRuns,
		"the key is the whole request":         keysOnRequest,
		"what Crossplane may not reuse":        skipsUncacheable,
	} {
		c.part(name, part)
	}
}

func cachesFleetWide(c *cluster) {
	const script = `read -r code; echo $$; echo noted >&2; exit $code`
	c.define("kept", script, "cache: {}")
	first := c.call("kept", "0")
	for _, hit := range []*client.Result{testkit.Must(c.other.Run(c.ctx, "kept", []byte("0"))), c.ends(c.submit("kept", "0"), succeeded, "")} {
		if string(hit.Output) != string(first.Output) || string(hit.Job.GetLog()) != "noted\n" || !hit.Job.GetCached() || first.Job.GetCached() {
			c.t.Errorf("got %v with %q after %v with %q", hit.Job, hit.Output, first.Job, first.Output)
		}
	}
	for range 2 {
		if job := c.ends(c.submit("kept", "1"), failed, fnfleetv1.ReasonFunctionFailed).Job; job.GetCached() {
			c.t.Errorf("a failure was cached: %v", job)
		}
	}

	for change, define := range map[string]func(){
		"another ttl":     func() { c.define("kept", script, "cache: {ttl: 1m}") },
		"another command": func() { c.define("kept", script+" ", "cache: {}") },
		"no cache":        func() { c.define("kept", script) },
	} {
		if define(); c.call("kept", "0").Job.GetCached() {
			c.t.Errorf("with %s, the old result was given", change)
		}
	}
}

func sharesRuns(c *cluster) {
	c.define("shared", blockUntilReleased, "cache: {}")
	var ids []string
	for range 20 {
		ids = append(ids, c.submit("shared", "same"))
	}
	c.runs(1)
	// When the first caller leaves, the others still get the result.
	testkit.Must(c.fleet.Cancel(c.ctx, ids[0]))
	c.runs(2)
	c.release("same")
	for _, id := range ids[1:] {
		c.equal("the output", string(c.ends(id, succeeded, "").Output), "same")
	}
	c.equal("the number of runs", fmt.Sprint(len(c.runs(2))), "2")
}

func keysOnRequest(c *cluster) {
	c.compose("keyed", "", "cache: {}", "pods: {max: 1}")
	keyed, wide := c.callerOf("keyed"), input{"ttl": "1m"}
	for i := range 20 {
		wide[fmt.Sprint("field", i)] = input{"a": i, "b": i}
	}
	// Each call encodes its maps in another order.
	for range 10 {
		c.equal("the run", keyed.ask(wide, "run"), "1")
	}
	c.mentions(c.metrics(c.dispatchers[0]), `fnfleet_dispatcher_cache_total{function="keyed",result="hit"} 9`)
	other := request(wide)
	other.Credentials = map[string]*fnpb.Credentials{"db": {}}
	c.equal("the run for the same tag and other credentials", about(keyed.answer(other), "run"), "2")
}

func skipsUncacheable(c *cluster) {
	c.compose("fresh", "", "cache: {maxSize: 8Ki}", "pods: {max: 1}")
	fresh := c.callerOf("fresh")
	reused := func(req *fnpb.RunFunctionRequest) bool {
		first := about(fresh.answer(req), "run")
		return about(fresh.answer(req), "run") == first
	}
	for what, in := range map[string]input{
		"no ttl":             {},
		"a ttl of 0":         {"ttl": "0s"},
		"a fatal result":     {"ttl": "1m", "fatal": "no"},
		"unmet requirements": {"ttl": "1m", "requires": "config"},
		"too many bytes":     {"ttl": "1m", "pad": 9000},
	} {
		if reused(request(in)) {
			c.t.Errorf("a response with %s was cached", what)
		}
	}
	c.refused(fresh.fail(input{"ttl": "1m", "error": "away"}), codes.Unavailable)

	met := request(input{"ttl": "1m", "requires": "config"})
	met.RequiredResources = map[string]*fnpb.Resources{"config": {}}
	if !reused(met) {
		c.t.Error("a response whose requirements were met was not cached")
	}
	brief := input{"ttl": "200ms"}
	first := fresh.ask(brief, "run")
	testkit.Eventually(c.t, "the response's own ttl ends", func() bool { return fresh.ask(brief, "run") != first })
}
