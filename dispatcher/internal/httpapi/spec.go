package httpapi

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// This file reads a job from a request. Each of its options is a parameter, or a header such as Fnfleet-Priority.

const headerPrefix = "Fnfleet-"

var (
	jobOptions    = []string{"timeout", "deadline", "delay", "at", "priority", "key", "label", "callback"}
	jobParameters = append([]string{"function"}, jobOptions...)
	// echoedHeaders are those that the fleet writes itself. A function that passes its request or a response on may send them back.
	echoedHeaders = []string{"job-id", "job-state", "attempt", "payload-limit", "log-tag"}
)

// takeOptions moves the fleet's headers into the query, so that no function gets them. It refuses one that it would ignore:
// a misspelt delay must not run a job at once.
func (r *request) takeOptions() error {
	for header, values := range r.Header {
		name, ours := strings.CutPrefix(header, headerPrefix)
		switch name = strings.ToLower(name); {
		case !ours:
			continue
		case slices.Contains(echoedHeaders, name):
		case !slices.Contains(jobOptions, name):
			known := view.All(jobOptions, func(option string) string { return http.CanonicalHeaderKey(headerPrefix + option) })
			return problem.Errorf(problem.InvalidArgument, "unknown header %.80q", header).WithFix("a job takes %s", strings.Join(known, ", "))
		case name == "label":
			r.query[name] = append(r.query[name], values...)
		case len(values) > 1 || r.query.Has(name):
			return problem.Errorf(problem.InvalidArgument, "the job's %s is given twice", name).WithFix("give one header %s, or one parameter", header)
		default:
			r.query[name] = values
		}
		delete(r.Header, header)
	}
	return nil
}

// jobSpec returns the job less its input.
func (r *request) jobSpec() (*fnfleetv1.JobSpec, error) {
	if err := r.takeOptions(); err != nil {
		return nil, err
	}
	timeout, badTimeout := r.duration("timeout")
	deadline, badDeadline := r.duration("deadline")
	delay, badDelay := r.duration("delay")
	at, badAt := view.ParseTime("at", r.query.Get("at"), nil)
	priority, badPriority := view.ParsePriority(r.query.Get("priority"))
	labels, badLabels := view.ParseLabels(r.query["label"])
	if err := cmp.Or(badTimeout, badDeadline, badDelay, badAt, badPriority, badLabels); err != nil {
		return nil, err
	}
	return &fnfleetv1.JobSpec{
		Function: r.query.Get("function"), Timeout: timeout, Deadline: deadline, Delay: delay, At: timestampOf(at),
		Priority: priority, Key: r.query.Get("key"), Labels: labels, Callback: r.query.Get("callback"),
		IdempotencyKey: r.Header.Get("Idempotency-Key"), ContentType: r.Header.Get("Content-Type"),
	}, nil
}
