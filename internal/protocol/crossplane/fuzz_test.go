package crossplane_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var request = testkit.Must(proto.Marshal(&fnpb.RunFunctionRequest{
	Meta: &fnpb.RequestMeta{Tag: "tag"}, RequiredResources: map[string]*fnpb.Resources{"a": {}, "b": {}}, Credentials: map[string]*fnpb.Credentials{"db": {}},
}))

// The canonical form keys the cache, so it must lose nothing.
func FuzzRequest(f *testing.F) {
	f.Add(request)
	f.Add(append([]byte("\x9a\x06\x05later"), request...))
	f.Add([]byte(`{"meta": {}}`))
	f.Fuzz(func(t *testing.T, wire []byte) {
		canonical, err := crossplane.Canonical(wire)
		if err != nil {
			return
		}
		testkit.Check(t, crossplane.CheckRequest(wire))
		var before, after fnpb.RunFunctionRequest
		testkit.Check(t, proto.Unmarshal(wire, &before))
		testkit.Check(t, proto.Unmarshal(canonical, &after))
		if !proto.Equal(&before, &after) || !bytes.Equal(testkit.Must(crossplane.Canonical(canonical)), canonical) {
			t.Fatalf("%v became %v", &before, &after)
		}
		if sent := testkit.Must(proto.Marshal(crossplane.Raw(wire))); !bytes.Equal(sent, wire) {
			t.Fatalf("it is sent as %q", sent)
		}
	})
}

func FuzzSummarize(f *testing.F) {
	f.Add(request, testkit.Must(proto.Marshal(&fnpb.ResponseSummary{
		Meta: &fnpb.ResponseMeta{Ttl: durationpb.New(time.Minute)}, Results: []*fnpb.Result{{Severity: fnpb.Severity_SEVERITY_FATAL, Message: "no"}, {}},
		Requirements: &fnpb.Requirements{Resources: map[string]*fnpb.Selector{"a": {}}},
	})))
	f.Fuzz(func(t *testing.T, request, response []byte) {
		s, err := crossplane.Summarize(request, response)
		if err != nil {
			return
		}
		if s.TTL < 0 || s.Fatal != slices.ContainsFunc(s.Results, func(r krm.Result) bool { return r.Severity == krm.SeverityError }) {
			t.Fatalf("got %+v", s)
		}
		if bare := testkit.Must(crossplane.Summarize(nil, response)); bare.TTL > s.TTL {
			t.Fatalf("it lasts for %s, and for %s with nothing that it requires", s.TTL, bare.TTL)
		}
	})
}

func TestALongResponseIsSummarizedInPart(t *testing.T) {
	t.Parallel()
	response := &fnpb.RunFunctionResponse{
		Meta:         &fnpb.ResponseMeta{Ttl: durationpb.New(time.Minute)},
		Results:      append(slices.Repeat([]*fnpb.Result{{Message: "fine"}}, 1000), &fnpb.Result{Severity: fnpb.Severity_SEVERITY_FATAL, Message: "no"}),
		Requirements: &fnpb.Requirements{Resources: map[string]*fnpb.Selector{"a": {}}},
	}
	s := testkit.Must(crossplane.Summarize(crossplane.Abridge(request), testkit.Must(proto.Marshal(response))))
	if !s.Fatal || len(s.Results) != krm.MaxResults+1 || s.Results[0].Message != "no" || s.TTL != time.Minute {
		t.Errorf("got %d results, the first %v, for %s", len(s.Results), s.Results[0], s.TTL)
	}
	response.Requirements.Resources["a"].Kind = string(bytes.Repeat([]byte("k"), 1<<20))
	if s := testkit.Must(crossplane.Summarize(request, testkit.Must(proto.Marshal(response)))); s.TTL != 0 {
		t.Errorf("a response whose requirements were not read lasts for %s", s.TTL)
	}
}
