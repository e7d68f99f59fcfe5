//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net"
	"os/exec"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestEndpoints(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1)
	for name, part := range map[string]func(*cluster){
		"a name that gains addresses":          findsNewAddresses,
		"a target that changes, and goes":      followsTarget,
		"a server that is away":                waitsForEndpoint,
		"TLS":                                  securesEndpoint,
		"a server that has Porch's protocol":   callsPorchEndpoint,
		"a target that is the function itself": refusesLoop,
	} {
		c.part(name, part)
	}
}

// serveAt runs testfunction outside the fleet. It says its address, and is plaintext unless it has a folder.
func (c *cluster) serveAt(address, certsDir string) *testkit.Process {
	cmd := exec.Command(bin("testfunction"), "--address="+address, fmt.Sprint("--insecure=", certsDir == ""))
	cmd.Env = []string{"SAYS=" + address, "TLS_SERVER_CERTS_DIR=" + certsDir}
	server := testkit.Start(c.t, cmd)
	testkit.Eventually(c.t, address+" listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return server
}

func (c *cluster) point(name, endpoint string, fields ...string) caller {
	c.t.Helper()
	c.apply(header(name) + "  " + strings.Join(append(fields, "protocol: crossplane", "endpoint: "+endpoint), "\n  "))
	return c.callerOf(name)
}

// serveDNS starts a DNS server that gives every name the addresses 127.0.0.1 to 127.0.0.count, and returns the server's address.
func (c *cluster) serveDNS(count *atomic.Int32) string {
	socket := testkit.Must(net.ListenPacket("udp", "127.0.0.1:0"))
	c.t.Cleanup(func() { _ = socket.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := socket.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.Authoritative, m.Additionals = true, true, nil
			for i := range byte(count.Load()) {
				if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
					m.Answers = append(m.Answers, dnsmessage.Resource{
						Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1 + i}},
					})
				}
			}
			_, _ = socket.WriteTo(testkit.Must(m.Pack()), from)
		}
	}()
	return socket.LocalAddr().String()
}

func findsNewAddresses(c *cluster) {
	_, port, _ := net.SplitHostPort(testkit.FreeAddress(c.t))
	for i := range 3 {
		c.serveAt(fmt.Sprintf("127.0.0.%d:%s", i+1, port), "")
	}
	var count atomic.Int32
	grown := c.point("grown", "dns://"+c.serveDNS(&count)+"/function.test.:"+port)
	c.refused(grown.fail(nil), codes.Unavailable, "function.test", "no address", "spec.endpoint")
	count.Store(1)
	c.ends(c.submit("grown", encoded(nil)), succeeded, "")

	count.Store(3)
	calls := map[string]int{}
	testkit.Eventually(c.t, "each address has had calls", func() bool {
		calls[grown.ask(nil, "says")]++
		return len(calls) == 3
	})
	clear(calls)
	for range 30 {
		calls[grown.ask(nil, "says")]++
	}
	for address, n := range calls {
		c.equal("the share of "+address, fmt.Sprint(n), "10")
	}
}

func (c *cluster) awaitMetric(line string) {
	c.t.Helper()
	testkit.Eventually(c.t, "a worker reports "+line, func() bool { return strings.Contains(c.metrics(c.workers[0]), line+"\n") })
}

// serveCounted is serveAt behind a proxy, which counts the connections that were made and that are open.
func (c *cluster) serveCounted() (address string, made, open *atomic.Int32) {
	behind, listener := testkit.FreeAddress(c.t), testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	c.serveAt(behind, "")
	c.t.Cleanup(func() { _ = listener.Close() })
	made, open = new(atomic.Int32), new(atomic.Int32)
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			made.Add(1)
			open.Add(1)
			server := testkit.Must(net.Dial("tcp", behind))
			go func() { _, _ = io.Copy(conn, server) }()
			go func() {
				_, _ = io.Copy(server, conn)
				_, _ = server.Close(), conn.Close()
				open.Add(-1)
			}()
		}
	}()
	return listener.Addr().String(), made, open
}

