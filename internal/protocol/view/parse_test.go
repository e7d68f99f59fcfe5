package view

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

func TestTimesAsPeopleTypeThem(t *testing.T) {
	now, local := time.Date(2030, 1, 10, 12, 0, 0, 0, time.UTC), time.FixedZone("", 3600)
	for text, want := range map[string]string{
		"2030-01-02T15:04:05Z":        "2030-01-02T15:04:05Z",
		"2030-01-02t15:04:05.5z":      "2030-01-02T15:04:05.5Z",
		"2030-01-02T15:04:05+02:00":   "2030-01-02T13:04:05Z",
		"2030-01-02T15:04:05 02:00":   "2030-01-02T13:04:05Z",
		"2030-01-02 15:04:05 -0230":   "2030-01-02T17:34:05Z",
		"2030-01-02 9:04":             "2030-01-02T08:04:00Z",
		"2030-01-02 15:04":            "2030-01-02T14:04:00Z",
		" 2030-01-02\n":               "2030-01-01T23:00:00Z",
		"2030-01-02T15:04:05,25+0000": "2030-01-02T15:04:05.25Z",
		"90m":                         "2030-01-10T10:30:00Z",
		"7d":                          "2030-01-03T12:00:00Z",
		"1d12h":                       "2030-01-09T00:00:00Z",
	} {
		if got, err := ParseBound("since", text, local, now); err != nil || got.UTC().Format(time.RFC3339Nano) != want {
			t.Errorf("%q is %s, %v; want %s", text, got.UTC(), err, want)
		}
	}
	for _, text := range []string{" ", "0", "0s", "2", "-2h", "yesterday", "1893456000", "2030-02-30T00:00:00Z", "0001-01-01T00:00:00Z", "2030-01-02", "2030-01-02T15:04:05"} {
		if got, err := ParseBound("since", text, nil, now); !errors.Is(err, problem.InvalidArgument) {
			t.Errorf("%q is %s, %v; want a refusal", text, got, err)
		}
	}
}

func TestLabelsMayBeJoinedByCommas(t *testing.T) {
	labels, err := ParseLabels([]string{"a=1,b=2, c/d=3", "name=Smith, John"})
	if got := fmt.Sprint(labels); err != nil || got != "map[a:1 b:2 c/d:3 name:Smith, John]" {
		t.Errorf("got %s and %v", got, err)
	}
}
