package definition

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/protocol/httpcall"
)

const (
	maxSchedules     = 100
	maxScheduleInput = 64 << 10
	maxCronLine      = 512
)

func validateSchedules(s *v1alpha1.FunctionSpec) error {
	switch n := len(s.Schedules); {
	case n > maxSchedules:
		return Errorf("spec.schedules", "has %d schedules; give a function at most %d", n, maxSchedules)
	case n > 0 && s.IsProfile():
		return Errorf("spec.schedules", "is for a function that names what to run, and this is a profile; set spec.image, or remove it")
	case n > 0 && s.Protocol == v1alpha1.ProtocolCrossplane:
		return Errorf("spec.schedules", "cannot call a function with the protocol crossplane, whose input is not text; remove it")
	}
	for i := range s.Schedules {
		each, path := &s.Schedules[i], fmt.Sprintf("spec.schedules[%d]", i)
		switch {
		case len(validation.IsDNS1123Subdomain(each.Name)) > 0:
			return Errorf(path+".name", "is %.80q; use lower-case letters, digits, '-' and '.', with a letter or digit at each end", each.Name)
		case s.ScheduleNamed(each.Name) != each:
			return Errorf(path+".name", "is %s, as an earlier schedule's is; rename or remove one", each.Name)
		case !slices.Contains([]v1alpha1.Overlap{v1alpha1.OverlapSkip, v1alpha1.OverlapQueue, v1alpha1.OverlapReplace}, each.Overlap):
			return Errorf(path+".overlap", "is %.80q; use skip, queue or replace", each.Overlap)
		case !slices.Contains([]v1alpha1.CatchUp{v1alpha1.CatchUpLatest, v1alpha1.CatchUpAll, v1alpha1.CatchUpNone}, each.CatchUp):
			return Errorf(path+".catchUp", "is %.80q; use latest, all or none", each.CatchUp)
		}
		if err := cmp.Or(validateTimes(path, each), validateScheduledJob(path, each, s.Protocol)); err != nil {
			return err
		}
	}
	return nil
}

func validateTimes(path string, s *v1alpha1.Schedule) error {
	zone, err := schedule.Zone(s.TimeZone)
	switch {
	case err != nil:
		return Errorf(path+".timeZone", "is %.80q: %v", s.TimeZone, err)
	case s.Cron == "":
		return Errorf(path+".cron", `is missing; write the times, as in "0 2 * * *" or "@every 90s"`)
	case len(s.Cron) > maxCronLine:
		return Errorf(path+".cron", "has %d bytes; keep it to %d", len(s.Cron), maxCronLine)
	}
	now := time.Now()
	times, err := schedule.Parse(s.Cron, zone, now)
	if err != nil {
		return Errorf(path+".cron", "is %.80q: %v", s.Cron, err)
	}
	if times.Next(now).IsZero() {
		return Errorf(path+".cron", "is %.80q, which never fires, as no month has such a day; correct the day or the month, or write L for a month's last day", s.Cron)
	}
	return nil
}

func validateScheduledJob(path string, s *v1alpha1.Schedule, protocol v1alpha1.Protocol) error {
	job := schedule.JobSpec("", s, time.Time{})
	switch {
	case len(s.Input) > maxScheduleInput:
		return Errorf(path+".input", "has %d bytes; keep it to %d, and have the function fetch the rest", len(s.Input), maxScheduleInput)
	case s.Priority != "" && job.GetPriority() == fnfleetv1.Priority_PRIORITY_UNSPECIFIED:
		return Errorf(path+".priority", "is %.80q; use high, normal or low", s.Priority)
	case s.HTTP != nil && protocol != v1alpha1.ProtocolHTTP:
		return Errorf(path+".http", "is for a function with the protocol http; remove it")
	}
	if _, err := httpcall.Encode(job.GetHttp(), nil); err != nil {
		return Errorf(path+".http", "is no request: %v", err)
	}
	if u, err := url.Parse(s.Callback); s.Callback != "" && (err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "") {
		return Errorf(path+".callback", "is no URL; write one such as https://example.com/hooks/nightly")
	}
	if err := CheckKey(s.Key); err != nil {
		return Errorf(path+".key", "is wrong: %v", err)
	}
	if err := CheckOwnLabels(s.Labels); err != nil {
		return Errorf(path+".labels", "is wrong: %v", err)
	}
	return nil
}
