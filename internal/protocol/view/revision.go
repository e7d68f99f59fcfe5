package view

import (
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Release is [fnfleetv1.Release].
type Release struct {
	Revision   int32     `json:"revision"`
	State      string    `json:"state,omitempty"`
	Message    string    `json:"message,omitempty"`
	Canary     int32     `json:"canary,omitempty"`
	Percent    int32     `json:"percent,omitempty"`
	StepEndsAt time.Time `json:"stepEndsAt,omitzero"`
}

// ReleaseOf converts a release, which may be nil.
func ReleaseOf(r *fnfleetv1.Release) *Release {
	if r == nil {
		return nil
	}
	return &Release{
		Revision: r.GetRevision(), State: r.GetState(), Message: r.GetMessage(),
		Canary: r.GetCanary(), Percent: r.GetPercent(), StepEndsAt: timeOf(r.GetStepEndsAt()),
	}
}

// Revision is [fnfleetv1.Revision].
type Revision struct {
	Number             int32     `json:"number"`
	CreatedAt          time.Time `json:"createdAt"`
	By                 string    `json:"by"`
	Image              string    `json:"image,omitempty"`
	Commit             string    `json:"commit,omitempty"`
	Changes            []Change  `json:"changes"`
	Percent            int32     `json:"percent"`
	Calls              int64     `json:"calls"`
	Failures           int64     `json:"failures"`
	MeanLatencySeconds float64   `json:"meanLatencySeconds,omitempty"`
	Rejection          string    `json:"rejection,omitempty"`
}

// Change is [fnfleetv1.Change].
type Change struct {
	Field  string `json:"field"`
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// Revisions is [fnfleetv1.ListRevisionsResponse].
type Revisions struct {
	Revisions []Revision `json:"revisions"`
	Release   *Release   `json:"release,omitempty"`
}

// RevisionsOf converts a listing.
func RevisionsOf(r *fnfleetv1.ListRevisionsResponse) Revisions {
	return Revisions{Revisions: All(r.GetRevisions(), revisionOf), Release: ReleaseOf(r.GetRelease())}
}

func revisionOf(r *fnfleetv1.Revision) Revision {
	changes := All(r.GetChanges(), func(c *fnfleetv1.Change) Change {
		return Change{Field: c.GetField(), Before: c.GetBefore(), After: c.GetAfter()}
	})
	return Revision{
		Number: r.GetNumber(), CreatedAt: timeOf(r.GetCreatedAt()), By: r.GetBy(), Image: r.GetImage(), Commit: r.GetCommit(), Changes: changes,
		Percent: r.GetPercent(), Calls: r.GetCalls(), Failures: r.GetFailures(), MeanLatencySeconds: r.GetMeanLatency().AsDuration().Seconds(),
		Rejection: r.GetRejection(),
	}
}

// RolledBack is [fnfleetv1.RollbackResponse].
type RolledBack struct {
	Release *Release `json:"release"`
	Moved   int64    `json:"moved"`
	Left    int64    `json:"left,omitempty"`
}

// RolledBackOf converts the answer to a rollback.
func RolledBackOf(r *fnfleetv1.RollbackResponse) RolledBack {
	return RolledBack{Release: ReleaseOf(r.GetRelease()), Moved: r.GetMoved(), Left: r.GetLeft()}
}
