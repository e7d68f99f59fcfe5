//go:build e2e

package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestCrossplaneFunctions(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_MAX_PAYLOAD=6MiB")
	for name, part := range map[string]func(*cluster){
		"bytes pass through, in either version":        passesBytes,
		"a function that has only v1beta1":             fallsBack,
		"a function's failures":                        passesFailures,
		"messages that are too large":                  namesLimits,
		"as an asynchronous job":                       runsAsJob,
		"a server that does not start":                 namesStartFaults,
		"a server that dies":                           replacesDeadServer,
		"a server that freezes":                        replacesFrozenServer,
		"a pod takes only its own certificates":        keepsPodsApart,
		"a change takes over with no failed call":      rollsServer,
		"a backlog adds pods, and idle ones hold none": scalesToZero,
	} {
		c.part(name, part)
	}
}

func passesBytes(c *cluster) {
	c.compose("plain", "")
	req := request(nil)
	req.Desired = &fnpb.State{}
	req.Desired.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 99, protowire.BytesType), "of a later Crossplane"))
	for _, version := range []string{"v1", "v1beta1"} {
		resp, err := c.callerOf("plain").send(version, req)
		testkit.Check(c.t, err)
		if !proto.Equal(resp.GetDesired(), req.GetDesired()) || resp.GetMeta().GetTag() != "tag" {
			c.t.Errorf("%s: got %v", version, resp)
		}
		c.mentions(about(resp, "method"), ".v1.")
	}
}

func fallsBack(c *cluster) {
	c.compose("old", "--versions=v1beta1")
	old := c.callerOf("old")
	for range 3 {
		resp := old.answer(request(nil))
		c.mentions(about(resp, "method"), ".v1beta1.")
		c.equal("the number of tries of v1", about(resp, "misses"), "1")
	}
	c.compose("other", "--versions=v9")
	c.refused(c.callerOf("other").fail(nil), codes.Unimplemented)
}

func passesFailures(c *cluster) {
	c.compose("failing", "")
	failing := c.callerOf("failing")
	resp := failing.answer(request(input{"fatal": "no such field"}))
	c.equal("the result", resp.GetResults()[0].GetMessage(), "no such field")
	// A lost pod also gives Unavailable, and is retried. When the function itself returns that code, the job fails for good.
	c.refused(failing.fail(input{"error": "the database is away"}), codes.Unavailable, "the database is away")
	c.equal("the next run", failing.ask(nil, "run"), "3")

	c.refused(c.callerOf("absent").fail(nil), codes.NotFound, "absent")
	c.refused(c.callerOf("set-namespace").fail(nil), codes.FailedPrecondition, "set-namespace", "krm", "crossplane")
	_, err := testkit.Evaluate(c.ctx, c.connect(), resourceList, "failing")
	c.refused(err, codes.FailedPrecondition, "failing", "crossplane")
}

func namesLimits(c *cluster) {
	c.compose("small", "")
	small := c.callerOf("small")
	pod := small.ask(nil, "pod")
	c.refused(small.fail(input{"x": strings.Repeat("x", 5_000_000)}), codes.ResourceExhausted, "function small takes 4194304 (4.0 MiB)", "--max-recv-message-size")
	c.refused(small.fail(input{"x": strings.Repeat("x", 7_000_000)}), codes.ResourceExhausted, "--max-payload")
	for _, size := range []int{7_000_000, 13_000_000} {
		c.refused(small.fail(input{"pad": size}), codes.ResourceExhausted, "6.0 MiB", "--max-payload")
	}
	c.equal("the pod", small.ask(nil, "pod"), pod)
	for _, job := range c.jobs(client.Filter{Function: "small"}) {
		c.equal("a job's attempts", fmt.Sprint(job.GetAttempts()), "1")
	}
}

func encoded(in input) string { return string(testkit.Must(proto.Marshal(request(in)))) }

func decoded(output []byte) *fnpb.RunFunctionResponse {
	resp := &fnpb.RunFunctionResponse{}
	return testkit.Must(resp, proto.Unmarshal(output, resp))
}

func runsAsJob(c *cluster) {
	c.compose("later", "")
	c.equal("the answer", about(decoded(c.ends(c.submit("later", encoded(nil)), succeeded, "").Output), "says"), "later")

	fatal := c.ends(c.submit("later", encoded(input{"fatal": "no such field"})), failed, fnfleetv1.ReasonFunctionFailed)
	c.mentions(fatal.Job.GetResults()[0].String(), "error", "no such field")
	c.equal("the result in the output", decoded(fatal.Output).GetResults()[0].GetMessage(), "no such field")

	slow := c.submit("later", encoded(input{"gate": c.path("never")}), client.WithTimeout(100*time.Millisecond))
	c.ends(slow, failed, fnfleetv1.ReasonTimeout)
	_, err := c.fleet.Submit(c.ctx, "later", []byte(`{"meta": {"tag": "json"}}`))
	c.refused(err, codes.InvalidArgument, "RunFunctionRequest", "binary")
}

