package view

import (
	"fmt"

	"github.com/dustin/go-humanize"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

const deleteOrShorten = "delete jobs that have ended (fnfleet delete-job, or DELETE /v1/jobs/ID), shorten spec.keep or --result-ttl"

// FreeSpace is the fix for a function that is short of space.
const FreeSpace = deleteOrShorten + ", or raise --max-pool-bytes, which alone helps with the 1 KiB that each bound idempotency key holds"

// warnAtPercent is how much of its space a function must have taken for a warning. The alert FnfleetSpaceLow has the same figure.
const warnAtPercent = 80

// Space is [fnfleetv1.Space].
type Space struct {
	Bytes        int64 `json:"bytes"`
	MaxBytes     int64 `json:"maxBytes"`
	FailedBytes  int64 `json:"failedBytes"`
	FailedBudget int64 `json:"failedBudget"`
	JobsWait     bool  `json:"jobsWait,omitempty"`
	// Warning is [SpaceWarning].
	Warning string `json:"warning,omitempty"`
}

func spaceOf(s *fnfleetv1.Space) *Space {
	if s == nil {
		return nil
	}
	return &Space{
		Bytes: s.GetBytes(), MaxBytes: s.GetMaxBytes(), FailedBytes: s.GetFailedBytes(), FailedBudget: s.GetFailedBudget(),
		JobsWait: s.GetJobsWait(), Warning: SpaceWarning(s),
	}
}

// SpaceWarning says that a function's new jobs are, or will soon be, refused for want of space. It is empty while there is enough.
func SpaceWarning(s *fnfleetv1.Space) string {
	limit := humanize.IBytes(uint64(s.GetMaxBytes())) //nolint:gosec // it is not negative
	switch percent := 100 * s.GetBytes() / max(1, s.GetMaxBytes()); {
	case s.GetJobsWait() && s.GetBytes() <= s.GetMaxBytes():
		return "Redis has no room for its results, so its jobs wait; " + deleteOrShorten + ", or raise Redis's maxmemory"
	case s.GetJobsWait():
		return fmt.Sprintf("its results fill its %s, so its jobs wait and new ones are refused; %s", limit, FreeSpace)
	case percent >= warnAtPercent:
		return fmt.Sprintf("its inputs and results take %d%% of its %s, and new jobs are refused once they do not fit; %s", percent, limit, FreeSpace)
	}
	return ""
}
