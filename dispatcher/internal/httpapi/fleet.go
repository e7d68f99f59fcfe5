package httpapi

import (
	"net/http"
	"strconv"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func (a API) functions(w http.ResponseWriter, r *request) error {
	manifests, err := r.boolean("manifests", true)
	if err != nil {
		return err
	}
	req := &fnfleetv1.ListFunctionsRequest{Function: r.query.Get("function"), OmitManifests: !manifests}
	resp, err := a.Service.ListFunctions(r.Context(), req)
	return answer(w, view.FunctionsOf, resp, err)
}

func (a API) pause(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.Pause(r.Context(), &fnfleetv1.PauseRequest{Function: r.query.Get("function")})
	return answer(w, view.PausedOf, resp, err)
}

func (a API) resume(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.Resume(r.Context(), &fnfleetv1.ResumeRequest{Function: r.query.Get("function")})
	return answer(w, view.ResumedOf, resp, err)
}

func (a API) revisions(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.ListRevisions(r.Context(), &fnfleetv1.ListRevisionsRequest{Function: r.query.Get("function")})
	return answer(w, view.RevisionsOf, resp, err)
}

func (a API) rollback(w http.ResponseWriter, r *request) (err error) {
	var number int64
	if text := r.query.Get("revision"); r.query.Has("revision") {
		if number, err = strconv.ParseInt(text, 10, 32); err != nil || number < 1 {
			return problem.Errorf(problem.InvalidArgument, "revision is %q", text).WithFix("write one of the numbers in /v1/revisions")
		}
	}
	resp, err := a.Service.Rollback(r.Context(), &fnfleetv1.RollbackRequest{Function: r.query.Get("function"), Revision: int32(number)})
	return answer(w, view.RolledBackOf, resp, err)
}

func (a API) promote(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.Promote(r.Context(), &fnfleetv1.PromoteRequest{Function: r.query.Get("function")})
	return answer(w, view.ReleaseOf, resp.GetRelease(), err)
}

func (a API) stats(w http.ResponseWriter, r *request) error {
	steps, err := r.duration("steps")
	if err != nil {
		return err
	}
	resp, err := a.Service.GetStats(r.Context(), &fnfleetv1.GetStatsRequest{Function: r.query.Get("function"), Steps: steps})
	return answer(w, view.StatsOf, resp, err)
}

func (a API) pods(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.ListPods(r.Context(), &fnfleetv1.ListPodsRequest{Function: r.query.Get("function")})
	return answer(w, view.PodsOf, resp, err)
}

func (a API) members(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.ListMembers(r.Context(), &fnfleetv1.ListMembersRequest{})
	return answer(w, view.MembersOf, resp, err)
}

func (a API) server(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.GetServer(r.Context(), &fnfleetv1.GetServerRequest{})
	return answer(w, view.ServerOf, resp, err)
}

func (a API) callbackSecret(w http.ResponseWriter, r *request) error {
	schedules, err := r.boolean("schedules", false)
	if err != nil {
		return err
	}
	resp, err := a.Service.GetCallbackSecret(r.Context(), &fnfleetv1.GetCallbackSecretRequest{Schedules: schedules})
	w.Header().Set("Cache-Control", "no-store")
	return answer(w, view.CallbackSecretOf, resp, err)
}
