package agent_test

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/internal/pod/agent"
)

func TestProcessesAreStartedWithinThePodsMemory(t *testing.T) {
	for name, files := range map[string]struct{ events, limit, usage, stat, cached string }{
		"cgroup v2": {"memory.events", "memory.max", "memory.current", "memory.stat", "anon 1\nactive_file 300000000\ninactive_file 600000000\n"},
		"cgroup v1": {
			"memory/memory.oom_control", "memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat",
			"active_file 0\ntotal_active_file 300000000\ntotal_inactive_file 600000000\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			memory := cgroup(t.TempDir())
			agent.SetCgroupRoot(t, string(memory))
			memory.set(files.events, "oom_kill 0\n")
			memory.set(files.limit, "1000000000\n")
			memory.set(files.usage, "999000000\n")
			p := withRuntime(t, true, (*agent.Agent).WatchMemory)
			answers, _ := p.hold(1)

			_, err := p.Call(t.Context(), among("/pid"))
			if wantCode(t, err, codes.Aborted); !agent.Details(err).GetPodFull() {
				t.Error("the pod does not say that it is full")
			}
			memory.set(files.stat, files.cached)
			if resp := p.call(among("/pid")); resp.GetStatus() != 200 {
				t.Errorf("with most of the memory in cached files: %v", resp)
			}
			p.open(answers...)
		})
	}
}
