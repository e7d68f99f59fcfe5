package agent_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// No test here is parallel: a fork in one would hold open a script that another is writing, and the
// kernel refuses to run such a file.
func TestMain(m *testing.M) {
	if serve := servers[os.Args[len(os.Args)-1]]; serve != nil {
		serve()
	}
	goleak.VerifyTestMain(m)
}

const (
	token     = "the pod's token"
	maxOutput = 16 << 20
)

// pod is an agent on loopback, and a folder for its function.
type pod struct {
	agentpb.AgentClient
	t            *testing.T
	agent        *agent.Agent
	address, dir string
	stopServing  func()
}

func newPod(t *testing.T) *pod {
	t.Helper()
	listener := testkit.Must(net.Listen("tcp", "127.0.0.1:0"))
	ctx, stop := context.WithCancel(t.Context())
	p := &pod{t: t, agent: new(agent.Agent), address: listener.Addr().String(), dir: t.TempDir(), stopServing: stop}
	served := make(chan error, 1)
	go func() { served <- agent.Serve(ctx, listener, token, p.agent) }()
	t.Cleanup(func() {
		testkit.Check(t, testkit.Receive(t, "the agent to stop", served))
		p.agent.Close()
	})
	p.AgentClient = dial(t, p.address, agent.TLSPrefix+token)
	return p
}

func dial(t *testing.T, address, token string) agentpb.AgentClient {
	t.Helper()
	conn := testkit.Must(agent.Dial(address, token))
	t.Cleanup(func() { _ = conn.Close() })
	return agentpb.NewAgentClient(conn)
}

// running returns a pod that runs script on demand.
func running(t *testing.T, script string) *pod {
	t.Helper()
	p := newPod(t)
	p.load(p.function("sh", "-c", script))
	return p
}

func (p *pod) function(command ...string) *agentpb.LoadRequest {
	return &agentpb.LoadRequest{Pool: "pool", Command: command, WorkingDir: p.dir, Slots: 1}
}

func (p *pod) load(req *agentpb.LoadRequest) {
	p.t.Helper()
	_, err := p.Load(p.t.Context(), req)
	testkit.Check(p.t, err)
}

func (p *pod) path(name string) string { return filepath.Join(p.dir, name) }

func (p *pod) write(name, content string, mode os.FileMode) {
	p.t.Helper()
	testkit.Check(p.t, os.WriteFile(p.path(name), []byte(content), mode))
}

// pids waits until the function has appended n process ids to the file "pids", and returns all there are.
func (p *pod) pids(n int) []string {
	p.t.Helper()
	return testkit.Lines(p.t, p.path("pids"), n)
}

func request(input string) *agentpb.CallRequest {
	return &agentpb.CallRequest{Input: []byte(input), Timeout: durationpb.New(time.Hour), MaxOutput: maxOutput, Slots: 1}
}

type answer struct {
	*agentpb.CallResponse
	err error
}

func (p *pod) begin(ctx context.Context, req *agentpb.CallRequest) <-chan answer {
	answers := make(chan answer, 1)
	go func() {
		resp, err := p.Call(ctx, req, grpc.MaxCallRecvMsgSize(2*maxOutput))
		answers <- answer{resp, err}
	}()
	return answers
}

func (p *pod) call(req *agentpb.CallRequest) *agentpb.CallResponse {
	p.t.Helper()
	got := testkit.Receive(p.t, "the call's answer", p.begin(p.t.Context(), req))
	testkit.Check(p.t, got.err)
	return got.CallResponse
}

// output calls the function, and returns what it printed without the last line end.
func (p *pod) output() string {
	p.t.Helper()
	return strings.TrimSuffix(string(p.call(request("")).GetOutput()), "\n")
}

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Errorf("got error %v, want %s", err, want)
	}
}

func wantEnded(t *testing.T, pids ...string) {
	t.Helper()
	for _, pid := range pids {
		testkit.Eventually(t, "process "+pid+" has ended", func() bool { return !testkit.Alive(pid) })
	}
}
