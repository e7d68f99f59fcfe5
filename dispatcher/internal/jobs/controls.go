package jobs

import (
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// This file checks what a caller may say of a job's place in the queue, and how to find it: priority, key, labels and time.

func checkControls(spec *fnfleetv1.JobSpec) error {
	if _, known := fnfleetv1.Priority_name[int32(spec.GetPriority())]; !known {
		return problem.Errorf(problem.InvalidArgument, "the priority is %d", spec.GetPriority()).WithFix("use high, normal or low")
	}
	if err := definition.CheckKey(spec.GetKey()); err != nil {
		return err
	}
	return definition.CheckOwnLabels(spec.GetLabels())
}

func checkAt(spec *fnfleetv1.JobSpec) error {
	switch at := spec.GetAt(); {
	case at == nil:
	case !at.IsValid():
		return problem.Errorf(problem.InvalidArgument, "at is not a time").WithFix("give one such as 2030-01-02T15:04:05Z")
	case spec.GetDelay().AsDuration() > 0:
		return problem.Errorf(problem.InvalidArgument, "the job has both a time to run at and a delay").WithFix("give one of them")
	case delayOf(spec) > definition.MaxDuration:
		return problem.Errorf(problem.InvalidArgument, "the time %s is too far off", at.AsTime().Format(time.RFC3339)).
			WithFix("give one within %d days", definition.MaxDuration/(24*time.Hour))
	}
	return nil
}

// delayOf returns how long a job is held back from now.
func delayOf(spec *fnfleetv1.JobSpec) time.Duration {
	if spec.GetAt() != nil {
		return max(0, time.Until(spec.GetAt().AsTime()))
	}
	return spec.GetDelay().AsDuration()
}
