package httpapi

import (
	"cmp"
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/view"
)

func (a api) list(w http.ResponseWriter, r *request) error {
	req, err := r.listRequest()
	if err != nil {
		return err
	}
	resp, err := a.service.List(r.Context(), req)
	if err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, view.Jobs{Jobs: view.All(resp.GetJobs(), view.JobOf), NextPageToken: resp.GetNextPageToken()})
	return nil
}

func (r *request) listRequest() (*fnfleetv1.ListRequest, error) {
	state, err := view.ParseState(r.query.Get("state"))
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	size, err := strconv.ParseInt(cmp.Or(r.query.Get("pageSize"), "0"), 10, 32)
	if err != nil {
		return nil, status.Errorf(codes.InvalidArgument, "pageSize is %q; write a whole number", r.query.Get("pageSize"))
	}
	return &fnfleetv1.ListRequest{
		Function: r.query.Get("function"), State: state, Reason: r.query.Get("reason"), PageSize: int32(size), PageToken: r.query.Get("pageToken"),
	}, nil
}
