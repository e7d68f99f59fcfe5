// Package porch serves the protocol of kpt Porch's function runner, by running each call as a
// synchronous job. Porch reads the status code and shows the message, so both keep to the runner's.
package porch

import (
	"context"
	"fmt"
	"strings"

	"github.com/Masterminds/semver/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/evaluatorpb"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// Runner runs a job and waits for it.
type Runner interface {
	RunWith(context.Context, *fnfleetv1.JobSpec, jobs.Hints) (*fnfleetv1.RunResponse, error)
}

// Config describes the facade.
type Config struct {
	// MaxMessage bounds a whole request, and a whole response with its log uncut. With 0, only the limits of a job apply.
	MaxMessage int
	// Namespace is where pods run, if that is on Kubernetes.
	Namespace string
}

// Register adds evaluator.FunctionEvaluator to server.
func Register(server grpc.ServiceRegistrar, runner Runner, cfg Config) {
	evaluatorpb.RegisterFunctionEvaluatorServer(server, evaluator{Config: cfg, runner: runner})
}

type evaluator struct {
	evaluatorpb.UnimplementedFunctionEvaluatorServer
	Config
	runner Runner
}

func (e evaluator) EvaluateFunction(ctx context.Context, req *evaluatorpb.EvaluateFunctionRequest) (*evaluatorpb.EvaluateFunctionResponse, error) {
	if err := e.checkSize("received message", req); err != nil {
		return nil, err
	}
	name, hints, err := target(req.GetImage(), req.GetTag())
	if err != nil {
		return nil, err
	}
	hints.WholeLog = e.MaxMessage > 0
	run, err := e.runner.RunWith(ctx, &fnfleetv1.JobSpec{Function: name, Input: req.GetResourceList()}, hints)
	if err != nil {
		return nil, refusal(name, err)
	}
	if run.GetJob().GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		return nil, e.failure(name, run.GetJob())
	}
	resp := &evaluatorpb.EvaluateFunctionResponse{ResourceList: run.GetOutput(), Log: run.GetJob().GetLog()}
	if err := e.checkSize("trying to send message", resp); err != nil {
		return nil, err
	}
	return resp, nil
}

// checkSize uses gRPC's words. The server's own limit cannot serve, as it is that of every service.
func (e evaluator) checkSize(what string, message proto.Message) error {
	if size := proto.Size(message); e.MaxMessage > 0 && size > e.MaxMessage {
		return problem.Errorf(problem.ResourceExhausted, "%s larger than max (%d vs. %d)", what, size, e.MaxMessage).
			WithFix("raise --max-request-body-size, here and in Porch")
	}
	return nil
}

// target applies a request's Tag to its image. Among the tags that functions list, even a version is a
// range, so that v0.4 finds v0.4.2. In a registry it is that one tag.
func target(name, tag string) (string, jobs.Hints, error) {
	hints := jobs.Hints{Protocol: v1alpha1.ProtocolKRM}
	ref, malformed := image.Parse(name)
	if tag == "" || malformed != nil {
		return name, hints, nil //nolint:nilerr // admission explains a malformed image
	}
	tagged, err := image.Parse(ref.Repository + ":" + tag)
	if err != nil || tagged.Repository != ref.Repository || tagged.Digest != "" {
		return "", hints, problem.Errorf(problem.Unknown, "failed to resolve tag %.200q of image %q", tag, name).
			WithFix("write a version, a semver range or an image tag")
	}
	if _, err := semver.NewConstraint(tag); err == nil {
		hints.Range = tag
	}
	return tagged.String(), hints, nil
}

// maxDetail bounds the results, and the log, in a status. It travels in a header, and gRPC libraries
// in other languages refuse headers over 8 KiB.
const maxDetail = 2000

// refusal gives every fault of an image's lookup the runner's one code. To Porch, NotFound means that no
// executor takes the image.
func refusal(name string, err error) error {
	switch fnfleetv1.RefusalOf(err) {
	case fnfleetv1.ReasonImageNotFound, fnfleetv1.ReasonImageDenied, fnfleetv1.ReasonImageNotAllowed,
		fnfleetv1.ReasonImageUnusable, fnfleetv1.ReasonRegistryUnavailable:
		refused := status.Convert(err).Proto()
		refused.Code, refused.Message = int32(codes.Unknown), fmt.Sprintf("failed to evaluate function %q: %s", name, refused.GetMessage())
		return status.ErrorProto(refused)
	}
	return err
}

func codeOf(cause *fnfleetv1.Error) (code codes.Code, neverReady bool) {
	switch cause.GetReason() {
	case fnfleetv1.ReasonImagePullFailed, fnfleetv1.ReasonUnschedulable:
		return codes.DeadlineExceeded, true // the runner waits a minute for such a pod, and then says this
	case fnfleetv1.ReasonPodStartFailed, fnfleetv1.ReasonQuotaExceeded:
		if cause.GetTimedOut() {
			return codes.DeadlineExceeded, true
		}
		return codes.Unknown, false
	case fnfleetv1.ReasonOutputTooLarge, fnfleetv1.ReasonInputTooLarge:
		return codes.ResourceExhausted, false
	case fnfleetv1.ReasonTimeout, fnfleetv1.ReasonDeadlineExceeded:
		return codes.DeadlineExceeded, false
	case fnfleetv1.ReasonCancelled:
		return codes.Canceled, false
	case fnfleetv1.ReasonPodLost, fnfleetv1.ReasonWorkerLost, fnfleetv1.ReasonEndpointUnavailable:
		return codes.Unavailable, false
	default:
		return codes.Internal, false
	}
}

// failure puts all that is known into the message: a failed call has no response to carry it.
func (e evaluator) failure(name string, job *fnfleetv1.Job) error {
	code, neverReady := codeOf(job.GetError())
	message := fmt.Sprintf("failed to evaluate function %q: ", name)
	if neverReady && e.Namespace != "" {
		message += fmt.Sprintf("no pod in namespace %s became ready: ", e.Namespace)
	}
	message += job.GetError().GetMessage()
	if results := job.GetResults(); len(results) > 0 {
		lines := make([]string, len(results))
		for i, r := range results {
			lines[i] = view.Result(r).String()
		}
		message += fmt.Sprintf("; structured results: %.*s", maxDetail, strings.Join(lines, "; "))
	}
	if log := strings.TrimSpace(string(job.GetLog())); log != "" {
		if len(log) > maxDetail {
			log = log[:maxDetail/2] + " [cut] " + log[len(log)-maxDetail/2:]
		}
		message += "; stderr: " + log
	}
	return status.Error(code, message)
}
