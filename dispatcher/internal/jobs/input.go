package jobs

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
)

// prepare checks a job's input against its pool's protocol, and gives it the form in which it is stored.
func (s *Service) prepare(sub *store.Submission, job *fnfleetv1.JobSpec, hints Hints) (err error) {
	spec, head := &sub.Pool.Spec, job.GetHttp()
	if head != nil {
		hints.Protocol = v1alpha1.ProtocolHTTP
	}
	if hints.Protocol != "" && hints.Protocol != spec.Protocol && (head != nil || hints.Protocol == v1alpha1.ProtocolCrossplane || spec.Protocol == v1alpha1.ProtocolCrossplane) {
		return problem.Errorf(problem.FailedPrecondition, "function %s has the protocol %s, and this call is in %s", spec.Function, spec.Protocol, hints.Protocol).
			WithSpecFix("call another, or correct its spec.protocol")
	}
	if spec.IsHTTP() {
		if sub.Input, err = httpcall.Encode(withContentType(head, job.GetContentType()), sub.Input); err != nil {
			return problem.Wrap(problem.InvalidArgument, err)
		}
	}
	return s.identify(sub)
}

// withContentType returns a request, which may be nil, with a Content-Type. One that it has already stays.
func withContentType(head *fnfleetv1.HTTPRequest, mediaType string) *fnfleetv1.HTTPRequest {
	const name = "Content-Type"
	if mediaType == "" || slices.ContainsFunc(head.GetHeaders(), func(h *fnfleetv1.HTTPHeader) bool { return strings.EqualFold(h.GetName(), name) }) {
		return head
	}
	headers := append(slices.Clip(head.GetHeaders()), &fnfleetv1.HTTPHeader{Name: name, Value: []byte(mediaType)})
	return &fnfleetv1.HTTPRequest{Method: head.GetMethod(), Target: head.GetTarget(), Headers: headers}
}

// identify gives a job its key and its digest.
func (s *Service) identify(sub *store.Submission) (err error) {
	spec, cached, canonical := &sub.Pool.Spec, sub.Pool.Limits.CacheTTL > 0, sub.Input
	if spec.Protocol == v1alpha1.ProtocolCrossplane {
		if cached {
			canonical, err = crossplane.Canonical(sub.Input)
		} else {
			err = crossplane.CheckRequest(sub.Input)
		}
		if err != nil {
			return problem.Errorf(problem.InvalidArgument, "function %s: %v", spec.Function, err)
		}
	}
	if sub.Key, err = s.keyFor(spec.Protocol); err != nil || !cached {
		return err
	}

	// With the ttl in it, lowering that takes effect at once.
	hash := sub.Key.Hash()
	_, _ = fmt.Fprintf(hash, "%s %d %d %t ", sub.Pool.ID, sub.Pool.Limits.CacheTTL, sub.MaxOutput, sub.WholeLog)
	_, _ = hash.Write(canonical)
	sub.Digest = hex.EncodeToString(hash.Sum(nil))
	return nil
}
