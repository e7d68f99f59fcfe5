// Package retry reads from a failure whether its function wants the job run again: never, later, or as spec.retry says.
// It does not count retries or time them: finish.lua in package store does.
package retry

import (
	"net/http"
	"strconv"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

// These are EX_DATAERR and EX_TEMPFAIL of sysexits.h.
const exitNever, exitNotNow = 65, 75

// Retry-After is held to these. The least keeps a server that always says 0 from being called in a loop.
const leastRetryAfter, mostRetryAfter = 100 * time.Millisecond, 365 * 24 * time.Hour

// Advise reads what a failure says of running its job again, and returns nil if that is of no use. Whether the
// function has spec.retry, and the job a retry left, is for finish.lua to say.
func Advise(spec *pool.Spec, o *store.Outcome) *store.RetryAdvice {
	if o.Verdict != store.Failed {
		return nil
	}
	advice := &store.RetryAdvice{Summary: o.Message}
	switch o.Reason {
	case fnfleetv1.ReasonFunctionFailed, fnfleetv1.ReasonTimeout, fnfleetv1.ReasonOutOfMemory:
	case fnfleetv1.ReasonInvalidOutput:
		advice.Summary = "function " + spec.Function + " gave no valid output" // the message may quote it
	default:
		return nil
	}

	switch status := o.HTTP.GetStatus(); {
	case status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable:
		advice.After, advice.NotNow = retryAfter(o.HTTP)
	case status >= http.StatusBadRequest && status < http.StatusInternalServerError && status != http.StatusRequestTimeout:
		return nil
	case o.ExitCode == nil || spec.IsGRPC():
	case *o.ExitCode == exitNever:
		return nil
	default:
		advice.NotNow = *o.ExitCode == exitNotNow
	}
	return advice
}

// retryAfter reads the header of that name, which has seconds or a date.
func retryAfter(resp *fnfleetv1.HTTPResponse) (after time.Duration, found bool) {
	for _, header := range resp.GetHeaders() {
		if header.GetName() != "Retry-After" {
			continue
		}
		if seconds, err := strconv.ParseFloat(string(header.GetValue()), 64); err == nil && seconds >= 0 {
			after = time.Duration(min(seconds, mostRetryAfter.Seconds()) * float64(time.Second))
		} else if date, err := http.ParseTime(string(header.GetValue())); err == nil {
			after = time.Until(date)
		} else {
			continue
		}
		return min(max(after, leastRetryAfter), mostRetryAfter), true
	}
	return 0, false
}