func namesStartFaults(c *cluster) {
	c.compose("plaintext", "--insecure")
	c.refused(c.callerOf("plaintext").fail(nil), codes.Unavailable, "mutual TLS", "--insecure")
	c.compose("flagged", "--no-such-flag")
	c.refused(c.callerOf("flagged").fail(nil), codes.Unavailable, "exited with code 2 before it listened", "no-such-flag")
	c.apply(header("missing") + "  protocol: crossplane\n  command: [no-such-function]")
	c.refused(c.callerOf("missing").fail(nil), codes.FailedPrecondition, "no-such-function", "not found")

	// A function with another flag is told its address where its command says.
	c.define("wrapped", `[ $# = 0 ] && exec `+bin("testfunction")+` -address "$(FNFLEET_ADDRESS)"`, "protocol: crossplane")
	c.callerOf("wrapped").answer(request(nil))
}

// blockingInput returns an input on which testfunction blocks until the named file is written. await waits for the nth such call.
func (c *cluster) blockingInput(name string) (held input, await func(n int) (pid int)) {
	return input{"gate": c.path(name)}, func(n int) int {
		return testkit.Must(strconv.Atoi(testkit.Lines(c.t, c.path(name+".waiting"), n)[n-1]))
	}
}

func replacesDeadServer(c *cluster) {
	c.compose("mortal", "", "maxAttempts: 2")
	held, await := c.blockingInput("mortal")
	id := c.submit("mortal", encoded(held))
	testkit.Check(c.t, syscall.Kill(await(1), syscall.SIGKILL))
	pid := await(2)
	c.write("mortal", "")
	c.equal("the attempts", fmt.Sprint(c.ends(id, succeeded, "").Job.GetAttempts()), "2")

	// When an idle server dies, its pod goes too.
	testkit.Check(c.t, syscall.Kill(pid, syscall.SIGKILL))
	c.awaitPods("mortal", 0)
	c.refused(c.callerOf("mortal").fail(input{"exit": 7}), codes.Unavailable, "server exited with code 7", "attempt 2 of 2")
}

func replacesFrozenServer(c *cluster) {
	c.compose("frozen", "")
	held, await := c.blockingInput("frozen")
	leaving := c.callerOf("frozen")
	view := *c
	ctx, leave := context.WithCancel(c.ctx)
	view.ctx, leaving.cluster = ctx, &view
	var calling sync.WaitGroup
	calling.Go(func() { c.refused(leaving.fail(held), codes.Canceled) })
	pid := await(1)
	testkit.Check(c.t, syscall.Kill(pid, syscall.SIGSTOP))
	leave()
	calling.Wait()
	c.awaitDeath(strconv.Itoa(pid))
	c.equal("the next run", c.callerOf("frozen").ask(nil, "run"), "1")
}

func keepsPodsApart(c *cluster) {
	c.compose("guarded", "")
	name := c.callerOf("guarded").ask(nil, "pod")
	pod := testkit.Must(c.backend.Get(c.ctx, name))
	for secret, admitted := range map[string]bool{pod.Secret: true, "another pod's": false} {
		conn := testkit.Must(remote.DialPod(pod.Address, secret))
		if err := conn.Probe(c.ctx); (err == nil) != admitted {
			c.t.Errorf("admitted should be %t: %v", admitted, err)
		}
		_ = conn.Close()
	}
	// Plaintext reaches only the agent.
	plain := testkit.Must(agent.Dial(pod.Address, pod.Secret))
	defer func() { _ = plain.Close() }()
	c.refused(caller{cluster: c, ClientConn: plain}.fail(nil), codes.Unimplemented)
}

func rollsServer(c *cluster) {
	c.compose("rolled", "")
	rolled := c.callerOf("rolled")
	held, await := c.blockingInput("rolled")
	id := c.submit("rolled", encoded(held))
	old := await(1)

	c.compose("rolled", "--versions=v1beta1")
	testkit.Eventually(c.t, "the new server answers", func() bool { return strings.Contains(rolled.ask(nil, "method"), "v1beta1") })
	c.write("rolled", "")
	c.equal("the attempts", fmt.Sprint(c.ends(id, succeeded, "").Job.GetAttempts()), "1")
	c.awaitDeath(strconv.Itoa(old))
}

