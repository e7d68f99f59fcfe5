package schedule

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func at(text string) time.Time { return testkit.Must(time.Parse(time.RFC3339Nano, text)).UTC() }

func timesOf(line, zone string, start time.Time) Times {
	return testkit.Must(Parse(line, testkit.Must(Zone(zone)), start))
}

func TestNext(t *testing.T) {
	const berlin, spring, autumn = "Europe/Berlin", "2027-03-28T00:45:00+01:00", "2027-10-31T01:45:00+02:00"
	for name, tc := range map[string]struct{ line, zone, after, want string }{
		"a zone":                 {"0 2 * * *", berlin, "2027-01-01T00:00:00Z", "01-01 02:00:00+01, 01-02 02:00:00+01"},
		"seconds":                {"*/20 0 0 * * *", "UTC", "2027-01-01T00:00:00.5Z", "01-01 00:00:20+00, 01-01 00:00:40+00, 01-02 00:00:00+00"},
		"spaces as typed":        {" 0\t2  * * *\n", "UTC", "2027-01-01T00:00:00Z", "01-01 02:00:00+00"},
		"a word":                 {"@monthly", berlin, "2027-01-01T00:00:00Z", "02-01 00:00:00+01"},
		"a date or a weekday":    {"0 0 13 * fri", "UTC", "2027-01-02T00:00:00Z", "01-08 00:00:00+00, 01-13 00:00:00+00"},
		"Sunday as 7":            {"0 0 * * 7", "UTC", "2027-01-01T00:00:00Z", "01-03 00:00:00+00"},
		"a month's last day":     {"0 0 L * *", "UTC", "2027-02-01T00:00:00Z", "02-28 00:00:00+00, 03-31 00:00:00+00"},
		"a step of a full field": {"0 */24 * * *", "UTC", "2027-01-01T00:00:00Z", "01-02 00:00:00+00"},
		"a leap day in 8 years":  {"0 0 29 2 *", berlin, "2096-03-01T00:00:00Z", "02-29 00:00:00+01"},
		"a leap year's last day": {"0 2 * * *", berlin, "2040-12-31T12:00:00Z", "01-01 02:00:00+01"},
		"an interval":            {"@every 90s", "UTC", "2027-01-01T00:00:10.7Z", "01-01 00:01:40+00, 01-01 00:03:10+00"},

		"a skipped time":              {"30 2 * * *", berlin, spring, "03-28 03:30:00+02, 03-29 02:30:00+02"},
		"several skipped times":       {"0,20,40 2 * * *", berlin, spring, "03-28 03:00:00+02, 03-28 03:20:00+02, 03-28 03:40:00+02, 03-29 02:00:00+02"},
		"a skipped time meets one":    {"30 2,3 * * *", berlin, spring, "03-28 03:30:00+02, 03-29 02:30:00+02"},
		"every hour, forward":         {"30 * * * *", berlin, spring, "03-28 01:30:00+01, 03-28 03:30:00+02, 03-28 04:30:00+02"},
		"a skipped midnight":          {"@daily", "America/Santiago", "2027-09-04T12:00:00Z", "09-05 01:00:00-03, 09-06 00:00:00-03"},
		"a repeated time":             {"0,30 2 * * *", berlin, autumn, "10-31 02:00:00+02, 10-31 02:30:00+02, 11-01 02:00:00+01"},
		"from within the second pass": {"30 2 * * *", berlin, "2027-10-31T02:10:00+01:00", "11-01 02:30:00+01"},
		"every hour, back":            {"30 * * * *", berlin, autumn, "10-31 02:30:00+02, 10-31 02:30:00+01, 10-31 03:30:00+01"},
		"an interval, back":           {"@every 1h", berlin, autumn, "10-31 02:45:00+02, 10-31 02:45:00+01"},
	} {
		next, zone := at(tc.after), testkit.Must(Zone(tc.zone))
		times := timesOf(tc.line, tc.zone, next)
		var got []string
		for range strings.SplitSeq(tc.want, ", ") {
			next = times.Next(next)
			got = append(got, next.In(zone).Format("01-02 15:04:05-07"))
		}
		if strings.Join(got, ", ") != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

// These zones change at midnight, by half an hour, by two hours, and four times a year.
func TestADailyLineFiresOnceADayInEveryZone(t *testing.T) {
	for _, zone := range []string{"Europe/Berlin", "America/New_York", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll", "Africa/Casablanca", "Pacific/Chatham"} {
		for _, line := range []string{"0 0 * * *", "30 0 * * *", "45 1 * * *", "0 2 * * *", "15 2 * * *", "0 3 * * *"} {
			in := testkit.Must(Zone(zone))
			times, day := timesOf(line, zone, time.Time{}), time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
			for next := time.Date(2026, 12, 31, 12, 0, 0, 0, in); day.Year() < 2029; day = day.AddDate(0, 0, 1) {
				if next = times.Next(next); next.In(in).Format(time.DateOnly) != day.Format(time.DateOnly) {
					t.Fatalf("%q in %s: the run of %s is at %s", line, zone, day.Format(time.DateOnly), next.In(in))
				}
			}
		}
	}
}

func TestLatestIsBounded(t *testing.T) {
	from, to := at("2017-01-01T00:00:00Z"), at("2027-01-01T00:00:00.5Z")
	got := timesOf("* * * * * *", "Europe/Berlin", from).latest(from, to)
	if len(got) != MaxCount || !got[len(got)-1].Equal(to.Truncate(time.Second)) || !slices.IsSortedFunc(got, time.Time.Compare) {
		t.Errorf("got %d times up to %s", len(got), got[len(got)-1])
	}
	if got := timesOf("@yearly", "UTC", from).latest(from, to); len(got) != 10 {
		t.Errorf("ten years have the times %v", got)
	}
}

func FuzzParse(f *testing.F) {
	for _, line := range []string{"0 2 * * *", "@every 1s", ", * * * * *", "0 0 , * *", "0 0 30 2 *", "*/90 * * * *", "@daily x", "@manual", "0 0 LW * mon#5", ""} {
		f.Add(line)
	}
	now, zone := at("2027-03-28T00:59:59.5Z"), testkit.Must(Zone("Europe/Berlin"))
	f.Fuzz(func(t *testing.T, line string) {
		if times, err := Parse(line, zone, now); err == nil {
			if next := times.Next(now); !next.IsZero() && (!next.After(now) || next.Nanosecond() != 0) {
				t.Errorf("the next time of %q is %s", line, next)
			}
		}
	})
}
