//go:build e2e

package e2e

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/protocol/evaluatorpb"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var (
	stockWrapper = flag.String("wrapper-server", "", "compare with Porch's wrapper-server at this absolute `path`, in place of plainwrapper")
	realFunction = flag.String("function", "", "measure the KRM function at this absolute `path`, in place of set-team")
	realConfig   = flag.String("config", "", "its config, as key=value `words`")
	configFile   = flag.String("fn-config", "", "its config, in the file at this absolute `path`")
)

// wrapperBench is one KRM function behind the fleet and behind a wrapper server. Both are called as Porch does.
type wrapperBench struct {
	*cluster
	program string
	wrapper *testkit.Process
	conns   [2]*grpc.ClientConn // to the fleet and to the wrapper
	// lacks is that of its targets.
	lacks string
}

func newWrapperBench(b *testing.B, path string) *wrapperBench {
	b.Helper()
	r := &wrapperBench{cluster: benchFleet(b), program: path}
	r.apply(header("krm") + fmt.Sprintf("  command: [%q]", path))

	wrapper, address := *stockWrapper, testkit.FreeAddress(b)
	if wrapper == "" {
		wrapper, r.lacks = baseline(b, "plainwrapper"), "WRAPPER_SERVER"
	}
	_, port, _ := net.SplitHostPort(address)
	cmd := exec.Command(wrapper, "--port", port, "--", path)
	cmd.Env, cmd.Stderr = environment(r.dir), testkit.Must(os.Create(r.path("wrapper.log")))
	r.wrapper = testkit.Start(b, cmd)
	testkit.Eventually(b, "the wrapper listens", func() bool {
		if r.wrapper.Exited() {
			b.Fatalf("%s exited; WRAPPER_SERVER must be Porch's wrapper-server\n%s", wrapper, testkit.Must(os.ReadFile(r.path("wrapper.log"))))
		}
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	r.conns = [2]*grpc.ClientConn{r.connect(), testkit.Must(grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials())))}
	b.Cleanup(func() { _ = r.conns[1].Close() })
	return r
}

func (r *wrapperBench) sides(input []byte) []side {
	call := func(conn *grpc.ClientConn) func() []byte {
		return func() []byte {
			return testkit.Must(evaluatorpb.NewFunctionEvaluatorClient(conn).EvaluateFunction(r.ctx,
				&evaluatorpb.EvaluateFunctionRequest{Image: "krm", ResourceList: input}, grpc.MaxCallRecvMsgSize(6<<20))).GetResourceList()
		}
	}
	ours, wrapper := throughFleet(call(r.conns[0])), r.wrapper.Process.Pid
	ours.cpu = r.fleetCPU(cpuPart{"function", func() float64 { return childrenCPU(r.agents()...) }})
	theirs := newCPUMeter(processPart("wrapper", wrapper), cpuPart{"function", func() float64 { return childrenCPU(wrapper) }}, callerPart)
	return []side{ours, {name: filepath.Base(r.wrapper.Path), call: call(r.conns[1]), cpu: theirs}}
}

// floor is the function's own time when its process is waiting, with no server or network. No runner that gives
// each call a process can be quicker.
func (r *wrapperBench) floor(input []byte) side {
	a := &agent.Agent{Environ: []string{}}
	r.t.Cleanup(a.Close)
	testkit.Must(a.Load(r.ctx, &agentpb.LoadRequest{Command: []string{r.program}, StartAhead: true, Slots: 2}))
	return side{name: "the function alone, started ahead", call: func() []byte {
		return testkit.Must(a.Call(r.ctx, &agentpb.CallRequest{Input: input, Timeout: durationpb.New(time.Minute), MaxOutput: 16 << 20, Slots: 2})).GetOutput()
	}}
}

// krmFunction returns the function to measure, and its input for the package in dir.
func krmFunction(b *testing.B, dir string) (path string, input []byte) {
	b.Helper()
	path, words := *realFunction, *realConfig
	if path == "" {
		path, words = bin("set-team"), "team=payments"
	}
	config, err := krm.ConfigFromArgs(strings.Fields(words))
	if *configFile != "" {
		config, err = krm.ConfigFromFile(*configFile)
	}
	testkit.Check(b, err)
	input = testkit.Must(testkit.Must(folder.Read(dir)).ResourceList(config))

	// A function's failure is quick, and must not be what is timed.
	var log bytes.Buffer
	cmd := exec.Command(path)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &log
	output, failed := cmd.Output()
	results, unreadable := krm.Inspect(output)
	for _, result := range results {
		if result.Severity == krm.SeverityError {
			failed = errors.New(result.String())
		}
	}
	if err := cmp.Or(failed, unreadable); err != nil {
		b.Fatalf("%s fails on the package: %v; correct FUNCTION, or give its config with ARGS or FN_CONFIG\n%s", path, err, &log)
	}
	return path, input
}

const smallPackage = "../examples/package"

func benchSmall(b *testing.B) {
	b.Helper()
	path, input := krmFunction(b, smallPackage)
	r := newWrapperBench(b, path)
	comparison{
		work: "Small package", sides: append(r.sides(input), r.floor(input)),
		calls: scaled(500), gap: 50 * time.Millisecond, p50: 0.62, p99: 0.8, lacks: r.lacks,
	}.run(b)
}

func benchLarge(b *testing.B) {
	b.Helper()
	dir, deployment := b.TempDir(), testkit.Must(os.ReadFile(filepath.Join(smallPackage, "deployment.yaml")))
	for i := range 100 {
		name := fmt.Sprint("app-", i)
		testkit.Check(b, os.WriteFile(filepath.Join(dir, name+".yaml"), bytes.Replace(deployment, []byte("  name: "), []byte("  name: "+name+"-"), 1), 0o600))
	}
	path, input := krmFunction(b, dir)
	r := newWrapperBench(b, path)
	comparison{
		work: "100 resources", sides: append(r.sides(input), r.floor(input)),
		calls: scaled(200), gap: 50 * time.Millisecond, p50: 0.95, lacks: r.lacks,
	}.run(b)
}

func benchCallers(b *testing.B) {
	b.Helper()
	path, input := krmFunction(b, smallPackage)
	want := runProcess(path, input)
	r, calls := newWrapperBench(b, path), scaled(1000)
	var contenders []contender
	for _, s := range r.sides(input) {
		run := func() float64 {
			return together(32, calls, func() {
				if got := s.call(); !bytes.Equal(got, want) {
					b.Errorf("%s: got\n%.4000s", s.name, got)
				}
			})
		}
		run() // starts the pods
		contenders = append(contenders, contender{s.name, run, s.cpu})
	}
	rateComparison{work: "32 callers", contenders: contenders, turns: 7, jobs: calls, limit: 0.82, lacks: r.lacks}.run()
}

// together has several callers make some calls between them, and returns the rate.
func together(callers, calls int, call func()) float64 {
	var (
		made    atomic.Int64
		calling sync.WaitGroup
	)
	return perSecond(calls, func() {
		for range callers {
			calling.Go(func() {
				for made.Add(1) <= int64(calls) {
					call()
				}
			})
		}
		calling.Wait()
	})
}

func benchEcho(b *testing.B) {
	b.Helper()
	input := benchList("set-namespace", (5<<20)/len(fmt.Sprintf(benchResource, 1000, "staging")), "staging")
	r := newWrapperBench(b, testkit.Must(exec.LookPath("cat")))
	comparison{work: "5 MiB echoed", sides: r.sides(input), calls: scaled(40), gap: 50 * time.Millisecond, p50: 1, lacks: r.lacks}.run(b)
}