func scalesToZero(c *cluster) {
	c.compose("busy", "", "pods: {concurrency: 2, max: 3, idleTimeout: 200ms}")
	held, await := c.blockingInput("busy")
	var ids []string
	for range 7 {
		ids = append(ids, c.submit("busy", encoded(held)))
	}
	pid := await(6)
	c.awaitPods("busy", 3)
	c.write("busy", "")
	for _, id := range ids {
		c.ends(id, succeeded, "")
	}
	c.awaitPods("busy", 0)
	c.awaitDeath(strconv.Itoa(pid))
	c.equal("the run after a wake", c.callerOf("busy").ask(nil, "run"), "1")
}

func TestCrossplanePorts(t *testing.T) {
	c := newCluster(t)
	ours, theirs := newAuthority(), newAuthority()
	dir := c.folder("tls", ours.server("*.functions", "dotted.name.functions"))
	c.startSized(1, 1, 0, "FNFLEET_CROSSPLANE_LISTEN=127.0.0.1:0,second=127.0.0.1:0,misspelt=127.0.0.1:0", "FNFLEET_CROSSPLANE_TLS="+dir)
	for _, name := range []string{"first", "second", "dotted", "dotted.name"} {
		c.compose(name, "")
	}
	main, shared, own := c.dispatchers[0].grpc, c.dispatchers[0].crossplane[0], c.dispatchers[0].crossplane[1]

	named := c.dialAs(ours.client(), shared, "first.functions")
	named.function = "second"
	// This one asks for one name in its handshake, and for another in its calls.
	config := testkit.Must(ours.client().Client())
	config.ServerName, config.NextProtos = "first.functions", []string{"h2"}
	tunnel := c.dialAs(nil, shared, "second.functions")
	tunnel.ClientConn = testkit.Must(grpc.NewClient(shared, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithAuthority("second.functions"),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", address)
		})))
	defer func() { _ = tunnel.Close() }()
	for way, tc := range map[string]struct {
		caller
		want string
	}{
		"the server name":          {tunnel, "first"},
		"the authority":            {c.dialAs(nil, main, "Second.functions.svc:9443"), "second"},
		"the longest name":         {c.dialAs(ours.client(), shared, "dotted.name.functions:9443"), "dotted.name"},
		"metadata before the host": {named, "second"},
		"a port of its own":        {c.dialAs(ours.client(), own, "first.functions"), "second"},
	} {
		c.equal("the function found by "+way, tc.ask(nil, "says"), tc.want)
	}
	c.refused(c.dialAs(ours.client(), shared, "absent.functions").fail(nil), codes.NotFound, "absent.functions", "--crossplane-listen")
	c.refused(c.dialAs(ours.client(), c.dispatchers[0].crossplane[2], "first.functions").fail(nil), codes.NotFound, "misspelt", "--crossplane-listen")
	_, err := testkit.Evaluate(c.ctx, named.ClientConn, resourceList, "set-namespace")
	c.refused(err, codes.Unimplemented)

	// These callers wait for a ready connection, so a failed handshake would hang them.
	untrusted := theirs.client()
	untrusted[certs.CAFile] = ours.client()[certs.CAFile]
	c.refused(c.dialAs(untrusted, shared, "first.functions").fail(nil), codes.Unauthenticated, "unknown authority", "ca.crt")
	c.refused(c.dialAs(certs.Files{certs.CAFile: untrusted[certs.CAFile]}, shared, "first.functions").fail(nil), codes.Unauthenticated, "no client certificate")
	c.refused(c.dialAs(ours.server(), shared, "first.functions").fail(nil), codes.Unauthenticated, "key usage")

	plain := testkit.Must(grpc.NewClient(shared, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer func() { _ = plain.Close() }()
	plain.Connect()
	testkit.Eventually(t, "a plaintext caller is logged", func() bool { return strings.Contains(c.dispatchers[0].log(), "callers must use TLS") })

	// A renewal that is half written leaves the old certificate in force.
	renewed := theirs.server("*.functions")
	c.folder("tls", certs.Files{certs.CertFile: renewed[certs.CertFile]})
	c.dialAs(ours.client(), shared, "first.functions").answer(request(nil))
	c.mentions(c.dispatchers[0].log(), "cannot use the certificates", "does not match")
	c.folder("tls", renewed)
	c.dialAs(theirs.client(), shared, "first.functions").answer(request(nil))
	named.answer(request(nil))

	c.fails(2, "dispatcher --crossplane-listen 0.0.0.0:0", "plaintext", "--crossplane-tls")
	c.fails(2, "dispatcher --crossplane-listen first", "FUNCTION=HOST:PORT")
	c.fails(2, "dispatcher --crossplane-tls "+dir, "--crossplane-listen")
	c.fails(2, "dispatcher --crossplane-listen 127.0.0.1:0 --crossplane-tls "+c.folder("half", certs.Files{certs.CAFile: renewed[certs.CAFile]}), "tls.crt is missing")
}
