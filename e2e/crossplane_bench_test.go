//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var (
	compositionFunction = flag.String("composition-function", "", "measure the Crossplane function at this absolute `path`, in place of testfunction")
	compositionRequest  = flag.String("composition-request", "", "the `path` of its RunFunctionRequest, in binary")
)

// BenchmarkCrossplane prints its own report. Both sides are called over mutual TLS, as Crossplane does.
func BenchmarkCrossplane(b *testing.B) {
	path, wire := bin("testfunction"), []byte(encoded(input{"ttl": "1m"}))
	if *compositionFunction != "" {
		path, wire = *compositionFunction, testkit.Must(os.ReadFile(*compositionRequest))
	}
	c, ours := newCluster(b, durable...), newAuthority()
	dir := c.folder("tls", ours.server("*.functions"))
	c.startSized(1, 1, 1, "FNFLEET_TICK=1s", "FNFLEET_CROSSPLANE_LISTEN=127.0.0.1:0", "FNFLEET_CROSSPLANE_TLS="+dir)
	define := func(name, fields string) caller {
		c.apply(header(name) + fmt.Sprintf("  protocol: crossplane\n  command: [%q]\n  %s", path, fields))
		return c.dialAs(ours.client(), c.dispatchers[0].crossplane[0], name+".functions")
	}
	address := testkit.FreeAddress(b)
	cmd := exec.Command(path, "--address="+address)
	cmd.Env = []string{"TLS_SERVER_CERTS_DIR=" + dir}
	cmd.Stderr = testkit.Must(os.Create(c.path("direct.log")))
	testkit.Start(b, cmd)
	direct := c.dialAs(ours.client(), address, "direct.functions")

	raw := func(to caller) func() []byte {
		return func() []byte {
			resp := crossplane.Raw(nil)
			testkit.Check(b, to.Invoke(b.Context(), fnpb.FunctionRunnerService_RunFunction_FullMethodName, crossplane.Raw(wire), resp))
			return crossplane.Bytes(resp)
		}
	}
	compare := func(work string, through caller, limit float64) comparison {
		return comparison{
			work:  fmt.Sprintf("%s to %s (%d bytes)", work, filepath.Base(path), len(wire)),
			sides: []side{throughFleet(raw(through)), {name: "the function, directly", call: raw(direct)}},
			calls: 1000, gap: 5 * time.Millisecond, p50: limit,
			// A function writes its maps in a random order, and testfunction tells of itself.
			normal: func(output []byte) []byte {
				resp := decoded(output)
				if *compositionFunction == "" {
					resp.Context = nil
				}
				return testkit.Must(proto.MarshalOptions{Deterministic: true}.Marshal(resp))
			},
		}
	}

	row(b, "warm", func(b *testing.B) { b.Helper(); compare("A warm call", define("warm", ""), 4).run(b) })
	row(b, "cached", func(b *testing.B) {
		b.Helper()
		compare("A cache hit", define("cached", "cache: {}"), 1.2).run(b)
	})
	row(b, "idle", func(b *testing.B) {
		b.Helper()
		const functions = 20
		var wakes []time.Duration
		for i := range functions {
			call := raw(define(fmt.Sprint("idle-", i), "pods: {idleTimeout: 2s}"))
			began := time.Now()
			call()
			wakes = append(wakes, time.Since(began))
		}
		held := functions
		for deadline := time.Now().Add(testkit.WaitTimeout); held > 0 && time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
			held = len(slices.DeleteFunc(c.backendPods(), func(pod backend.Pod) bool { return !strings.HasPrefix(pod.Function, "idle-") }))
		}
		slices.Sort(wakes)
		fmt.Printf("%d functions, each woken from zero (p50 %s) and left idle\n", functions, wakes[functions/2].Round(time.Millisecond))
		target{name: "Pods of idle functions", figure: once(float64(held))}.record()
	})
}
