package launch

import (
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
	"github.com/fnfleet/fnfleet/internal/pod/agent"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/remote"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
)

const (
	// pollInterval is how often the backend is asked about a pod that is starting or has just died.
	pollInterval = 10 * time.Millisecond
	// stallEvery is how often a stall is reported, and so the longest that a synchronous caller waits for it.
	stallEvery = time.Second
	// exitLag is how long a backend may take to learn that a pod has died. The kubelet looks once a second.
	exitLag = 3 * time.Second
)

// networkSetting matches the variables by which npm and pip reach their registries from this machine.
var networkSetting = regexp.MustCompile(`(?i)^((https?|no)_proxy|SSL_CERT_(FILE|DIR)|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE|PIP_CERT)=`)

// LoadRequest tells the agent of a pod what to run.
func LoadRequest(p *pool.Pool, pod, secret string) (req *agentpb.LoadRequest, err error) {
	req = &agentpb.LoadRequest{
		Pool:        p.ID,
		Image:       p.Spec.Image(),
		Command:     p.Spec.Command,
		CommandRoot: p.Spec.CommandRoot,
		Env:         append([]string{"FNFLEET_POD=" + pod}, p.Spec.Env...),
		WorkingDir:  p.Spec.WorkingDir,
		StartAhead:  p.Spec.StartAhead,
		Slots:       p.Limits.Concurrency,
		Build:       p.Spec.Build,
	}
	switch {
	case p.Spec.IsGRPC():
		req.Server, err = remote.ServerOf(&p.Spec, secret)
	case p.Spec.Build && p.Spec.Container == nil:
		network := slices.DeleteFunc(os.Environ(), func(variable string) bool { return !networkSetting.MatchString(variable) })
		req.Env = append(network, req.Env...)
	case p.Spec.IsHTTP():
		req.Server = httpServerOf(&p.Spec)
	}
	return req, err
}

// ProbeServer fails unless the server that an agent has started answers over mutual TLS.
func ProbeServer(ctx context.Context, address, secret string) error {
	conn, err := remote.DialPod(address, secret)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err := conn.Probe(ctx); err != nil {
		return problem.Errorf(problem.Unknown, "the function's server does not answer over mutual TLS: %w", err).
			WithFix("remove any --insecure, and have it use the certificates in %s", crossplane.CertsVariable)
	}
	return nil
}

// load gives the agent its function as soon as it answers, and returns the pod as it was last seen.
func (l *Launcher) load(ctx context.Context, r *reservation, pod backend.Pod) (backend.Pod, error) {
	var (
		p        = r.pool
		conn     *grpc.ClientConn
		req      *agentpb.LoadRequest
		reported time.Time
	)
	for pod.Exit == nil {
		if conn == nil && pod.Address != "" {
			var err error
			if req, err = LoadRequest(p, pod.Name, pod.Secret); err != nil {
				return pod, err
			}
			if conn, err = agent.Dial(pod.Address, l.agentToken(pod)); err != nil {
				return pod, err
			}
			defer func() { _ = conn.Close() }()
		}
		if conn != nil {
			loaded, err := agentpb.NewAgentClient(conn).Load(ctx, req)
			r.attachable = loaded.GetKeepsCalls()
			switch refusal := status.Convert(err); {
			case err == nil && p.Spec.IsGRPC():
				return pod, ProbeServer(ctx, pod.Address, pod.Secret)
			case refusal.Code() == codes.InvalidArgument:
				failure := problem.Errorf(fnfleetv1.ReasonInvalidCommand, "%s", refusal.Message()) // the agent's message has the fix
				failure.FixInSpec = runtimes.Of(p.Spec.Runtime) == nil
				return pod, failure.AsPermanent()
			case refusal.Code() == codes.FailedPrecondition:
				return pod, errors.New(refusal.Message())
			case refusal.Code() != codes.Unavailable:
				return pod, err
			}
		}
		// A stalled pod stays, as it is what makes a cluster's autoscaler add a node.
		if pod.Stall != nil && time.Since(reported) >= stallEvery {
			if err := l.Store.Stall(ctx, p.ID, pod.Name, errorForJobs(p, pod.Name, pod.Stall)); err == nil {
				reported = time.Now()
			}
		}
		if !l.refresh(ctx, &pod) {
			return pod, ctx.Err()
		}
	}
	return pod, pod.Exit
}

// agentToken returns what [agent.Dial] takes for a pod. A container is called over TLS, and a process, on loopback, without.
func (l *Launcher) agentToken(pod backend.Pod) string {
	if l.Containers && pod.Address != "" { // a virtual pod has no agent
		return agent.TLSPrefix + pod.Secret
	}
	return pod.Secret
}

// refresh pauses and then updates pod, unless the backend cannot be asked. It reports whether ctx is still live.
func (l *Launcher) refresh(ctx context.Context, pod *backend.Pod) bool {
	if !sleep.For(ctx, pollInterval) {
		return false
	}
	if now, err := l.Backend.Get(ctx, pod.Name); err == nil {
		*pod = now
	}
	return true
}

// CauseOfDeath returns why a pod that broke off a call has exited, or nil if its backend does not say so in time.
func (l *Launcher) CauseOfDeath(ctx context.Context, name string) *problem.Error {
	ctx, cancel := context.WithTimeout(ctx, exitLag)
	defer cancel()
	pod := backend.Pod{Name: name}
	for pod.Exit == nil {
		if !l.refresh(ctx, &pod) {
			break
		}
	}
	return pod.Exit
}

const (
	httpPort    = 8080
	fissionPort = 8888
	// A server has Kubernetes' default time to stop, or in a process pod less than the backend gives its agent.
	defaultGrace = 30 * time.Second
	processGrace = time.Second
)

// httpServerOf returns what the agent of a pod needs to start a pool's HTTP server.
func httpServerOf(spec *pool.Spec) *agentpb.Server {
	server := &agentpb.Server{Port: cmp.Or(spec.Port, fissionPort), Http: &agentpb.HTTPServer{Grace: durationpb.New(defaultGrace)}}
	switch own := runtimes.Of(spec.Runtime); {
	case own != nil:
		server.Http.Loader, server.Files, server.FilesVariable = agentpb.Loader_LOADER_OWN, own.Files, runtimes.FilesVariable
		server.Http.ProcessPerCall = spec.HasProcessPerCall()
	case spec.Runtime == v1alpha1.RuntimeFissionV1:
		server.Http.Loader = agentpb.Loader_LOADER_FISSION_V1
	case spec.Runtime == v1alpha1.RuntimeFissionV2:
		server.Http.Loader = agentpb.Loader_LOADER_FISSION_V2
	default:
		server.Port = cmp.Or(spec.Port, httpPort)
	}
	if spec.Container == nil {
		server.Port, server.Http.Grace = 0, durationpb.New(processGrace) // pods that are processes share the machine's ports
	} else if grace := spec.Container.Settings.GracePeriod; grace != nil {
		server.Http.Grace = durationpb.New(grace.Duration)
	}
	return server
}
