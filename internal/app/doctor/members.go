package doctor

import (
	"maps"
	"slices"
	"strings"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

var without = map[string]string{
	member.Dispatcher: "nothing accepts jobs",
	member.Worker:     "jobs only wait",
	member.Scheduler:  "nothing collects pods and results, or builds source",
}

// CheckMembers checks that a fleet which runs has every role, and that its processes agree. One that has not been started is no fault.
func (r *Report) CheckMembers(fleet string, members []*fnfleetv1.Member) {
	if len(members) == 0 {
		r.Add("fleet", Warning, "no process of the fleet %s runs; start its roles, or correct --fleet and --redis", fleet)
		return
	}
	roles, versions, backends := map[string]int{}, map[string]bool{}, map[string]bool{}
	for _, m := range members {
		versions[m.GetVersion()], backends[m.GetBackend()] = true, true
		for _, role := range m.GetRoles() {
			roles[role]++
		}
	}
	if len(roles) >= len(without) {
		r.Add("fleet", OK, "the fleet %s has dispatchers: %d, workers: %d, schedulers: %d", fleet, roles[member.Dispatcher], roles[member.Worker], roles[member.Scheduler])
	}
	for _, role := range slices.Sorted(maps.Keys(without)) {
		if roles[role] == 0 {
			r.Add("fleet", Failure, "no %s runs, so %s; start one with fnfleet %[1]s", role, without[role])
		}
	}
	if len(backends) > 1 {
		r.Add("fleet", Failure, "its processes have the backends %s; give all the same --backend", words(backends))
	}
	if len(versions) > 1 {
		r.Add("fleet", Warning, "its processes have the versions %s; finish the upgrade", words(versions))
	}
}

// CheckKeys checks that a ring has the key that each dispatcher seals with. It is nil if --seal-keys is not set.
func (r *Report) CheckKeys(ring *seal.Keyring, members []*fnfleetv1.Member) {
	members = slices.DeleteFunc(slices.Clone(members), func(m *fnfleetv1.Member) bool { return m.GetSealKey() == "" })
	if len(members) == 0 {
		return
	}
	if ring == nil {
		r.Add("settings", Warning, "the dispatchers have --seal-keys and these settings have none; give every dispatcher and worker the same")
		return
	}
	for _, m := range members {
		if _, err := ring.Find(m.GetSealKey()); err != nil {
			r.Add("settings", Failure, "the jobs of the dispatcher %s %v", m.GetName(), err)
			return
		}
	}
	r.Add("settings", OK, "--seal-keys has each key that the dispatchers seal with")
}

func words(set map[string]bool) string { return strings.Join(slices.Sorted(maps.Keys(set)), " and ") }
