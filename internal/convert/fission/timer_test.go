package fission_test

import (
	"testing"

	"github.com/fnfleet/fnfleet/internal/convert/fission"
	"github.com/fnfleet/fnfleet/internal/function/definition/definitiontest"
)

func TestATimeTriggerBecomesASchedule(t *testing.T) {
	const ref = "functionref: {type: name, name: fn, functionweights: null}"
	got := definitiontest.Read(t, fission.Formats(), append(specs{}.files(), together(
		object("TimeTrigger", "often", "cron: '0 */5 * * * *'", ref),
		object("TimeTrigger", "nightly", "cron: CRON_TZ=Asia/Tokyo 0 2 * * *", "functionref: {name: fn, alias: live}", "method: GET", "subpath: /report"),
		object("TimeTrigger", "stray", "cron: '@daily'", "functionref: {name: other}"),
	))...)
	definitiontest.WantFields(t, got.Functions[0], `schedules: [
		{name: often, cron: "0 */5 * * * *", timeZone: UTC, overlap: queue, catchUp: none,
			http: {method: POST, path: /, headers: {X-Fission-Timer-Name: often}}},
		{name: nightly, cron: "0 2 * * *", timeZone: Asia/Tokyo, overlap: queue, catchUp: none,
			http: {method: GET, path: /report, headers: {X-Fission-Timer-Name: nightly}}}]`)
	got.WantNotes(t, "spec.functionref.alias", `TimeTrigger stray is not honoured, as it becomes a schedule of the Function "other"`)

	for line, fragment := range map[string]string{"0 0 31 4 *": `spec.cron is "0 0 31 4 *", which never fires`, "TZ=Mars/Base 0 2 * * *": "Mars/Base"} {
		definitiontest.WantError(t, fission.Formats(), fragment, append(specs{}.files(), together(object("TimeTrigger", "bad", "cron: "+line, ref)))...)
	}
}
