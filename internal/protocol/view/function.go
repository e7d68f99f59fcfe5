package view

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Function is [fnfleetv1.Function].
type Function struct {
	Name         string   `json:"name"`
	Source       string   `json:"source"`
	Image        string   `json:"image,omitempty"`
	Pool         string   `json:"pool"`
	Queued       int64    `json:"queued"`
	Running      int64    `json:"running"`
	ReadyPods    int32    `json:"readyPods"`
	StartError   *Error   `json:"startError,omitempty"`
	Unresponsive *Error   `json:"unresponsive,omitempty"`
	Build        *Build   `json:"build,omitempty"`
	Release      *Release `json:"release,omitempty"`
	// Problem is [ProblemOf] the function.
	Problem           *Error          `json:"problem,omitempty"`
	Protocol          string          `json:"protocol,omitempty"`
	MaxPods           int32           `json:"maxPods"`
	Concurrency       int32           `json:"concurrency"`
	Pause             *Pause          `json:"pause,omitempty"`
	Backlog           int64           `json:"backlog"`
	Limited           int64           `json:"limited,omitempty"`
	BacklogAgeSeconds float64         `json:"backlogAgeSeconds,omitempty"`
	SupersededQueued  int64           `json:"supersededQueued,omitempty"`
	SupersededRunning int64           `json:"supersededRunning,omitempty"`
	Space             *Space          `json:"space,omitempty"`
	Manifest          json.RawMessage `json:"manifest,omitempty"`
	// Behind is [WhyBehind] the function. Only a listing has it.
	Behind string `json:"behind,omitempty"`
}

// Build is [fnfleetv1.Build].
type Build struct {
	Phase           string `json:"phase"`
	Error           *Error `json:"error,omitempty"`
	Commit          string `json:"commit,omitempty"`
	Job             string `json:"job,omitempty"`
	ServingCommit   string `json:"servingCommit,omitempty"`
	ServingArtifact string `json:"servingArtifact,omitempty"`
}

// BuildLog is a build, and the log of the last job that it had.
type BuildLog struct {
	*Build
	Log string `json:"log"`
}

// BuildOf converts a build, which may be nil.
func BuildOf(b *fnfleetv1.Build) *Build {
	if b == nil {
		return nil
	}
	return &Build{
		Phase: b.GetPhase().Word(), Error: errorOf(b.GetError()), Commit: b.GetCommit(), Job: b.GetJob(),
		ServingCommit: b.GetServingCommit(), ServingArtifact: b.GetServingArtifact(),
	}
}

// FunctionOf converts a function.
func FunctionOf(f *fnfleetv1.Function) Function {
	return Function{
		Name:              f.GetName(),
		Source:            f.GetSource(),
		Image:             f.GetImage(),
		Pool:              f.GetPool(),
		Queued:            f.GetQueued(),
		Running:           f.GetRunning(),
		ReadyPods:         f.GetReadyPods(),
		StartError:        errorOf(f.GetStartError()),
		Unresponsive:      errorOf(f.GetUnresponsive()),
		Build:             BuildOf(f.GetBuild()),
		Release:           ReleaseOf(f.GetRelease()),
		Problem:           errorOf(ProblemOf(f)),
		Protocol:          f.GetProtocol(),
		MaxPods:           f.GetMaxPods(),
		Concurrency:       f.GetConcurrency(),
		Pause:             pauseOf(f.GetPause()),
		Backlog:           f.GetBacklog(),
		Limited:           f.GetLimited(),
		BacklogAgeSeconds: f.GetBacklogAge().AsDuration().Seconds(),
		SupersededQueued:  f.GetSupersededQueued(),
		SupersededRunning: f.GetSupersededRunning(),
		Space:             spaceOf(f.GetSpace()),
		Manifest:          json.RawMessage(f.GetManifest()),
	}
}

