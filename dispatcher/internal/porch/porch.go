// Package porch serves the protocol of kpt Porch's function runner, by running each call as a
// synchronous job. Porch reads the status code and shows the message, so both keep to the runner's.
package porch

import (
	"context"

	"github.com/Masterminds/semver/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/evaluatorpb"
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
