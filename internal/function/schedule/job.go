package schedule

import (
	"maps"
	"slices"
	"strings"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

// timeReference stands, in a schedule's input, for the time that a job is for.
const timeReference = "$(SCHEDULED_FOR)"

// JobSpec returns the job that a function's schedule submits for a time.
func JobSpec(function string, def *v1alpha1.Schedule, at time.Time) *fnfleetv1.JobSpec {
	if zone, err := Zone(def.TimeZone); err == nil { // so that the date is the one that the cron line saw
		at = at.In(zone)
	}
	spec := &fnfleetv1.JobSpec{
		Function: function, Input: []byte(strings.ReplaceAll(def.Input, timeReference, at.Format(time.RFC3339))),
		Priority: fnfleetv1.ParsePriority(def.Priority), Key: def.Key, Labels: def.Labels, Callback: def.Callback,
	}
	if req := def.HTTP; req != nil {
		spec.Http = &fnfleetv1.HTTPRequest{Method: req.Method, Target: req.Path}
		for _, name := range slices.Sorted(maps.Keys(req.Headers)) {
			spec.Http.Headers = append(spec.Http.Headers, &fnfleetv1.HTTPHeader{Name: name, Value: []byte(req.Headers[name])})
		}
	}
	return spec
}
