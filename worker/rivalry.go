package worker

import "time"

// The doorbell wakes every worker, and one gets the job. A worker that keeps coming too late is not needed, so it
// answers less often. The one that wins never holds back, and any other stops once it finds a job waiting.
const (
	// lateLimit is how often in a row a worker comes too late before it holds back.
	lateLimit = 3
	// holdBack is then the least time between its takes, and so the most that this can delay a job.
	holdBack = 25 * time.Millisecond
	// lateMemory is how long a take that came too late counts.
	lateMemory = 4 * holdBack
)

// rivalry knows how a runner's last takes fared against those of other workers.
type rivalry struct {
	late int
	last time.Time
}

func (r *rivalry) record(late bool, now time.Time) {
	if !late || now.Sub(r.last) > lateMemory {
		r.late = 0
	}
	if late {
		r.late, r.last = r.late+1, now
	}
}

// pause is how long the next take should wait.
func (r *rivalry) pause(now time.Time) time.Duration {
	if r.late < lateLimit {
		return 0
	}
	return max(0, holdBack-now.Sub(r.last))
}
