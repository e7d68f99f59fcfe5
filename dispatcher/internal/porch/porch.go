// Package porch serves the protocol of kpt Porch's function runner, by running each call as a
// synchronous job. Porch reads the status code and shows the message, so both keep to the runner's.
package porch

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/porch/evaluatorpb"
	"github.com/fnfleet/fnfleet/internal/image"
	"github.com/fnfleet/fnfleet/internal/view"
)

// maxDetail bounds the results, and the log, in a status. It travels in a header, and gRPC libraries
// in other languages refuse headers over 8 KiB.
const maxDetail = 2000

// Runner runs a job and waits for it.
type Runner interface {
	Run(context.Context, *fnfleetv1.RunRequest) (*fnfleetv1.RunResponse, error)
}

// Register adds evaluator.FunctionEvaluator to server.
func Register(server grpc.ServiceRegistrar, runner Runner) {
	evaluatorpb.RegisterFunctionEvaluatorServer(server, evaluator{runner: runner})
}

type evaluator struct {
	evaluatorpb.UnimplementedFunctionEvaluatorServer
	runner Runner
}

func (e evaluator) EvaluateFunction(ctx context.Context, req *evaluatorpb.EvaluateFunctionRequest) (*evaluatorpb.EvaluateFunctionResponse, error) {
	name := req.GetImage()
	if req.GetTag() != "" {
		if ref, err := image.Parse(name); err == nil {
			name = ref.Repository + ":" + req.GetTag()
		}
	}
	resp, err := e.runner.Run(ctx, &fnfleetv1.RunRequest{Spec: &fnfleetv1.JobSpec{Function: name, Input: req.GetResourceList()}})
	if err != nil {
		return nil, err
	}
	job := resp.GetJob()
	if job.GetState() != fnfleetv1.JobState_JOB_STATE_SUCCEEDED {
		return nil, status.Error(codeOf(job.GetError().GetReason()), explain(name, job))
	}
	return &evaluatorpb.EvaluateFunctionResponse{ResourceList: resp.GetOutput(), Log: job.GetLog()}, nil
}

func codeOf(reason string) codes.Code {
	if fnfleetv1.StartFailed(reason) {
		return codes.Unknown
	}
	switch reason {
	case fnfleetv1.ReasonOutputTooLarge:
		return codes.ResourceExhausted
	case fnfleetv1.ReasonTimeout, fnfleetv1.ReasonDeadlineExceeded:
		return codes.DeadlineExceeded
	case fnfleetv1.ReasonCancelled:
		return codes.Canceled
	case fnfleetv1.ReasonPodLost, fnfleetv1.ReasonWorkerLost:
		return codes.Unavailable
	default:
		return codes.Internal
	}
}

// explain puts all that is known into the message: a failed call has no response to carry it.
func explain(name string, job *fnfleetv1.Job) string {
	message := fmt.Sprintf("failed to evaluate function %q: %s", name, job.GetError().GetMessage())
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
	return message
}
