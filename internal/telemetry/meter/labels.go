package meter

import (
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

const (
	// MaxLabels bounds the values that the label "function" has in one process, beside Other.
	MaxLabels = 500
	// Other stands for every further function. None can have this name.
	Other = "(other)"
	// labelLife is how long a value keeps its series unused, if another function needs its place.
	labelLife = time.Hour
)

// series is a metric with the label "function".
type series interface{ DeletePartialMatch(prometheus.Labels) int }

// Labels bounds the label "function", whose values callers choose.
type Labels struct {
	mu     sync.Mutex
	used   map[string]time.Time
	swept  time.Time
	series []series
}

// Bound names the metrics whose series go when their value does.
func (l *Labels) Bound(metrics ...series) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.series = append(l.series, metrics...)
}

// Of returns the value for a function. All tags and digests of an image share one.
func (l *Labels) Of(function string) string {
	function, _, _ = strings.Cut(function, "@")
	if i := strings.LastIndexAny(function, ":/"); i >= 0 && function[i] == ':' {
		function = function[:i]
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if _, known := l.used[function]; !known && !l.makeRoom(now) {
		return Other
	}
	l.used[function] = now
	return function
}

func (l *Labels) makeRoom(now time.Time) bool {
	if l.used == nil {
		l.used = map[string]time.Time{}
	}
	if len(l.used) == MaxLabels && now.Sub(l.swept) > time.Minute {
		l.swept = now
		for value, used := range l.used {
			if now.Sub(used) > labelLife {
				delete(l.used, value)
				for _, metric := range l.series {
					metric.DeletePartialMatch(prometheus.Labels{"function": value})
				}
			}
		}
	}
	return len(l.used) < MaxLabels
}
