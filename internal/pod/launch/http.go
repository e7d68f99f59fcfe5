package launch

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

const (
	httpPort    = 8080
	fissionPort = 8888
	// defaultGrace is Kubernetes' own, and processGrace within what the process backend gives an agent.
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
