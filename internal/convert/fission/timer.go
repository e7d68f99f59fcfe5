package fission

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
)

type timeTrigger struct {
	header `json:",inline"`
	Spec   struct {
		Cron     string `json:"cron"`
		Function struct {
			Type    string             `json:"type"`
			Name    string             `json:"name"`
			Weights *definition.Opaque `json:"functionweights"`
			Alias   string             `json:"alias"`
			Version string             `json:"version"`
		} `json:"functionref"`
		Method  string `json:"method"`
		Subpath string `json:"subpath"`
	} `json:"spec"`
}

// Unused implements [definition.Auxiliary].
func (t *timeTrigger) Unused(top definition.Field) {
	top.Notef("is not honoured, as it becomes a schedule of the Function %q, which is not among these definitions in its namespace; "+
		"give both in the same command", t.Spec.Function.Name)
}

// zonePrefix is how Fission's cron library lets a line name its zone.
var zonePrefix = regexp.MustCompile(`^(?:CRON_)?TZ=(\S*) +`)

// schedules gives the function a schedule for each TimeTrigger that names it. Fission's timer sends a trigger's requests
// one after another, and makes up for none that it missed.
func (c *conversion) schedules() error {
	for _, found := range definition.FindAll[*timeTrigger](c.Conversion) {
		t, field := found.Object, found.Top.At("spec")
		if t.Spec.Function.Name != c.fn.Name || t.Namespace != c.fn.Namespace && t.Namespace != "" && c.fn.Namespace != "" {
			continue
		}
		found.Use()
		field.At("functionref").NoteOthers(t.Spec.Function, "is not honoured, and the schedule calls the function as it is now; remove it", "type", "name")
		s := v1alpha1.Schedule{
			Name: t.Name, Cron: t.Spec.Cron, Overlap: v1alpha1.OverlapQueue, CatchUp: v1alpha1.CatchUpNone,
			HTTP: &v1alpha1.ScheduleRequest{
				Method: cmp.Or(t.Spec.Method, "POST"), Path: "/" + strings.TrimPrefix(t.Spec.Subpath, "/"),
				Headers: map[string]string{"X-Fission-Timer-Name": t.Name},
			},
		}
		if prefix := zonePrefix.FindStringSubmatch(s.Cron); prefix != nil {
			s.Cron, s.TimeZone = s.Cron[len(prefix[0]):], prefix[1]
		}
		path := fmt.Sprintf("spec.schedules[%d]", len(c.spec.Schedules))
		c.From(path, field)
		c.From(path+".name", found.Top.At("metadata.name"))
		c.From(path+".timeZone", field.At("cron"))
		c.spec.Schedules = append(c.spec.Schedules, s)
	}
	return nil
}
