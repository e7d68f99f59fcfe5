package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/fnfleet/fnfleet/internal/code/bundle"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
)

// ScratchDir is the writable folder of a container that loads or builds code. Fission's environments look there.
const ScratchDir = "/userfunc"

// memoryDir is where a container with no [ScratchDir] can write: its image may be read-only, or have no /tmp.
const memoryDir = "/dev/shm"

// maxLoadAnswer bounds what a runtime says of a handler that did not load.
const maxLoadAnswer = 1 << 20

// scratchOf returns the folder that the agent writes to. Outside a container it is relative, as a socket's path must be short.
func scratchOf(req *agentpb.LoadRequest) string {
	switch server := req.GetServer(); {
	case req.GetImage() == "":
		return filepath.Base(ScratchDir)
	case server != nil && server.GetHttp().GetLoader() == agentpb.Loader_LOADER_UNSPECIFIED:
		return memoryDir // a server that has its code gets no folder
	}
	return ScratchDir
}

func absolute(path string) string {
	path, _ = filepath.Abs(path) // the agent's own folder exists
	return path
}

// Specialize gives a runtime its code. From then on the agent is that pool's, even if the code does not load.
func (a *Agent) Specialize(ctx context.Context, req *agentpb.SpecializeRequest) (*agentpb.SpecializeResponse, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch server := a.httpServer(); {
	case server == nil || server.code == "" || a.closed:
		return nil, status.Error(codes.Unavailable, "the agent has no runtime")
	case a.pool != req.GetPool() && (a.specialized || a.pool != req.GetGenericPool()):
		return nil, status.Errorf(codes.AlreadyExists, "the agent serves pool %s", a.pool)
	case !a.specialized:
		a.pool, a.specialized = req.GetPool(), true
		a.loadError = server.specialize(ctx, req)
		if a.loadError == nil && server.spec.GetProcessPerCall() {
			a.processes.Store(newProcessPool(server, req))
		}
	}
	if a.loadError != nil {
		return nil, a.loadError
	}
	return &agentpb.SpecializeResponse{}, nil
}

// codePath returns where a server expects its code, or "" if it has that already.
func codePath(loader agentpb.Loader, scratch string) string {
	switch loader {
	case agentpb.Loader_LOADER_OWN:
		return absolute(filepath.Join(scratch, "function"))
	case agentpb.Loader_LOADER_FISSION_V1:
		return absolute(filepath.Join(scratch, "user"))
	case agentpb.Loader_LOADER_FISSION_V2:
		return absolute(filepath.Join(scratch, "deployarchive"))
	default:
		return ""
	}
}

// answersHTTP waits until one of the fleet's own runtimes is ready for code. Its socket accepts from the start.
func (h *httpServer) answersHTTP(ctx context.Context) bool {
	request := []byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
	_, _, err := h.exchange(ctx, request, nil, maxLoadAnswer, false) //nolint:bodyclose // it has been read
	return err == nil
}

func (h *httpServer) specialize(ctx context.Context, req *agentpb.SpecializeRequest) error {
	if err := bundle.Unpack(req.GetBundle(), h.code); err != nil {
		return status.Errorf(codes.FailedPrecondition, "cannot write the function's code: %v", err)
	}
	if info, err := os.Stat(h.code); err == nil && info.IsDir() && h.spec.GetLoader() == agentpb.Loader_LOADER_FISSION_V1 {
		return status.Error(codes.InvalidArgument,
			"the runtime fission-v1 takes one file, and this source is a folder; give the file, or use fission-v2")
	}
	return h.load(ctx, req)
}

// load has the server load the code that is in its place. An error is the status for Specialize to return.
func (h *httpServer) load(ctx context.Context, req *agentpb.SpecializeRequest) error {
	path, body := h.loadRequest(req)
	head := fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n", path, len(body))
	timeout := req.GetTimeout().AsDuration()
	bounded, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	h.output.clearTail()
	answer, said, err := h.exchange(bounded, head, body, maxLoadAnswer, false) //nolint:bodyclose // it has been read
	var cause string
	switch {
	case err == nil && answer.StatusCode < http.StatusMultipleChoices:
		return nil
	case err == nil && h.isOwnRuntime():
		cause = string(said)
	case err == nil:
		if strings.HasPrefix(http.DetectContentType(said), "text/html") {
			said = []byte(http.StatusText(answer.StatusCode)) // a framework's stock page says no more
		}
		cause = fmt.Sprintf("the environment answered %d %.300q, and printed %q; check spec.handler, the code and its dependencies",
			answer.StatusCode, said, h.output.quote())
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	case bounded.Err() != nil:
		cause = fmt.Sprintf("it took over %s; do less at the top of the file, or raise spec.loadTimeout", timeout)
	case h.hasJustExited():
		cause = fmt.Sprintf("%v, and printed %q", h.Err(), h.output.quote())
	default:
		cause = fmt.Sprintf("%v; check that the image is an environment of spec.runtime's version", err)
	}
	return status.Errorf(codes.InvalidArgument, "%.1500s", strings.ToValidUTF8(strings.TrimSpace(cause), "\uFFFD"))
}

// loadRequest returns the request that makes the server load its code.
func (h *httpServer) loadRequest(req *agentpb.SpecializeRequest) (path string, body []byte) {
	if h.isOwnRuntime() {
		env := map[string]string{}
		for _, variable := range req.GetEnv() {
			name, value, _ := strings.Cut(variable, "=")
			env[name] = value
		}
		spec := map[string]any{
			"dir": h.code, "handler": req.GetHandler(), "env": env,
			"function": req.GetFunction(), "namespace": req.GetNamespace(), "runtime": req.GetRuntime(),
		}
		if !h.isShared() {
			spec["podTag"] = h.output.tagPrefix
		}
		body, _ = json.Marshal(spec) // strings always encode
		return "/", body
	}

	// These values are DNS names or hex, and so safe in a header.
	h.headers = fmt.Appendf(nil, "X-Fission-Function-Name: %s\r\nX-Fission-Function-Namespace: %s\r\nX-Fission-Function-Uid: %s\r\n",
		req.GetFunction(), req.GetNamespace(), req.GetPool())
	if h.spec.GetLoader() == agentpb.Loader_LOADER_FISSION_V1 {
		return "/specialize", nil
	}
	body, _ = json.Marshal(map[string]any{
		"filepath": h.code, "functionName": req.GetHandler(), "url": "", "envVersion": 2,
		"FunctionMetadata": map[string]string{"name": req.GetFunction(), "namespace": req.GetNamespace(), "uid": req.GetPool()},
	})
	return "/v2/specialize", body
}
