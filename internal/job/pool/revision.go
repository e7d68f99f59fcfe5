package pool

import "github.com/fnfleet/fnfleet/api/v1alpha1"

// Running returns the pool with an id as it is once it runs p's spec, within p's limits, as of a version of the catalog.
// That is how a rollback gives the jobs that wait in one pool to another revision.
func (p *Pool) Running(id string, version int64) *Pool {
	other := *p
	other.ID, other.Runs, other.Revision, other.Canary = id, p.ID, version, false
	return &other
}

// Ref names the pool together with what it runs: its id and, if that is not its own spec, a slash and [Pool.Runs].
func (p *Pool) Ref() string {
	if p.Runs == "" {
		return p.ID
	}
	return p.ID + "/" + p.Runs
}

// TakesJobsOf reports whether a job that was accepted for other can run on s. Inputs are stored in the form of their protocol.
func (s Spec) TakesJobsOf(other Spec) bool {
	const crossplane = v1alpha1.ProtocolCrossplane
	return s.IsHTTP() == other.IsHTTP() && s.IsPipeline() == other.IsPipeline() && (s.Protocol == crossplane) == (other.Protocol == crossplane)
}
