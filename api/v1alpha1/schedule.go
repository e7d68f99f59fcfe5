package v1alpha1

import "cmp"

// Schedule submits a job of its function at the times of a cron line.
type Schedule struct {
	// Name tells the function's schedules apart.
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name"`
	// Cron is five fields as in "0 2 * * *", or six with the seconds first; a word such as @daily; or an interval as in "@every 90s".
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=512
	Cron string `json:"cron"`
	// TimeZone is the IANA name of the zone whose clocks cron reads, such as Europe/Berlin. It defaults to UTC.
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
	// Input is each job's input, of up to 64 KiB. $(SCHEDULED_FOR) in it stands for the time that the job is for.
	// +kubebuilder:validation:MaxLength=65536
	Input string `json:"input,omitempty"`
	// HTTP is the rest of the request to a function with the protocol http. Without it, the input is posted to "/".
	HTTP *ScheduleRequest `json:"http,omitempty"`
	// Overlap says what becomes of a time that comes while the last job has not ended: skip, the default, drops it; queue runs
	// it afterwards; and replace cancels that job.
	Overlap Overlap `json:"overlap,omitempty"`
	// CatchUp says which of the times that passed in an outage still run: latest, the default; all, up to 100; or none.
	CatchUp CatchUp `json:"catchUp,omitempty"`
	// Priority is each job's: high, normal or low. It defaults to normal.
	// +kubebuilder:validation:Enum=high;normal;low
	Priority string `json:"priority,omitempty"`
	// Key is each job's, for fairness and for the limits of perKey.
	// +kubebuilder:validation:MaxLength=200
	Key string `json:"key,omitempty"`
	// Labels holds names and values to find each job by.
	// +kubebuilder:validation:MaxProperties=16
	Labels map[string]string `json:"labels,omitempty"`
	// Callback is a URL that gets a signed POST when each job ends. The dispatchers' --allow-callback must admit it.
	// +kubebuilder:validation:MaxLength=2048
	Callback string `json:"callback,omitempty"`
}

// ScheduleRequest is an HTTP request less its body.
type ScheduleRequest struct {
	// Method is the request's, and defaults to POST.
	Method string `json:"method,omitempty"`
	// Path is the request's, with any query. It defaults to "/".
	Path string `json:"path,omitempty"`
	// Headers holds a value for each name.
	Headers map[string]string `json:"headers,omitempty"`
}

// Overlap says what becomes of a time that comes while its schedule's last job has not ended.
//
// +kubebuilder:validation:Enum=skip;queue;replace
type Overlap string

// The values of [Overlap].
const (
	OverlapSkip    Overlap = "skip"
	OverlapQueue   Overlap = "queue"
	OverlapReplace Overlap = "replace"
)

// CatchUp says which of the times that passed in an outage still run.
//
// +kubebuilder:validation:Enum=latest;all;none
type CatchUp string

// The values of [CatchUp].
const (
	CatchUpLatest CatchUp = "latest"
	CatchUpAll    CatchUp = "all"
	CatchUpNone   CatchUp = "none"
)

// ScheduleNamed returns one of the function's schedules, or nil.
func (s *FunctionSpec) ScheduleNamed(name string) *Schedule {
	for i := range s.Schedules {
		if s.Schedules[i].Name == name {
			return &s.Schedules[i]
		}
	}
	return nil
}

func (s *FunctionSpec) defaultSchedules() {
	for i := range s.Schedules {
		each := &s.Schedules[i]
		each.TimeZone, each.Overlap, each.CatchUp = cmp.Or(each.TimeZone, "UTC"), cmp.Or(each.Overlap, OverlapSkip), cmp.Or(each.CatchUp, CatchUpLatest)
	}
}
