//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fnfleet/fnfleet/e2e/history"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/rediskit"
)

// fault is something done to one process of a kind, and undone after a while.
type fault struct {
	verb, target string
	// process is a number that chooses one of the target's processes.
	process int
	lasts   time.Duration
}

// A frozen pod is also one that is cut off: nothing else tells the two apart.
var faultKinds = []fault{
	{verb: "kill", target: "dispatcher"}, {verb: "freeze", target: "dispatcher"}, {verb: "cut off", target: "dispatcher"},
	{verb: "kill", target: "worker"}, {verb: "freeze", target: "worker"}, {verb: "cut off", target: "worker"}, {verb: "stop", target: "worker"},
	{verb: "kill", target: "scheduler"}, {verb: "freeze", target: "scheduler"}, {verb: "cut off", target: "scheduler"},
	{verb: "kill", target: "pod"}, {verb: "freeze", target: "pod"},
	{verb: "kill", target: "redis"}, {verb: "freeze", target: "redis"}, {verb: "cut off", target: "redis"},
	{verb: "split", target: "redis"}, {verb: "fail over", target: "redis"},
}

// longestFault bounds how long a fault lasts, except that a pod is frozen for twice as long.
const longestFault = 5100 * time.Millisecond

// faultsOf returns the kinds of fault of one target, or with "" of all.
func faultsOf(target string) []fault {
	return slices.DeleteFunc(slices.Clone(faultKinds), func(f fault) bool { return target != "" && f.target != target })
}

// planFaults plans faults that are both shorter and longer than a lease, and than a failover.
func planFaults(random *rand.Rand, of []fault, n int) (faults []fault) {
	for len(faults) < n {
		for _, i := range random.Perm(len(of)) {
			f := of[i]
			f.process, f.lasts = random.IntN(1<<20), time.Duration(100+random.IntN(int(longestFault.Milliseconds())-100))*time.Millisecond
			faults = append(faults, f)
		}
	}
	return faults[:n]
}

// roleSlot is a place in the fleet, which one process after another fills.
type roleSlot struct {
	*node
	name     string
	settings []string
}

func (x *chaos) join(role string, i int) *roleSlot {
	m := &roleSlot{name: fmt.Sprint(role, "-", i)}
	m.settings = []string{"FNFLEET_REDIS=" + x.redis.URL + "&client_name=" + m.name, "FNFLEET_LISTEN=" + testkit.FreeAddress(x.t)}
	m.node = x.add(role, m.settings...)
	return m
}

func (x *chaos) inject(f fault) {
	d := history.Disruption{From: time.Now().UnixMicro()}
	switch f.target {
	case "pod":
		d.Pod = x.injectIntoPod(f)
	case "redis":
		x.injectIntoRedis(f)
	default:
		x.injectIntoRole(f)
		return
	}
	// A worker that is frozen meanwhile may act that much later on what a lost master told it.
	if d.To = time.Now().Add(longestFault).UnixMicro(); f.target == "pod" && f.verb == "kill" {
		d.To = math.MaxInt64
	}
	x.noting.Lock()
	defer x.noting.Unlock()
	x.disruptions = append(x.disruptions, d)
}

func freeze(p *os.Process, d time.Duration) {
	_ = p.Signal(syscall.SIGSTOP) // a pod may have been deleted
	time.Sleep(d)
	_ = p.Signal(syscall.SIGCONT)
}

func (x *chaos) cut(d time.Duration, matches func(rediskit.Link) bool) {
	defer x.network.Cut(matches)()
	time.Sleep(d)
}

func (x *chaos) injectIntoRole(f fault) {
	m := x.roles[f.target][f.process%len(x.roles[f.target])]
	if m.Exited() {
		x.t.Errorf("%s has exited by itself", m.name)
	}
	switch f.verb {
	case "freeze":
		freeze(m.Cmd.Process, f.lasts)
	case "cut off":
		x.cut(f.lasts, func(link rediskit.Link) bool { return link.Client == m.name })
	default:
		m.Stop(map[string]syscall.Signal{"kill": syscall.SIGKILL, "stop": syscall.SIGTERM}[f.verb])
		time.Sleep(f.lasts)
		m.node = x.add(f.target, m.settings...)
	}
}

// injectIntoPod finds the agents by the process ids that they have noted, and returns the name of the pod that it chose.
func (x *chaos) injectIntoPod(f fault) string {
	var (
		agents []*os.Process
		pods   []string
	)
	testkit.Eventually(x.t, "there is a pod", func() bool {
		starts, _ := os.ReadFile(x.path("starts"))
		for pid := range strings.FieldsSeq(string(starts)) {
			// Take the handle before checking the process, as its id may have been reused by a function or another test.
			agent := testkit.Must(os.FindProcess(testkit.Must(strconv.Atoi(pid))))
			program, _ := os.Readlink("/proc/" + pid + "/exe")
			if dir, _ := os.Readlink("/proc/" + pid + "/cwd"); strings.HasPrefix(dir, x.path("pods")) && program == bin("fnfleet-agent") {
				agents, pods = append(agents, agent), append(pods, strings.Split(dir[len(x.path("pods")):], "/")[2])
			} else {
				_ = agent.Release()
			}
		}
		return len(agents) > 0
	})
	if agent := agents[f.process%len(agents)]; f.verb == "kill" {
		_ = agent.Kill()
	} else {
		freeze(agent, 2*f.lasts)
	}
	return pods[f.process%len(pods)]
}

// injectIntoRedis applies a fault to a master, and returns when Redis could survive another.
func (x *chaos) injectIntoRedis(f fault) {
	d := x.redis
	var masters []*rediskit.Node
	testkit.Eventually(x.t, "Redis has a master", func() bool {
		masters = d.Masters()
		return len(masters) > 0
	})
	master := masters[f.process%len(masters)]
	switch {
	case f.verb == "freeze":
		freeze(master.Cmd.Process, f.lasts)
	case f.verb == "cut off":
		x.cut(f.lasts, func(link rediskit.Link) bool { return link.To == master.Addr })
	case f.verb == "split" && d.Replicas > 0:
		// The fleet still reaches it, and its replicas and sentinels do not. A cluster's bus stays whole, so there it then dies.
		heal := x.network.Cut(func(link rediskit.Link) bool { return link.To == master.Addr && link.Client == "" })
		if time.Sleep(f.lasts); d.Kind == redisconn.Cluster {
			x.failOver(master, len(masters))
		}
		heal()
	case f.verb == "fail over" && d.Replicas > 0:
		x.failOver(master, len(masters))
	default:
		master.Stop(syscall.SIGKILL)
		time.Sleep(f.lasts)
		master.Restart()
	}
	testkit.Within(x.t, 2*testkit.WaitTimeout, 100*time.Millisecond, "Redis is whole", d.Whole)
}

func (x *chaos) failOver(master *rediskit.Node, masters int) {
	master.Stop(syscall.SIGKILL)
	testkit.Within(x.t, 2*testkit.WaitTimeout, 100*time.Millisecond, "a replica takes over", func() bool { return len(x.redis.Masters()) == masters })
	master.Restart()
}
