package store

import (
	"strconv"
	"strings"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Completion is the end of a job. Any role's script can bring one about, as a deadline or a failed start ends jobs
// too, and the process that ran the script is the one to hear of it. It does not if the reply is lost.
type Completion struct {
	JobID, Function string
	State           fnfleetv1.JobState
	Reason          string
	Cached          bool
	// Wait is from when the job was due to its last attempt, or to its end if that came first. It is negative
	// for a job that ended before it was due.
	Wait time.Duration
	// Run is the length of the last attempt, if Ran says that the job ended in one.
	Run time.Duration
	Ran bool
	// Trace is the submission's.
	Trace string
}

// reportEndings reads the lines that settle writes, in jobs.lua.
func (s *Store) reportEndings(answer any) {
	lines, _ := answer.([]any)
	for _, line := range lines {
		text, _ := line.(string)
		f := strings.SplitN(text, "\n", 9)
		micros := func(i int) time.Duration {
			n, _ := strconv.ParseInt(f[i], 10, 64) // the script wrote it
			return time.Duration(n) * time.Microsecond
		}
		e := Completion{JobID: f[0], Function: f[1], State: fnfleetv1.ParseJobState(f[2]), Reason: f[3], Cached: f[4] != "", Ran: f[6] != "", Trace: f[8]}
		if e.Wait = micros(7) - micros(5); e.Ran {
			e.Run = max(0, micros(7)-micros(6))
			e.Wait = max(0, e.Wait-e.Run)
		}
		s.cfg.OnCompletion(e)
	}
}