// ProblemOf returns the most serious thing that keeps a function from running as it is defined, or nil.
func ProblemOf(f *fnfleetv1.Function) *fnfleetv1.Error {
	var stale *fnfleetv1.Error
	if cause := f.GetBuild().GetError(); cause != nil {
		stale = &fnfleetv1.Error{Reason: cause.GetReason(), Message: BuildProblem(f.GetBuild())}
		if f.GetBuild().GetServingArtifact() == "" {
			return stale
		}
	}
	if f.GetSpace().GetJobsWait() {
		return &fnfleetv1.Error{Reason: fnfleetv1.ReasonResultsFull, Message: SpaceWarning(f.GetSpace())}
	}
	return cmp.Or(f.GetStartError(), stale, f.GetUnresponsive())
}

// behindAfter is how long a function's oldest queued job must have waited for the function to count as behind.
const behindAfter = 3 * time.Second

// WhyBehind says why a function's jobs wait, given the number of workers. It is empty if the function is not behind, or if a pause or
// a problem explains the wait.
func WhyBehind(f *fnfleetv1.Function, workers int64) string {
	switch slots := int64(f.GetMaxPods()) * int64(f.GetConcurrency()); {
	case f.GetBacklogAge().AsDuration() < behindAfter, f.GetPause() != nil, ProblemOf(f) != nil:
		return ""
	case workers == 0:
		return "no worker runs"
	case f.GetReadyPods() < f.GetMaxPods():
		return fmt.Sprintf("it has %d of %d pods ready", f.GetReadyPods(), f.GetMaxPods())
	case 2*(f.GetRunning()+f.GetSupersededRunning()) < slots: // between two jobs a slot is free for a moment
		return "no worker takes its free slots; add workers"
	}
	return "all its slots are in use; raise pods.max or pods.concurrency"
}

// Listed is [FunctionOf] with Behind, for which it needs the number of workers.
func Listed(f *fnfleetv1.Function, workers int64) Function {
	listed := FunctionOf(f)
	listed.Behind = WhyBehind(f, workers)
	return listed
}

// BuildProblem explains a build that has an error.
func BuildProblem(build *fnfleetv1.Build) string {
	if build.GetServingArtifact() == "" {
		return build.GetError().GetMessage()
	}
	return build.GetError().GetMessage() + " (its last good revision still serves)"
}

// Functions is [fnfleetv1.ListFunctionsResponse].
type Functions struct {
	Functions      []Function `json:"functions"`
	Workers        int64      `json:"workers"`
	KeylessWorkers int64      `json:"keylessWorkers,omitempty"`
	RedisFaults    []string   `json:"redisFaults,omitempty"`
	RedisMayEvict  bool       `json:"redisMayEvict,omitempty"`
	AccessFaults   []string   `json:"accessFaults,omitempty"`
}

// FunctionsOf converts a listing.
func FunctionsOf(r *fnfleetv1.ListFunctionsResponse) Functions {
	listed := All(r.GetFunctions(), func(f *fnfleetv1.Function) Function { return Listed(f, r.GetWorkers()) })
	return Functions{
		Functions: listed, Workers: r.GetWorkers(), KeylessWorkers: r.GetKeylessWorkers(),
		RedisFaults: r.GetRedisFaults(), RedisMayEvict: r.GetRedisMayEvict(), AccessFaults: r.GetAccessFaults(),
	}
}

// Pause is [fnfleetv1.PauseInfo].
type Pause struct {
	Since time.Time `json:"since"`
	By    string    `json:"by,omitempty"`
}

func pauseOf(p *fnfleetv1.PauseInfo) *Pause {
	if p == nil {
		return nil
	}
	return &Pause{Since: timeOf(p.GetSince()), By: p.GetBy()}
}

// Paused is how a function stands after it was paused or resumed.
type Paused struct {
	Function string `json:"function"`
	Pause    *Pause `json:"pause,omitempty"`
}

// PausedOf converts the answer to a pause.
func PausedOf(r *fnfleetv1.PauseResponse) Paused {
	return Paused{Function: r.GetFunction(), Pause: pauseOf(r.GetPause())}
}

// ResumedOf converts the answer to a resume.
func ResumedOf(r *fnfleetv1.ResumeResponse) Paused { return Paused{Function: r.GetFunction()} }
