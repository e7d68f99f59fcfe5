// Package porch serves the protocol of kpt Porch's function runner, by running each call as a synchronous job.
// Porch reads the status code and shows the message, so both are those that its own runner would give.
// Admission and waiting are left to the Jobs service.
package porch

import (
	"cmp"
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

// Config describes the facade.
type Config struct {
	// MaxMessage bounds a whole request, and a whole response with its log uncut. With 0, only the limits of a job apply.
	MaxMessage int
	// Namespace is where pods run, if that is on Kubernetes.
	Namespace string
}

// Register adds evaluator.FunctionEvaluator to server.
func Register(server grpc.ServiceRegistrar, service *jobs.Service, cfg Config) {
	evaluatorpb.RegisterFunctionEvaluatorServer(server, evaluator{Config: cfg, service: service})
}

type evaluator struct {
	evaluatorpb.UnimplementedFunctionEvaluatorServer
	Config
	service *jobs.Service
}

func (e evaluator) EvaluateFunction(
	ctx context.Context, req *evaluatorpb.EvaluateFunctionRequest,
) (*evaluatorpb.EvaluateFunctionResponse, error) {
	if err := e.checkSize("received message", req); err != nil {
		return nil, err
	}
	name, hints, err := target(req.GetImage(), req.GetTag())
	if err != nil {
		return nil, err
	}
	hints.WholeLog = e.MaxMessage > 0
	run, err := e.service.RunWith(ctx, &fnfleetv1.JobSpec{Function: name, Input: req.GetResourceList()}, hints)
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

// checkSize applies MaxMessage, with gRPC's wording. gRPC's own limit would apply to every service on the port.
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

// runnerCodes is the wire contract of Porch's own runner: the code that it gives for each reason. Porch acts on these
// codes, so they stay here, and do not follow the fleet's mapping in package problem.
var runnerCodes = struct{ refused, failed map[problem.Reason]codes.Code }{
	// A call that is refused for another reason keeps the fleet's code. NotFound would tell Porch that no executor takes the image.
	refused: map[problem.Reason]codes.Code{
		fnfleetv1.ReasonImageNotFound:       codes.Unknown,
		fnfleetv1.ReasonImageDenied:         codes.Unknown,
		fnfleetv1.ReasonImageNotAllowed:     codes.Unknown,
		fnfleetv1.ReasonImageUnusable:       codes.Unknown,
		fnfleetv1.ReasonRegistryUnavailable: codes.Unknown,
	},
	// A job that fails for another reason is Internal.
	failed: map[problem.Reason]codes.Code{
		problem.PodStartTimedOut:            codes.DeadlineExceeded,
		fnfleetv1.ReasonPodStartFailed:      codes.Unknown,
		fnfleetv1.ReasonQuotaExceeded:       codes.Unknown,
		fnfleetv1.ReasonOutputTooLarge:      codes.ResourceExhausted,
		fnfleetv1.ReasonInputTooLarge:       codes.ResourceExhausted,
		fnfleetv1.ReasonTimeout:             codes.DeadlineExceeded,
		fnfleetv1.ReasonDeadlineExceeded:    codes.DeadlineExceeded,
		fnfleetv1.ReasonCancelled:           codes.Canceled,
		fnfleetv1.ReasonPodLost:             codes.Unavailable,
		fnfleetv1.ReasonWorkerLost:          codes.Unavailable,
		fnfleetv1.ReasonEndpointUnavailable: codes.Unavailable,
	},
}

// refusal returns the status for a call that the Jobs service has refused.
func refusal(name string, err error) error {
	code, listed := runnerCodes.refused[problem.ReasonOf(err)]
	if !listed {
		return err
	}
	refused := status.Convert(err).Proto()
	refused.Code = int32(code) //nolint:gosec // codes are small
	refused.Message = fmt.Sprintf("failed to evaluate function %q: %s", name, refused.GetMessage())
	return status.ErrorProto(refused)
}

// failure puts all that is known into the message: a failed call has no response to carry it.
func (e evaluator) failure(name string, job *fnfleetv1.Job) error {
	reason := problem.Reason(job.GetError().GetReason())
	// The runner waits a minute for a pod that cannot be pulled or scheduled, and then reports a timeout.
	if job.GetError().GetTimedOut() || reason == fnfleetv1.ReasonImagePullFailed || reason == fnfleetv1.ReasonUnschedulable {
		reason = problem.PodStartTimedOut
	}
	message := fmt.Sprintf("failed to evaluate function %q: ", name)
	if reason == problem.PodStartTimedOut && e.Namespace != "" {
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
	return status.Error(cmp.Or(runnerCodes.failed[reason], codes.Internal), message)
}
