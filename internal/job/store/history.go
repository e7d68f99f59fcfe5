package store

import (
	"encoding/json"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// earlier returns the attempts that ended and left the job waiting. A job runs whether or not they can be read.
func (r record) earlier() (attempts []record) {
	if r.has("earlier") {
		_ = json.Unmarshal([]byte(r["earlier"]), &attempts)
	}
	return attempts
}

// history lists a job's attempts. The last one is in the record's own fields.
func (r record) history(job *fnfleetv1.Job) (history []*fnfleetv1.Attempt) {
	noted, due := "", r.due()
	add := func(a record, cause *fnfleetv1.Error) {
		attempt := &fnfleetv1.Attempt{Pod: a["pod"], Worker: a["worker"], StartedAt: a.timestamp("started"), FinishedAt: a.timestamp("finished"), Error: cause}
		if a.int("podReady") > due {
			attempt.PodCreatedAt, attempt.PodReadyAt = a.timestamp("podCreated"), a.timestamp("podReady")
		}
		history, noted, due = append(history, attempt), a["started"], a.int("finished")
	}
	for _, a := range r.earlier() {
		add(a, a.cause())
	}
	if r["started"] != noted && job.GetState() != fnfleetv1.JobState_JOB_STATE_QUEUED {
		add(r, job.GetError())
	}
	return history
}

func (r record) due() int64 { return max(r.int("created"), r.int("notBefore")) }

// WaitTimes is what came before an attempt. Each is how long before, as a worker's clock need not agree with Redis's.
type WaitTimes struct {
	// Due is when the job was, or its previous attempt ended.
	Due time.Duration
	// PodCreated and PodReady bound the part of the pod's start that came after that. Both are 0 if none did.
	PodCreated, PodReady time.Duration
}

func (r record) prelude() WaitTimes {
	due := r.due()
	for _, a := range r.earlier() {
		due = max(due, a.int("finished"))
	}
	before := func(t int64) time.Duration { return time.Duration(max(0, r.int("started")-t)) * time.Microsecond }
	if r.int("podReady") <= due {
		return WaitTimes{Due: before(due)}
	}
	return WaitTimes{Due: before(due), PodCreated: before(max(due, r.int("podCreated"))), PodReady: before(r.int("podReady"))}
}
