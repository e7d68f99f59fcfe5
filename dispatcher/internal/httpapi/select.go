package httpapi

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

// This file has the routes that select jobs by a filter: the listing, and the bulk changes.

var (
	listParameters = []string{"function", "state", "reason", "key", "label", "since", "until", "pageSize", "pageToken"}
	bulkParameters = append(slices.Clip(listParameters), "all", "dryRun")
)

func (a API) list(w http.ResponseWriter, r *request) error {
	s, err := r.selection()
	if err != nil {
		return err
	}
	f := s.GetFilter()
	resp, err := a.Service.List(r.Context(), &fnfleetv1.ListRequest{
		Function: f.GetFunction(), State: f.GetState(), Reason: f.GetReason(), Key: f.GetKey(), Labels: f.GetLabels(),
		Since: f.GetSince(), Until: f.GetUntil(), PageSize: s.GetPageSize(), PageToken: s.GetPageToken(),
	})
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, view.Jobs{Jobs: view.All(resp.GetJobs(), view.JobOf), NextPageToken: resp.GetNextPageToken()})
	return nil
}

func (a API) bulkCancel(w http.ResponseWriter, r *request, s *fnfleetv1.Selection) error {
	resp, err := a.Service.BulkCancel(r.Context(), &fnfleetv1.BulkCancelRequest{Selection: s})
	return answer(w, view.BulkOf(s.GetDryRun()), resp.GetResult(), err)
}

func (a API) bulkDelete(w http.ResponseWriter, r *request, s *fnfleetv1.Selection) error {
	resp, err := a.Service.BulkDelete(r.Context(), &fnfleetv1.BulkDeleteRequest{Selection: s})
	return answer(w, view.BulkOf(s.GetDryRun()), resp.GetResult(), err)
}

func (a API) bulkRetry(w http.ResponseWriter, r *request, s *fnfleetv1.Selection) error {
	resp, err := a.Service.BulkRetry(r.Context(), &fnfleetv1.BulkRetryRequest{Selection: s})
	return answer(w, view.RetriesOf(s.GetDryRun()), resp.GetResult(), err)
}

// handlesBulk returns the route of a bulk change. It refuses whatever it would have to ignore, as that would widen the change.
func handlesBulk(handle func(http.ResponseWriter, *request, *fnfleetv1.Selection) error) route {
	return handles(func(w http.ResponseWriter, r *request) error {
		if n, _ := io.CopyN(io.Discard, r.Body, 1); n > 0 {
			return problem.Errorf(problem.InvalidArgument, "this route takes no body").
				WithFix("put its parameters in the query, as in %s?function=NAME", r.URL.Path)
		}
		for name := range r.query {
			if r.query.Get(name) == "" && name != "pageToken" {
				return problem.Errorf(problem.InvalidArgument, "parameter %q is empty", name).WithFix("give it a value, or leave it out")
			}
		}
		s, err := r.selection()
		if err != nil {
			return err
		}
		return handle(w, r, s)
	}, bulkParameters...)
}

func (r *request) selection() (*fnfleetv1.Selection, error) {
	now := time.Now()
	state, badState := view.ParseState(r.query.Get("state"))
	labels, badLabels := view.ParseLabels(r.query["label"])
	since, badSince := view.ParseBound("since", r.query.Get("since"), nil, now)
	until, badUntil := view.ParseBound("until", r.query.Get("until"), nil, now)
	all, badAll := r.boolean("all", false)
	dryRun, badDryRun := r.boolean("dryRun", false)
	size, badSize := strconv.ParseInt(cmp.Or(r.query.Get("pageSize"), "0"), 10, 32)
	if badSize != nil {
		badSize = problem.Errorf(problem.InvalidArgument, "pageSize is %q", r.query.Get("pageSize")).WithFix("write a whole number")
	}
	return &fnfleetv1.Selection{
		Filter: &fnfleetv1.JobFilter{
			Function: r.optional("function"), State: state, Reason: r.optional("reason"), Key: r.optional("key"),
			Labels: labels, Since: timestampOf(since), Until: timestampOf(until),
		},
		All: all, DryRun: dryRun, PageSize: int32(size), PageToken: r.query.Get("pageToken"),
	}, cmp.Or(badState, badLabels, badSince, badUntil, badAll, badDryRun, badSize)
}

// optional returns nil for a parameter that is absent.
func (r *request) optional(name string) *string {
	if !r.query.Has(name) {
		return nil
	}
	return new(r.query.Get(name))
}

func timestampOf(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t)
}
