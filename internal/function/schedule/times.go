package schedule

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // the fleet's image has no zone files

	cron "github.com/netresearch/go-cron"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// searchYears is how far ahead a line's next time is looked for. The rarest date, a fifth Monday in February, can be 40 years off.
const searchYears = 50

// parser reads the dialect of Kubernetes and Fission, in which a day matches if its date or its weekday does, and also L, W and #.
var parser = cron.MustNewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor |
	cron.Extended | cron.DowOrDom | cron.LenientSteps | cron.DowStepToSaturday).WithMaxSearchYears(searchYears)

// Times is the times of a cron line in a zone. All are whole seconds.
type Times struct {
	// Either spec is set, or every and start.
	spec  *cron.SpecSchedule
	every time.Duration
	start time.Time
}

var zones sync.Map // name to *time.Location, as each load reads a file

// Zone returns the zone of an IANA name.
func Zone(name string) (*time.Location, error) {
	if zone, loaded := zones.Load(name); loaded {
		return zone.(*time.Location), nil
	}
	zone, err := time.LoadLocation(name)
	// A machine's own zone could differ from one scheduler to the next.
	if err != nil || name == "Local" || name == "localtime" {
		return nil, problem.Errorf(problem.InvalidArgument, "no time zone has that name").
			WithFix("write an IANA name such as Europe/Berlin, America/New_York or UTC")
	}
	zones.Store(name, zone)
	return zone, nil
}

// Parse reads a cron line. An interval counts from start.
func Parse(line string, zone *time.Location, start time.Time) (Times, error) {
	const fix = `write MINUTE HOUR DAY MONTH WEEKDAY as in "0 2 * * *", or one of @hourly, @daily, @weekly, @monthly, @yearly and "@every 90s"`
	fields := strings.Fields(line)
	line = strings.Join(fields, " ")
	switch {
	case strings.HasPrefix(line, "TZ=") || strings.HasPrefix(line, "CRON_TZ="):
		return Times{}, problem.Errorf(problem.InvalidArgument, "it names a time zone").WithFix("put that in timeZone")
	case len(fields) > 0 && fields[0] == "@every":
		every, err := time.ParseDuration(strings.Join(fields[1:], ""))
		if err != nil || every < time.Second || every%time.Second != 0 {
			return Times{}, problem.Errorf(problem.InvalidArgument, "its interval is not a whole number of seconds, from 1s up").
				WithFix("write it with the units s, m and h, as in @every 90s or @every 48h")
		}
		return Times{every: every, start: start.Truncate(time.Second)}, nil
	}
	parsed, err := parser.Parse(line)
	if err != nil {
		return Times{}, problem.Errorf(problem.InvalidArgument, "%v", err).WithFix(fix)
	}
	spec, isSpec := parsed.(*cron.SpecSchedule)
	if !isSpec {
		return Times{}, problem.Errorf(problem.InvalidArgument, "it gives no times").WithFix(fix)
	}
	if spec.Second == 0 || spec.Minute == 0 || spec.Hour == 0 { // the search would try every second of searchYears
		return Times{}, problem.Errorf(problem.InvalidArgument, "one of its fields is empty").WithFix(fix)
	}
	spec.Location = zone
	return Times{spec: spec}, checkSteps(fields)
}

var step = regexp.MustCompile(`/(\d+)`)

// checkSteps refuses a line such as "*/90 * * * *", which reads as every 90 minutes and fires every hour.
func checkSteps(fields []string) error {
	sizes := []int{60, 60, 24, 31, 12, 7}
	for i, size := range sizes[len(sizes)-len(fields):] {
		for _, match := range step.FindAllStringSubmatch(fields[i], -1) {
			if n, _ := strconv.Atoi(match[1]); n > size { // the parser has read the number
				return problem.Errorf(problem.InvalidArgument, "the step in %s is longer than its field, which starts anew after %d", fields[i], size).
					WithFix("write an interval, as in @every 90m")
			}
		}
	}
	return nil
}

// longestChange is more than any zone moves its clocks by.
const longestChange = 3 * time.Hour

// Next returns the first time after the given one, or zero if there is none.
//
// Where the clocks go forward, each time that they skip comes that much later. Where they go back, a line that names its
// hours fires only in the first pass, and one for every hour goes on as the hours pass. The library's Next gives only the
// first of the skipped times, and both passes.
func (t Times) Next(after time.Time) time.Time {
	if t.spec == nil {
		return t.start.Add((max(0, after.Sub(t.start))/t.every + 1) * t.every).UTC()
	}
	const allHours = 1<<24 - 1
	next := t.spec.Next(after)
	for !next.IsZero() && t.spec.Hour&allHours != allHours && t.isRepeat(next) {
		next = t.spec.Next(next)
	}
	if skipped, ok := t.nextSkipped(after); ok && skipped.Before(next) {
		next = skipped
	}
	return next.UTC()
}

func (t Times) offset(at time.Time) time.Duration {
	_, seconds := at.In(t.spec.Location).Zone()
	return time.Duration(seconds) * time.Second
}

// isRepeat reports whether the zone's clocks have shown the same once already.
func (t Times) isRepeat(at time.Time) bool {
	back := t.offset(at.Add(-longestChange)) - t.offset(at)
	return back > 0 && t.offset(at.Add(-back)) != t.offset(at)
}

// nextSkipped returns the next of the times that the clocks have just skipped. It reads the line by a clock that has not moved.
func (t Times) nextSkipped(after time.Time) (_ time.Time, ok bool) {
	before := t.offset(after.Add(-longestChange))
	gap := t.offset(after) - before
	if gap <= 0 {
		return time.Time{}, false
	}
	unmoved := *t.spec
	unmoved.Location = time.FixedZone("", int(before.Seconds()))
	next := unmoved.Next(after)
	return next, !next.IsZero() && next.Sub(after) < gap && t.offset(next.Add(-gap)) == before
}

// MaxCount bounds how many of the times of an outage are counted.
const MaxCount = 1000

// latest returns the last [MaxCount] times after from and up to to, in order. It looks back in growing spans, so a long outage
// takes no longer than a short one.
func (t Times) latest(from, to time.Time) (times []time.Time) {
	for span := time.Minute; ; span *= 2 {
		start := later(from, to.Add(-span))
		times = times[:0]
		for next := t.Next(start); !next.IsZero() && !next.After(to); next = t.Next(next) {
			times = append(times, next)
		}
		if start.Equal(from) || len(times) >= MaxCount {
			return times[max(0, len(times)-MaxCount):]
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
