package view

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// This file reads the text of parameters and flags. The Jobs service checks the values.

// ParseState reads a filter by state. The empty one selects all.
func ParseState(word string) (fnfleetv1.JobState, error) {
	state := fnfleetv1.ParseJobState(word)
	if word != "" && state == fnfleetv1.JobState_JOB_STATE_UNSPECIFIED {
		return state, problem.Errorf(problem.InvalidArgument, "unknown state %q", word).
			WithFix("use queued, running, succeeded, failed or cancelled")
	}
	return state, nil
}

// ParsePriority reads a priority in any case. The empty one leaves the default.
func ParsePriority(word string) (fnfleetv1.Priority, error) {
	priority := fnfleetv1.ParsePriority(strings.TrimSpace(word))
	if word != "" && priority == fnfleetv1.Priority_PRIORITY_UNSPECIFIED {
		return priority, problem.Errorf(problem.InvalidArgument, "unknown priority %.80q", word).WithFix("use high, normal or low")
	}
	return priority, nil
}

// nextLabel matches a comma between two labels, as kubectl's users type it, and as a proxy joins two headers. Any other is part of a value.
var nextLabel = regexp.MustCompile(`, *([\w./-]+)=`)

// ParseLabels reads labels that are each written NAME=VALUE, one or several to a text.
func ParseLabels(pairs []string) (map[string]string, error) {
	if len(pairs) == 0 {
		return nil, nil
	}
	labels := map[string]string{}
	var split []string
	for _, text := range pairs {
		for next := nextLabel.FindStringSubmatchIndex(text); next != nil; next = nextLabel.FindStringSubmatchIndex(text) {
			split, text = append(split, text[:next[0]]), text[next[2]:]
		}
		split = append(split, text)
	}
	for _, pair := range split {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, problem.Errorf(problem.InvalidArgument, "the label %.80q is not NAME=VALUE", pair).WithFix("write one such as region=eu")
		}
		if first, twice := labels[name]; twice && first != value {
			return nil, problem.Errorf(problem.InvalidArgument, "the label %.80q has two values", name).WithFix("give it one")
		}
		labels[name] = value
	}
	return labels, nil
}

// timeText matches a date, and then perhaps a time of day and a zone. A space may stand for the T, as people type it, and
// for the zone's '+', which a query string turns into one.
var timeText = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[T ](\d?\d:\d\d)(:\d\d(?:[.,]\d+)?)?(?: ?(Z)| ?([-+ ])(\d\d):?(\d\d))?)?$`)

// ParseTime reads an RFC 3339 time, which name is for. One with no zone is in local, or is refused if that is nil.
// The empty text gives the zero time.
func ParseTime(name, text string, local *time.Location) (time.Time, error) {
	return parseTime(name, text, local, "write a time such as "+exampleTime())
}

// exampleTime is near enough that a job may be held back until then.
func exampleTime() string {
	return time.Now().UTC().Add(24 * time.Hour).Truncate(time.Hour).Format(time.RFC3339)
}

func parseTime(name, text string, local *time.Location, fix string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	malformed := problem.Errorf(problem.InvalidArgument, "%s is %.80q", name, text).WithFix("%s", fix)
	m := timeText.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if m == nil {
		return time.Time{}, malformed
	}
	clock, zone := m[2]+m[3], m[4]
	if len(m[2]) == len("9:00") {
		clock = "0" + clock
	}
	clock += "00:00:00"[min(len(clock), len("00:00:00")):]
	if m[5] != "" {
		zone = strings.Replace(m[5], " ", "+", 1) + m[6] + ":" + m[7]
	}
	t, err := time.Parse(time.RFC3339, m[1]+"T"+clock+zone)
	switch {
	case zone == "" && local == nil:
		return time.Time{}, problem.Errorf(problem.InvalidArgument, "%s is %.80q, which has no time zone", name, text).
			WithFix("write a time such as %s, or with an offset such as +02:00 in place of the Z", exampleTime())
	case zone == "":
		t, err = time.ParseInLocation(time.DateTime, m[1]+" "+clock, local)
	}
	// The zero time, which a program prints for one that it has not set, would count as no bound at all.
	if err != nil || t.Unix() < 0 {
		return time.Time{}, malformed
	}
	return t, nil
}

// agoText splits a duration into its days, which [time.ParseDuration] lacks, and the rest.
var agoText = regexp.MustCompile(`^(?:(\d{1,4})d)?(\d.*)?$`)

// ParseBound is [ParseTime] for since and until, which may also be a duration before now, such as 2h or 7d.
func ParseBound(name, text string, local *time.Location, now time.Time) (time.Time, error) {
	if m := agoText.FindStringSubmatch(strings.TrimSpace(text)); m != nil {
		days, _ := strconv.Atoi(m[1]) // none is 0
		rest, err := time.ParseDuration("0s" + m[2])
		if ago := time.Duration(days)*24*time.Hour + rest; err == nil && ago > 0 {
			return now.Add(-ago), nil
		}
	}
	return parseTime(name, text, local, "write how long ago, such as 30m, 2h or 7d, or a time such as 2030-01-02T15:04:05Z")
}