func followsTarget(c *cluster) {
	first, made, firstOpen := c.serveCounted()
	second, _, secondOpen := c.serveCounted()
	moved := c.point("moved", first)
	for range 5 {
		moved.answer(request(nil))
	}
	c.refused(moved.fail(input{"error": "its own"}), codes.Unavailable, "its own")
	c.equal("the number of connections", fmt.Sprint(made.Load()), "1")
	c.mentions(c.metrics(c.workers[0]), `fnfleet_endpoint_calls_total{code="OK",function="moved"} 5`,
		`fnfleet_endpoint_calls_total{code="Unavailable",function="moved"} 1`, `fnfleet_endpoint_call_seconds_count{function="moved"} 6`)

	c.point("moved", "dns:///"+second)
	c.equal("the run at the new target", moved.ask(nil, "run"), "1")
	testkit.Eventually(c.t, "the first connection closes", func() bool { return firstOpen.Load() == 0 })
	c.awaitMetric(`fnfleet_endpoint_connections{function="moved"} 1`)

	testkit.Must(c.fleet.API().DeleteFunction(c.ctx, &fnfleetv1.DeleteFunctionRequest{Name: "moved"}))
	testkit.Eventually(c.t, "the second connection closes", func() bool { return secondOpen.Load() == 0 })
	c.awaitMetric(`fnfleet_endpoint_connections{function="moved"} 0`)
}

func waitsForEndpoint(c *cluster) {
	address := testkit.FreeAddress(c.t)
	server := c.serveAt(address, "")
	away := c.point("away", address)
	held, await := c.blockingInput("away")
	id := c.submit("away", encoded(held))
	await(1)
	server.Stop(syscall.SIGKILL)

	testkit.Eventually(c.t, "the job shows the cause", func() bool { return c.job(id).GetError().GetReason() == fnfleetv1.ReasonEndpointUnavailable })
	// While it ends, the server may still take a connection and reset it, so the cause has more than one wording.
	c.refused(away.fail(nil), codes.Unavailable, address, "start its server")
	testkit.Eventually(c.t, "the cause is a refused connection", func() bool {
		return strings.Contains(c.job(id).GetError().GetMessage(), "connection refused")
	})
	c.write("away", "")
	c.serveAt(address, "")
	c.equal("the attempts", fmt.Sprint(c.ends(id, succeeded, "").Job.GetAttempts()), "2")
}

func securesEndpoint(c *cluster) {
	ours, address, plain := newAuthority(), testkit.FreeAddress(c.t), testkit.FreeAddress(c.t)
	c.serveAt(address, c.folder("server", ours.server("function.example")))
	c.serveAt(plain, "")
	with := func(name string, files certs.Files) string {
		return fmt.Sprintf("tls: {dir: %q, serverName: function.example}", c.folder(name, files))
	}
	c.point("secure", address, with("client", ours.client())).answer(request(nil))

	untrusted := newAuthority().client()
	c.refused(c.point("distrustful", address, with("distrustful", untrusted)).fail(nil), codes.Unavailable, "unknown authority", "spec.tls")
	c.refused(c.point("misnamed", address, "tls: {dir: "+c.path("client")+", serverName: other.example}").fail(nil), codes.Unavailable, "not other.example")
	c.refused(c.point("dirless", address, "tls: {dir: /absent}").fail(nil), codes.Unavailable, "/absent is not a folder")
	c.refused(c.point("unsecured", address).fail(nil), codes.Unavailable, "set spec.tls")
	c.refused(c.point("oversecured", plain, "tls: {}").fail(nil), codes.Unavailable, "does not look like a TLS handshake")
	untrusted[certs.CAFile] = ours.client()[certs.CAFile]
	c.refused(c.point("distrusted", address, with("distrusted", untrusted)).fail(nil), codes.Unavailable, "certificate", "spec.tls")

	// Renewed files need no restart.
	waiting := c.submit("distrusted", encoded(nil))
	c.folder("distrusted", ours.client())
	c.ends(waiting, succeeded, "")
}

// The dispatcher's own server of Porch's protocol stands in for a runner.
func callsPorchEndpoint(c *cluster) {
	c.define("behind", `cat; echo noted >&2`, "protocol: krm")
	c.apply(header("runner") + "  endpoint: " + c.dispatchers[0].grpc + "\n  endpointImage: behind")
	result := c.call("runner", resourceList)
	c.equal("the output", string(result.Output), resourceList)
	c.equal("the log", string(result.Job.GetLog()), "noted\n")

	c.define("behind", `echo broken >&2; exit 1`, "protocol: krm")
	c.mentions(string(c.ends(c.submit("runner", resourceList), failed, fnfleetv1.ReasonFunctionFailed).Job.GetLog()), "broken")
}

func refusesLoop(c *cluster) {
	c.apply(header("circular") + "  endpoint: " + c.dispatchers[0].grpc)
	c.mentions(string(c.ends(c.submit("circular", resourceList), failed, fnfleetv1.ReasonFunctionFailed).Job.GetLog()), "leads back", "spec.endpoint")
	c.equal("the number of jobs", fmt.Sprint(len(c.jobs(client.Filter{Function: "circular"}))), "1")
}
