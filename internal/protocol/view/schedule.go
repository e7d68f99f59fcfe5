package view

import (
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Schedules is a page of schedules.
type Schedules struct {
	Schedules     []Schedule `json:"schedules"`
	NextPageToken string     `json:"nextPageToken,omitempty"`
}

// SchedulesOf converts a listing.
func SchedulesOf(r *fnfleetv1.ListSchedulesResponse) Schedules {
	return Schedules{Schedules: All(r.GetSchedules(), ScheduleOf), NextPageToken: r.GetNextPageToken()}
}

// Schedule is [fnfleetv1.Schedule].
type Schedule struct {
	Function     string        `json:"function"`
	Name         string        `json:"name"`
	Cron         string        `json:"cron"`
	TimeZone     string        `json:"timeZone"`
	Overlap      string        `json:"overlap"`
	CatchUp      string        `json:"catchUp"`
	Next         []time.Time   `json:"next"`
	Runs         []ScheduleRun `json:"runs"`
	OverdueSince time.Time     `json:"overdueSince,omitzero"`
}

// ScheduleOf converts a schedule.
func ScheduleOf(s *fnfleetv1.Schedule) Schedule {
	return Schedule{
		Function: s.GetFunction(), Name: s.GetName(), Cron: s.GetCron(), TimeZone: s.GetTimeZone(), Overlap: s.GetOverlap(), CatchUp: s.GetCatchUp(),
		Next: All(s.GetNext(), timeOf), Runs: All(s.GetRuns(), ScheduleRunOf), OverdueSince: timeOf(s.GetOverdueSince()),
	}
}

// ScheduleRun is [fnfleetv1.ScheduleRun].
type ScheduleRun struct {
	Time      time.Time `json:"time"`
	State     string    `json:"state"`
	Job       string    `json:"job,omitempty"`
	Error     *Error    `json:"error,omitempty"`
	Manual    bool      `json:"manual,omitempty"`
	Count     int64     `json:"count"`
	FirstTime time.Time `json:"firstTime,omitzero"`
}

// ScheduleRunOf converts a run.
func ScheduleRunOf(r *fnfleetv1.ScheduleRun) ScheduleRun {
	return ScheduleRun{
		Time: timeOf(r.GetTime()), State: r.GetState(), Job: r.GetJob(), Error: errorOf(r.GetError()), Manual: r.GetManual(),
		Count: r.GetCount(), FirstTime: timeOf(r.GetFirstTime()),
	}
}
