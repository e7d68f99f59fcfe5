//go:build e2e

package images

import (
	"flag"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit/imagekit"
)

var fissionNode = flag.String("fission-node", "", "the folder of Fission's Node environment, with its dependencies installed")

const (
	warmCalls = 2000
	// fissionHello is a handler as Fission's Node environment takes it.
	fissionHello = `module.exports = async () => ({status: 200, body: "hello"})`
)

// timeGet makes a request on a connection that stays open, whose answer must be hello.
func (c *cluster) timeGet(tb testing.TB, url string) time.Duration {
	tb.Helper()
	began := time.Now()
	if body := c.get(tb, url); body != "hello" {
		tb.Fatalf("%s answered %q", url, body)
	}
	return time.Since(began)
}

// BenchmarkSource prints its own report. Run it with "make bench-kube".
func BenchmarkSource(b *testing.B) {
	c := install(b)
	c.inKube(b).needNode()
	functions := "https://" + c.address + ":9444/fn/"
	firstCalls(b, c, functions)
	warmCallsAgainstServer(b, c, functions)
	b.ReportMetric(0, "ns/op")
}

// firstCalls calls functions that have no pod, and whose code no worker has seen.
func firstCalls(b *testing.B, c *cluster, functions string) {
	b.Helper()
	sides := []side{{name: "a fresh pod"}, {name: "a generic pod", target: 0.05}}
	for round := range 1 + coldRounds {
		k := c.inKube(b)
		for i, fields := range [][]string{{"pods: {idleTimeout: 0s, generic: 0}", "podLabels: {unlike: generic}"}, {"pods: {idleTimeout: 0s, generic: 1}"}} {
			name := fmt.Sprintf("first-%d-%d", round, i)
			k.release(name, "nodejs", nodeHandler("'hello' // "+name), fields...)
			if k.awaitPods(name, 0); round > 0 || i > 0 {
				k.awaitGeneric(1)
			}
			waitForQuietNode(round)
			if took := c.timeGet(b, functions+name); round > 0 {
				sides[i].times = append(sides[i].times, took)
			}
		}
	}
	report(fmt.Sprintf("A Node function's first call, image on the node, %d each", coldRounds), sides)
}

// startServer runs Fission's Node server in a pod of its own, or without that a bare one of Node's.
func (k kube) startServer() (name, image, url string) {
	spec := imagekit.Node(k.t)
	spec.Files["/hello.js"] = fissionHello
	name, spec.Cmd = "a bare Node server", []string{"node", "-e", `require("http").createServer((_, response) => response.end("hello")).listen(8888)`}
	if *fissionNode != "" {
		name, spec.Cmd, spec.Folders = "Fission's Node server", []string{"node", *fissionNode + "/server.js"}, append(spec.Folders, *fissionNode)
	}
	image = k.push(k.t, "server:test", spec)
	k.apply(object("Pod", "direct", fmt.Sprintf(`spec: {terminationGracePeriodSeconds: 1, containers: [{name: server, image: %q, securityContext: {
		runAsNonRoot: true, runAsUser: 65532, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}}]}`, image)))
	inFunctions.run(k.t, "wait", "pod/direct", "--for=condition=Ready", "--timeout=3m")
	address := net.JoinHostPort(inFunctions.run(k.t, "get", "pod/direct", "-o=jsonpath={.status.podIP}"), "8888")
	await(k.t, "the server has its handler", func() bool {
		resp, err := http.Post("http://"+address+"/v2/specialize", "application/json", strings.NewReader(`{"filepath": "/hello.js"}`))
		return err == nil && resp.Body.Close() == nil
	})
	return name, image, "http://" + address
}

func warmCallsAgainstServer(b *testing.B, c *cluster, functions string) {
	b.Helper()
	k := c.inKube(b)
	name, image, direct := k.startServer()
	k.release("warm", "nodejs", nodeHandler("'hello'"), "pods: {min: 1, generic: 0}")
	sides, urls := []side{{name: name + ", directly"}, {name: "fnfleet, runtime nodejs"}}, []string{direct, functions + "warm"}
	if *fissionNode != "" {
		k.release("fission", "fission-v2", inline(map[string]string{"-": fissionHello}), "image: "+image, "pods: {min: 1, generic: 0}")
		sides, urls = append(sides, side{name: "fnfleet, Fission's server in the pod", target: 3}), append(urls, functions+"fission")
		sides[1].target = 3
	}
	waitForQuietNode(0)
	for call := -warmCalls / 4; call < warmCalls; call++ { // the first let Node compile
		for i, url := range urls {
			time.Sleep(5 * time.Millisecond)
			if took := c.timeGet(b, url); call >= 0 {
				sides[i].times = append(sides[i].times, took)
			}
		}
	}
	report(fmt.Sprintf("A warm call over HTTP, %d each, in turn and 5 ms apart", warmCalls), sides)
}
