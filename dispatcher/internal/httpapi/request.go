package httpapi

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher/internal/inflight"
	"github.com/fnfleet/fnfleet/dispatcher/internal/jobs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

var jobParameters = []string{"function", "timeout", "deadline", "delay"}

type request struct {
	*http.Request
	query url.Values
}

// route is a handler, and the parameters that it reads.
type route struct {
	handle     func(http.ResponseWriter, *request) error
	parameters []string
}

func handles(handle func(http.ResponseWriter, *request) error, parameters ...string) route {
	return route{handle, parameters}
}

// ServeHTTP refuses a query that the handler would ignore: a misspelt delay must not run a job at once.
func (rt route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		err = problem.Errorf(problem.InvalidArgument, "the query is malformed (%v)", err).WithFix("percent-encode its values")
	}
	for name, values := range query {
		if !slices.Contains(rt.parameters, name) {
			err = problem.Errorf(problem.InvalidArgument, "unknown parameter %q", name).
				WithFix("this route takes %s", cmp.Or(strings.Join(rt.parameters, ", "), "none"))
		} else if len(values) > 1 {
			err = problem.Errorf(problem.InvalidArgument, "parameter %q is given %d times", name, len(values)).WithFix("give it once")
		}
	}
	if err == nil {
		err = rt.handle(w, &request{Request: r, query: query})
	}
	if err != nil {
		writeError(w, err)
	}
}

// duration returns nil for a parameter that is absent.
func (r *request) duration(name string) (*durationpb.Duration, error) {
	text := r.query.Get(name)
	if text == "" {
		return nil, nil
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return nil, problem.Errorf(problem.InvalidArgument, "%s is %q", name, text).
			WithFix("write a duration with its unit, such as 500ms, 30s or 5m")
	}
	return durationpb.New(d), nil
}

// boolean returns unset for a parameter that is absent.
func (r *request) boolean(name string, unset bool) (bool, error) {
	value, err := strconv.ParseBool(cmp.Or(r.query.Get(name), strconv.FormatBool(unset)))
	if err != nil {
		return false, problem.Errorf(problem.InvalidArgument, "%s is %q", name, r.query.Get(name)).WithFix("write true or false")
	}
	return value, nil
}

func (r *request) jobSpec(maxPayload int64) (*fnfleetv1.JobSpec, error) {
	timeout, badTimeout := r.duration("timeout")
	deadline, badDeadline := r.duration("deadline")
	delay, badDelay := r.duration("delay")
	if err := cmp.Or(badTimeout, badDeadline, badDelay); err != nil {
		return nil, err
	}

	input, err := readBody(r.Request, maxPayload)
	if err != nil {
		return nil, err
	}
	return &fnfleetv1.JobSpec{
		Function:       r.query.Get("function"),
		Input:          input,
		Timeout:        timeout,
		Deadline:       deadline,
		Delay:          delay,
		IdempotencyKey: r.Header.Get("Idempotency-Key"),
		ContentType:    r.Header.Get("Content-Type"),
	}, nil
}

func readBody(r *http.Request, maxPayload int64) ([]byte, error) {
	body, err := inflight.ReadAll(r.Context(), r.Body, r.ContentLength, maxPayload)
	if errors.Is(err, inflight.ErrTooLarge) {
		return nil, jobs.TooLarge("input", r.ContentLength, maxPayload)
	}
	if _, ok := status.FromError(err); !ok {
		return nil, problem.Errorf(problem.InvalidArgument, "cannot read the body: %v", err)
	}
	return body, err
}
