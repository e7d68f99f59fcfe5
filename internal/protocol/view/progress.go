package view

import (
	"strconv"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
)

// Progress is [fnfleetv1.Progress].
type Progress struct {
	Done    float64 `json:"done"`
	Total   float64 `json:"total,omitempty"`
	Message string  `json:"message,omitempty"`
}

// ProgressOf converts a job's progress, which may be nil.
func ProgressOf(p *fnfleetv1.Progress) *Progress {
	if p == nil {
		return nil
	}
	return &Progress{Done: p.GetDone(), Total: p.GetTotal(), Message: p.GetMessage()}
}

// String returns such as "40/100 resizing", and "" for nil.
func (p *Progress) String() string {
	if p == nil {
		return ""
	}
	count := strconv.FormatFloat(p.Done, 'g', 12, 64)
	if p.Total > 0 {
		count += "/" + strconv.FormatFloat(p.Total, 'g', 12, 64)
	}
	return strings.TrimSpace(count + " " + p.Message)
}
