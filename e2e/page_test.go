//go:build e2e

package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// markup would run a script or add an element, if the page took any text for HTML.
const markup = `<img src=x onerror=alert(1)><script>alert(2)</script>"'&amp;`

func TestPage(t *testing.T) {
	c := newCluster(t).startSized(1, 2, 1)
	c.define("shout", "tr a-z A-Z")
	c.define("flaky", `cat >&2; [ -e $DIR/fixed ]`)
	c.define("gated", blockUntilReleased, "pods: {max: 1, concurrency: 1}")
	browser := openBrowser(t, c.dispatchers[0].http)

	for _, part := range []struct {
		name string
		run  func(*cluster, tab)
	}{
		{"what fails and what is behind come first, with why", showsWhatIsWrong},
		{"pods, their leases and workers", showsPodsAndWorkers},
		{"jobs are filtered, cancelled and retried", handlesJobs},
		{"a job's attempts and its timeline", showsAttempts},
		{"a function is paused and tried", pausesAndTries},
		{"a canary that was withdrawn, and why", showsAWithdrawal},
		{"text in the address stays text", keepsAddressText},
		{"a fleet that goes away", showsAnOutage},
	} {
		c.part(part.name, func(c *cluster) { part.run(c, tab{c.t, browser.ctx, browser.origin}) })
	}
}

func showsWhatIsWrong(c *cluster, b tab) {
	b.open("/")
	b.shows("main", "shout", "idle")

	// All that follows appears with no reload.
	c.call("shout", "a")
	for range 3 {
		c.ends(c.submit("flaky", "first line\n\x1b[1;31m"+markup), failed, "FunctionFailed")
		c.submit("gated", "held")
	}
	b.shows("tbody tr:nth-child(1)", "failing", "flaky", "3 of 3 jobs failed", "FunctionFailed", "exited with code 1", markup, "!first line", "![1;31m")
	b.shows("tbody tr:nth-child(2)", "behind", "gated", "first of 2 jobs", "raise pods.max")
	b.shows("tbody tr:nth-child(3)", "healthy", "shout")
	b.shows("figure:nth-child(4)", "Failures", "3 (75%)", "flaky")
	testkit.Eventually(c.t, "each chart has a drawing", func() bool {
		return b.eval(`[...document.querySelectorAll("figure")].filter((f) => f.querySelector("path[d^=M]")).length`) == "4"
	})
	b.look("overview")

	b.write("input[type=search]", "gat")
	b.shows("tbody", "gated", "!flaky")
	b.open("/ui/#/function?name=flaky")
	b.shows("main", "3 FunctionFailed", "Newest jobs", markup)
	b.look("function")
	c.equal("elements that text has made", b.eval(`document.querySelectorAll("main img, main script").length`), "0")

	b.do("shrink", chromedp.EmulateViewport(390, 800))
	b.look("phone")
	b.do("grow", chromedp.EmulateViewport(1360, 860))
}

func showsPodsAndWorkers(c *cluster, b tab) {
	holder := c.jobs(client.Filter{State: running})[0]
	worker := holder.GetHistory()[0].GetWorker()
	b.click("Pods")
	b.shows("main", holder.GetPod(), holder.GetId(), "on "+worker, "idle for")
	b.look("pods")
	b.click("Workers")
	b.shows("main table", worker, "ready", "!dispatcher")
	b.shows("main section", "dispatcher", "scheduler")
	b.look("workers")
}

func handlesJobs(c *cluster, b tab) {
	b.click("Jobs")
	b.shows("tbody", "succeeded", "failed", "queued", "running")
	b.look("jobs")
	b.click("queued")
	b.shows("tbody", "gated", "!failed", "!running")
	newest := c.jobs(client.Filter{State: queued})[0].GetId()
	b.click("Cancel")
	c.ends(newest, cancelled, "Cancelled")
	b.shows("#notices", "is cancelled")

	b.click("all")
	b.shows("tbody", "shout")
	b.write("select", "flaky")
	b.shows("tbody", "flaky", "!gated", "!shout")
	c.write("fixed", "")
	b.click("Retry")
	b.shows("tbody", "succeeded", "retried")
	b.click("failed")
	b.click("Retry all")
	b.shows("#notices", "Retried 2 jobs")
	testkit.Eventually(c.t, "all three have succeeded", func() bool { return len(c.jobs(client.Filter{Function: "flaky", State: succeeded})) == 3 })
}

func showsAttempts(c *cluster, b tab) {
	job := c.jobs(client.Filter{State: running})[0]
	b.write("input[name=id]", job.GetId()+"\r")
	b.shows(".timeline", "Pod start", "Running")
	testkit.Check(c.t, c.backend.Delete(c.ctx, job.GetPod()))
	c.runs(2)
	c.release("held")
	b.shows("main table", job.GetPod(), "PodLost", "succeeded")
	if timeline := b.eval(`document.querySelector(".timeline").innerText`); strings.Count(timeline, "Running") != 2 || strings.Count(timeline, "Pod start") != 2 {
		c.t.Errorf("want two starts and two runs, got:\n%s", timeline)
	}
	b.shows("main", "!held")
	b.click("Show")
	b.shows("#output", "held")
	b.look("job")
}

