package definition_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/fnfleet/fnfleet/internal/function/definition"
)

func TestScheduleErrors(t *testing.T) {
	const daily = "name: b\ncron: '@daily'\n"
	// Each case is a second schedule, from line 8 on.
	for name, tc := range map[string]struct {
		fields     string
		line       int
		cause, fix string
	}{
		"a name twice":       {"name: a\ncron: '@daily'", 8, "spec.schedules[1].name is a, as an earlier", "rename"},
		"a bad name":         {"name: A/b\ncron: '@daily'", 8, `"A/b"`, "lower-case"},
		"no line":            {"name: b", 8, "cron is missing", "0 2 * * *"},
		"too few fields":     {"name: b\ncron: 0 2 * *", 9, "found 4", "MINUTE HOUR"},
		"a minute too many":  {"name: b\ncron: 60 2 * * *", 9, "above maximum (59)", "MINUTE HOUR"},
		"an empty field":     {"name: b\ncron: ', * * * *'", 9, "empty", "MINUTE HOUR"},
		"an unknown word":    {"name: b\ncron: '@reboot'", 9, "@reboot", "@daily"},
		"no times":           {"name: b\ncron: '@manual'", 9, "no times", "@daily"},
		"February 30":        {"name: b\ncron: 0 0 30 2 *", 9, "never fires", "correct the day"},
		"a misleading step":  {"name: b\ncron: '*/90 * * * *'", 9, "longer than its field", "@every 90m"},
		"a short interval":   {"name: b\ncron: '@every 500ms'", 9, "whole number of seconds", "@every 90s"},
		"days":               {"name: b\ncron: '@every 2d'", 9, "interval", "48h"},
		"a zone in the line": {"name: b\ncron: CRON_TZ=UTC 0 2 * * *", 9, "time zone", "timeZone"},
		"an unknown zone":    {daily + "timeZone: Europe/Berlim", 10, `timeZone is "Europe/Berlim"`, "Europe/Berlin"},
		"the machine's zone": {daily + "timeZone: Local", 10, `"Local"`, "IANA"},
		"overlap":            {daily + "overlap: allow", 10, `"allow"`, "skip, queue or replace"},
		"catchUp":            {daily + "catchUp: last", 10, `"last"`, "latest, all or none"},
		"priority":           {daily + "priority: urgent", 10, `"urgent"`, "high, normal or low"},
		"a key":              {daily + `key: "a\nb"`, 10, "one line", "200 bytes"},
		"a label":            {daily + "labels: {a=b: c}", 10, `"a=b"`, "region=eu"},
		"a large input":      {daily + "input: " + strings.Repeat("x", 65537), 10, "65537 bytes", "65536"},
		"a request":          {daily + "http: {method: GET}", 10, "protocol http", "remove"},
	} {
		t.Run(name, func(t *testing.T) {
			lines := strings.Split("- "+strings.ReplaceAll(tc.fields, "\n", "\n|  "), "\n|")
			_, err := definition.Parse([]byte(document("fn", append([]string{"command: [cat]", "schedules:", "- {name: a, cron: '@hourly'}"}, lines...)...)))
			wantExplained(t, err, "line "+strconv.Itoa(tc.line)+": ", tc.cause, tc.fix)
		})
	}
	_, err := definition.Parse([]byte(document("fn", "matches: [{image: '*'}]", "schedules: [{name: a, cron: '@daily'}]")))
	wantExplained(t, err, "line 6: ", "profile", "spec.image")
}
