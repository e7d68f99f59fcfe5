package jobs

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// This file checks what a caller may say of a job's place in the queue, and how to find it: priority, key, labels and time.

const (
	maxLabels = 16
	// maxText bounds a key, and a label's value, in bytes.
	maxText = 200
)

var labelName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_./-]{0,62}$`)

func checkControls(spec *fnfleetv1.JobSpec) error {
	if _, known := fnfleetv1.Priority_name[int32(spec.GetPriority())]; !known {
		return problem.Errorf(problem.InvalidArgument, "the priority is %d", spec.GetPriority()).WithFix("use high, normal or low")
	}
	if err := checkKey(spec.GetKey()); err != nil {
		return err
	}
	return checkLabels(spec.GetLabels())
}

func checkKey(key string) error {
	if !isOneLine(key) {
		return problem.Errorf(problem.InvalidArgument, "the key %.80q is too long, or is not one line of text", key).
			WithFix("use at most %d bytes of UTF-8 with no control character, such as customer-42", maxText)
	}
	return nil
}

func checkLabels(labels map[string]string) error {
	if len(labels) == 0 {
		return nil
	}
	if len(labels) > maxLabels {
		return problem.Errorf(problem.InvalidArgument, "there are %d labels", len(labels)).WithFix("use at most %d", maxLabels)
	}
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		if !labelName.MatchString(name) {
			return problem.Errorf(problem.InvalidArgument, "a label has the name %.80q", name).
				WithFix("use up to 63 letters, digits, '_', '.', '/' and '-', as in region=eu")
		}
		if !isOneLine(labels[name]) {
			return problem.Errorf(problem.InvalidArgument, "the value of the label %s is too long, or is not one line of text", name).
				WithFix("use at most %d bytes of UTF-8 with no control character, as in region=eu", maxText)
		}
	}
	return nil
}

func isOneLine(text string) bool {
	return len(text) <= maxText && utf8.ValidString(text) && !strings.ContainsFunc(text, unicode.IsControl)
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