func pausesAndTries(c *cluster, b tab) {
	b.open("/ui/#/function?name=shout")
	b.click("Pause")
	b.shows("main .heading", "paused", "Resume")
	b.click("Try it")
	b.write("textarea", "é "+markup)
	b.click("Run")
	b.shows("main", "queued", "the function is paused")

	c.succeeds("", "resume", "shout")
	b.shows("#output", "é "+strings.ToUpper(markup))
	c.equal("the input after the page was drawn again", b.eval(`document.querySelector("textarea").value`), "é "+markup)
	b.look("try")

	b.write("input[name=function]", "-not")
	b.click("Run")
	b.shows("#notices", "-not")

	c.apply(sourceManifest("greeter", "nodejs", nodeHandler("return `hello ${event.data.name}`")))
	b.open("/ui/#/try?function=greeter")
	b.shows("main", "Try a function", "!Job of")
	b.write("textarea", `{"name": "you"}`)
	b.write("input[name=type]", "application/json")
	b.click("Run")
	b.shows("#output", "hello you")
}

func showsAWithdrawal(c *cluster, b tab) {
	c.define("released", "true")
	c.apply(header("released") + "  protocol: stdio\n  command: [/no/such/program]\n  rollout: {steps: [{percent: 100}]}\n")
	c.call("released", "")
	b.open("/ui/#/function?name=released")
	b.shows("main", "revision 2 was withdrawn", "/no/such/program", "revision 1 serves until")
}

func keepsAddressText(c *cluster, b tab) {
	for _, view := range []string{"function?name=", "job?id=", "jobs?reason=", "jobs?function="} {
		b.open("/ui/#/pods")
		b.shows("main h1", "Pods")
		b.open("/ui/#/" + view + url.QueryEscape("<img src=x onerror=alert(1)>"))
		b.shows("main", "<img src=x onerror=alert(1)>")
		c.equal("elements that text has made", b.eval(`document.querySelectorAll("main img").length`), "0")
	}
	// A mistake in a later script of the page's could not make one either.
	c.mentions(c.expect("GET /ui/", "", http.StatusOK).header.Get("Content-Security-Policy"), "default-src 'none'", "trusted-types 'none'")
}

func showsAnOutage(c *cluster, b tab) {
	b.click("Functions")
	for _, worker := range c.workers {
		worker.Stop(syscall.SIGTERM)
	}
	b.shows("#notices", "No worker is running")
	c.dispatchers[0].Stop(syscall.SIGKILL)
	b.shows("#notices", "does not answer", "as it was at")
	b.shows("main.stale", "shout")

	// Another dispatcher shows the same history.
	c.add("dispatcher", "FNFLEET_HTTP="+strings.TrimPrefix(b.origin, "http://"))
	b.shows("#notices", "!does not answer")
	b.do("reload", chromedp.Reload())
	b.shows("figure:nth-child(4)", "flaky")
}

func TestThePageKeepsToTheAccessRules(t *testing.T) {
	c := newCluster(t)
	callers := c.succeeds("", "token", "ops", "ops.token", "--role", "administer") + c.succeeds("", "token", "shop", "shop.token", "--function", "shop-*")
	c.env = append(c.env, "FNFLEET_CONFIG="+c.write("functions.yaml", c.manifest("shop-cart", "echo secret >&2; exit 1")+"---\n"+c.manifest("ledger", "exit 1")))
	c.dispatchers = []*node{c.add("dispatcher", "FNFLEET_ACCESS="+c.write("access.yaml", callers))}
	c.add("worker")
	token := securedFleet{cluster: c}.token
	var ids []string
	for _, function := range []string{"shop-cart", "ledger"} {
		ids = append(ids, strings.TrimSpace(c.succeeds("", "submit", function, "--token-file", "ops.token")))
	}

	b := openBrowser(t, c.dispatchers[0].http)
	b.open("/")
	b.shows("body", "Sign in", "!shop-cart")
	b.write("input[name=token]", "not-the-token-of-anyone\r")
	b.shows("main .notice", "token")
	b.look("signin")
	b.write("input[name=token]", token("ops")+"\r")
	b.shows("body", "as ops", "Pods", "ledger", "secret")
	b.click("Sign out")

	b.write("input[name=token]", token("shop")+"\r")
	b.shows("body", "as shop", "shop-cart", "1 of 1 job failed", "!ledger", "!secret")
	b.shows("header", "Jobs", "!Pods", "!Workers")
	b.click("shop-cart")
	b.shows("main", "No such job is kept", "!Pause", "!Definition")
	b.open("/ui/#/job?id=" + ids[0])
	b.shows("main", "there is no job", "!secret")
	b.open("/ui/#/workers")
	b.shows("main", "needs read or administer")
	c.equal("what outlasts the tab", b.eval("document.cookie + localStorage.length"), "0")
	for _, route := range []string{"POST /v1/pause?function=shop-cart", "POST /v1/resume?function=shop-cart", "GET /v1/members"} {
		c.browse(&http.Transport{}, b.origin, route, http.StatusForbidden, "Authorization", "Bearer "+token("shop"))
	}

	c.write("access.yaml", "[]")
	b.shows("body", "Sign in", "!as shop")
}
