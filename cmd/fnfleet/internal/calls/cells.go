package calls

import (
	"time"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/types/known/timestamppb"
	"k8s.io/apimachinery/pkg/util/duration"
)

// none fills a cell that has nothing to show.
const none = "-"

func age(t *timestamppb.Timestamp) drifting {
	if t == nil {
		return none
	}
	return drifting(duration.HumanDuration(max(0, time.Since(t.AsTime()))))
}

// brief keeps three digits or so of a duration.
func brief(d time.Duration) string {
	unit := time.Microsecond
	for d >= 1000*unit && unit < time.Second {
		unit *= 10
	}
	return d.Round(unit).String()
}

// between is the time from one instant to another. With no end, it is to now.
func between(from, to *timestamppb.Timestamp) string {
	if to == nil {
		to = timestamppb.Now()
	}
	return brief(max(0, to.AsTime().Sub(from.AsTime())))
}

func counted(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(int64(n)) + " " + many
}
