package httpapi

import (
	"net/http"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
)

func (a API) schedules(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.ListSchedules(r.Context(), &fnfleetv1.ListSchedulesRequest{Function: r.query.Get("function"), PageToken: r.query.Get("pageToken")})
	return answer(w, view.SchedulesOf, resp, err)
}

func (a API) fire(w http.ResponseWriter, r *request) error {
	resp, err := a.Service.FireSchedule(r.Context(), &fnfleetv1.FireScheduleRequest{Function: r.query.Get("function"), Schedule: r.query.Get("schedule")})
	return answer(w, view.ScheduleRunOf, resp.GetRun(), err)
}
