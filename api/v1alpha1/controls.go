package v1alpha1

import (
	"cmp"
	"regexp"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Retry says how a job runs again after its function has failed or timed out. The function can steer that: exit code 65, or
// a 4xx status other than 408 and 429, is final. Exit code 75, or 429 or 503 with Retry-After, means "not now", and spends no retry.
//
// +kubebuilder:validation:XValidation:rule="!has(self.backoff) || !has(self.maxBackoff) || duration(self.backoff) <= duration(self.maxBackoff)",message="backoff must not be over maxBackoff"
type Retry struct {
	// Max is how many times a job runs again. It defaults to 5. With 0, only "not now" has it run again.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	Max *int32 `json:"max,omitempty"`
	// Backoff is the pause before the first retry, and doubles with each. It defaults to 1s. Each pause varies by up to a quarter.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1ms') && duration(self) <= duration('720h')",message="write a duration with its unit, such as 5s, from 1ms to 720h"
	Backoff *metav1.Duration `json:"backoff,omitempty"`
	// MaxBackoff is the longest pause, unless the function asks for a longer one. It defaults to 10m, or to backoff if that is more.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9.]+(ms|s|m|h))+$') && duration(self) >= duration('1ms') && duration(self) <= duration('720h')",message="write a duration with its unit, such as 10m, from 1ms to 720h"
	MaxBackoff *metav1.Duration `json:"maxBackoff,omitempty"`
}

// PerKey limits the jobs of each key. Jobs with no key have their caller's name for one.
type PerKey struct {
	// Concurrency bounds a key's running jobs. 0, the default, does not.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	Concurrency int32 `json:"concurrency,omitempty"`
	// Rate bounds how often a key's jobs start, as in 30/m.
	Rate Rate `json:"rate,omitempty"`
	// MaxQueued bounds a key's waiting jobs, delayed ones included. Further ones are refused. 0, the default, refuses none.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=999999999
	MaxQueued int32 `json:"maxQueued,omitempty"`
}

// Rate is a number of starts in a time: 10/s, 30/m, 100/15m, 500/h or 1000/d.
//
// +kubebuilder:validation:MaxLength=32
// +kubebuilder:validation:XValidation:rule="self.matches('^[1-9][0-9]{0,8} ?/ ?([1-9][0-9]{0,4})?[smhd]$')",message="write a whole number of starts for each s, m, h or d, such as 10/s, 30/m or 100/15m"
type Rate string

// MinInterval is that of the highest rate.
const MinInterval = 100 * time.Microsecond

var (
	ratePattern = regexp.MustCompile(`^([1-9][0-9]{0,8}) ?/ ?([1-9][0-9]{0,4})?([smhd])$`)
	rateUnits   = map[string]time.Duration{"s": time.Second, "m": time.Minute, "h": time.Hour, "d": 24 * time.Hour}
)

// Interval returns the time between two starts, or 0 if the rate is empty or malformed.
func (r Rate) Interval() time.Duration {
	if r == "" {
		return 0
	}
	parts := ratePattern.FindStringSubmatch(string(r))
	if parts == nil {
		return 0
	}
	starts, _ := strconv.Atoi(parts[1]) // the pattern admits only numbers that fit
	units, _ := strconv.Atoi(cmp.Or(parts[2], "1"))
	return time.Duration(units) * rateUnits[parts[3]] / time.Duration(starts)
}
