// Package doctor holds the checks of "fnfleet doctor" that need no backend. Package fleet runs them, with those that do.
//
// A check changes nothing that a fleet uses, and a finding that is not OK says what to mend.
package doctor

import (
	"fmt"
	"slices"
	"strings"
)

// Result is how a check came out.
type Result string

// A fleet runs despite a warning. Something that it was set up to do fails as long as a check does.
const (
	OK      Result = "ok"
	Warning Result = "warning"
	Failure Result = "failure"
)

// Finding is the outcome of one check. Scripts depend on its JSON.
type Finding struct {
	// Area is one of settings, redis, fleet, backend, permissions, functions and registries.
	Area    string `json:"area"`
	Result  Result `json:"result"`
	Message string `json:"message"`
}

// Report gathers findings.
type Report struct {
	Findings []Finding `json:"findings"`
	// OnFinding is told of each as it is made, as some checks wait for a timeout.
	OnFinding func(Finding) `json:"-"`
}

// Add makes a finding.
func (r *Report) Add(area string, result Result, format string, args ...any) {
	f := Finding{Area: area, Result: result, Message: fmt.Sprintf(format, args...)}
	r.Findings = append(r.Findings, f)
	r.OnFinding(f)
}

// Judge makes a failure of an error, or else says what is well. It reports which.
func (r *Report) Judge(area string, err error, format string, args ...any) (ok bool) {
	if err != nil {
		r.Add(area, Failure, "%v", err)
	} else {
		r.Add(area, OK, format, args...)
	}
	return err == nil
}

// Count returns how many findings have a result.
func (r *Report) Count(result Result) int {
	return len(slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return f.Result != result }))
}

// Has reports whether a finding with a result begins with some text.
func (r *Report) Has(result Result, start string) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Result == result && strings.HasPrefix(f.Message, start) })
}
