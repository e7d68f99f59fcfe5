package retry

import (
	"net/http"
	"strings"
	"testing"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
)

func TestAFunctionSteersItsRetries(t *testing.T) {
	exit := func(code int32) store.Outcome {
		return store.Outcome{Reason: fnfleetv1.ReasonFunctionFailed, ExitCode: &code}
	}
	answer := func(status int32, retryAfter ...string) store.Outcome {
		resp := &fnfleetv1.HTTPResponse{Status: status}
		for _, value := range retryAfter {
			resp.Headers = append(resp.Headers, &fnfleetv1.HTTPHeader{Name: "Retry-After", Value: []byte(value)})
		}
		return store.Outcome{Reason: fnfleetv1.ReasonFunctionFailed, HTTP: resp}
	}
	const never, again, notNow = "never", "again", "not now"
	for name, c := range map[string]struct {
		outcome  store.Outcome
		protocol v1alpha1.Protocol
		want     string
		after    time.Duration
	}{
		"exit 1":            {outcome: exit(1), want: again},
		"exit 65":           {outcome: exit(65), want: never},
		"exit 75":           {outcome: exit(75), want: notNow},
		"a gRPC code":       {outcome: exit(65), protocol: v1alpha1.ProtocolCrossplane, want: again},
		"timeout":           {outcome: store.Outcome{Reason: fnfleetv1.ReasonTimeout}, want: again},
		"no such command":   {outcome: store.Outcome{Reason: fnfleetv1.ReasonInvalidCommand}, want: never},
		"invalid output":    {outcome: store.Outcome{Reason: fnfleetv1.ReasonInvalidOutput, Message: "secret"}, want: again},
		"404":               {outcome: answer(404, "5"), want: never},
		"408":               {outcome: answer(408), want: again},
		"500":               {outcome: answer(500, "5"), want: again},
		"429 with no time":  {outcome: answer(429), want: again},
		"429 with no sense": {outcome: answer(429, "soon", "NaN", "-1"), want: again},
		"429":               {outcome: answer(429, "120"), want: notNow, after: 2 * time.Minute},
		"503 at once":       {outcome: answer(503, "0"), want: notNow, after: leastRetryAfter},
		"503 for ever":      {outcome: answer(503, "1e300"), want: notNow, after: mostRetryAfter},
		"503 with a date":   {outcome: answer(503, time.Now().Add(time.Hour).UTC().Format(http.TimeFormat)), want: notNow, after: time.Hour},
	} {
		c.outcome.Verdict = store.Failed
		got, advice := never, Advise(&pool.Spec{Protocol: c.protocol}, &c.outcome)
		if advice != nil {
			got = map[bool]string{false: again, true: notNow}[advice.NotNow]
			if (advice.After-c.after).Abs() > c.after/50 || strings.Contains(advice.Summary, "secret") {
				t.Errorf("%s: got %+v", name, advice)
			}
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
