//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	// workerMemory is what no load may take a worker past, at default limits.
	workerMemory = 700 << 20
	// listSize leaves room for a list to grow as it is written.
	listSize = 15_000_000

	listHead     = "apiVersion: config.kubernetes.io/v1\nkind: ResourceList\n"
	jsonListHead = `{"apiVersion":"config.kubernetes.io/v1","kind":"ResourceList","functionConfig":{"apiVersion":"v1","kind":"ConfigMap","data":{"namespace":"prod"}},"items":[`
)

// backlog is jobs that wait for a worker, each with the reason that it must fail for, or none.
type backlog struct {
	*cluster
	reasons map[string]string
	// meanwhile is further work, which needs the worker.
	meanwhile []func()
}

func (b *backlog) add(n int, function, input, reason string) {
	for range n {
		b.reasons[b.submit(function, input)] = reason
	}
}

// fillTo repeats a piece, in which %[1]d is its number, up to a size.
func fillTo(size int, piece string) string {
	if !strings.Contains(piece, "%") {
		return strings.Repeat(piece, size/len(piece))
	}
	var text strings.Builder
	for i := 0; text.Len() < size; i++ {
		fmt.Fprintf(&text, piece, i)
	}
	return text.String()
}

// deployment is benchResource, with only its number left to fill in.
var deployment = strings.ReplaceAll(benchResource, "%[2]s", "staging")

func jsonDeployments(size int) string {
	one := strings.Trim(string(testkit.Must(yaml.YAMLToJSON([]byte(deployment)))), "[]")
	return jsonListHead + strings.TrimSuffix(fillTo(size, one+","), ",") + "]}"
}

// flatLists has resources that each hold one list of so many zeros.
func flatLists(resources, values int) string {
	one := `{"apiVersion":"v1","kind":"Table","metadata":{"name":"t"},"rows":[` + strings.Repeat("0,", values) + "0]}"
	return jsonListHead + strings.Repeat(one+",", resources-1) + one + "]}"
}

func scriptOn(items, source string) string {
	return fmt.Sprintf("%sfunctionConfig: {apiVersion: v1, kind: ConfigMap, data: {source: %q}}\nitems:\n%s", listHead, source, items)
}

func (b *backlog) defineKRM() { b.apply(header("lists") + "  command: [cat]\n") }

// workerLoads are the ways in which jobs within the default limits can grow a worker.
var workerLoads = []struct {
	name string
	add  func(*backlog)
}{
	{"krm-json", func(b *backlog) {
		b.defineKRM()
		b.add(3, "lists", jsonDeployments(listSize), "")
	}},
	{"krm-shapes", func(b *backlog) {
		b.defineKRM()
		b.add(1, "lists", flatLists(1, listSize/2), "")
		b.add(1, "lists", listHead+"items:\n- {"+fillTo(listSize, "k%[1]d: &a%[1]d x, ")+"}\n", "")
		b.add(1, "lists", listHead+"results:\n"+fillTo(listSize, "- a\n"), "")
	}},
	// As YAML, which a built-in writes, this JSON is within the limit on outputs.
	{"builtin-json", func(b *backlog) { b.add(3, "set-namespace", jsonDeployments(listSize*5/6), "") }},
	{"builtin-yaml", func(b *backlog) {
		b.add(1, "set-namespace", string(benchList("set-namespace", 0, ""))+fillTo(listSize*2/3, deployment), "")
		b.add(1, "apply-replacements", string(benchList("apply-replacements", 0, ""))+fillTo(listSize, deployment), "")
	}},
	{"builtin-flat", func(b *backlog) {
		b.add(3, "set-namespace", flatLists(1, listSize/2), fnfleetv1.ReasonFunctionFailed)
		b.add(1, "set-namespace", flatLists(4, 249_000), "")
		b.add(1, "set-namespace", flatLists(199, 10_000), "")
	}},
	{"starlark", func(b *backlog) {
		b.add(1, "starlark", scriptOn(fillTo(8_000_000, deployment), `for r in ctx.resource_list["items"]: r["spec"]["replicas"] = 3`), "")
		b.add(4, "starlark", scriptOn("", "l = []\nwhile True: l.append('x' * 1000000)"), fnfleetv1.ReasonFunctionFailed)
	}},
	{"large-inputs", func(b *backlog) {
		for i := range 4 {
			name := fmt.Sprint("slow-", i)
			b.define(name, "sleep 2; cat")
			b.add(8, name, strings.Repeat("x", largest), "")
		}
	}},
	{"large-outputs", func(b *backlog) {
		b.define("flood", fmt.Sprintf("sleep 2; head -c %d /dev/zero", largest), "pods: {concurrency: 8}")
		b.add(32, "flood", "", "")
		b.define("spill", "sleep 2; head -c 1000000 /dev/zero", "pods: {concurrency: 64}")
		b.add(256, "spill", "", "")
	}},
	{"servers", func(b *backlog) {
		b.defineMirror("mirror", "pods: {max: 1}")
		b.add(12, "mirror", strings.Repeat("x", largest), "")
		b.compose("composed", "", "pods: {max: 1}")
		b.add(12, "composed", string(testkit.Must(proto.Marshal(request(input{"pad": largest - 1<<10})))), "")
	}},
	{"pools", func(b *backlog) {
		pools := scaled(10_000) - 1 // the limit, with the pool of the small calls
		definitions := make([]string, pools)
		for i := range pools {
			definitions[i] = header(fmt.Sprint("pool-", i)) + "  builtin: set-namespace\n"
		}
		tree := files{}
		for chunk := range slices.Chunk(definitions, 1000) {
			tree[fmt.Sprint(len(tree), ".yaml")] = strings.Join(chunk, "---\n")
		}
		loader := launch(b.t, b.env, "dispatcher", "--config", b.writeTree("pools", tree)).awaitReady(b.t)
		b.fleet = dial(b.t, loader)
		for i := range pools {
			b.add(1, fmt.Sprint("pool-", i), jsonDeployments(1), "")
		}
	}},
	{"code", func(b *backlog) {
		folder := b.writeTree("heavy", files{
			"package.json":     asJSON(map[string]any{"dependencies": files{"lib": "file:lib"}, "scripts": files{"postinstall": "head -c 120000000 /dev/urandom >blob"}}),
			"lib/package.json": `{"name": "lib", "version": "1.0.0"}`,
			"handler.js":       `exports.main = () => new Promise(done => setTimeout(done, 2000, "done"))`,
		})
		b.meanwhile = append(b.meanwhile, func() {
			b.succeeds("", "deploy", "heavy", folder)
			b.add(48, "heavy", "", "") // enough to start more pods
		})
	}},
}

// benchWorkerMemory gives a new worker each load as a backlog, and then several at once.
func benchWorkerMemory(b *testing.B) {
	b.Helper()
	run := func(name string, loads ...string) {
		row(b, "worker/"+name, func(b *testing.B) {
			b.Helper()
			c := newCluster(b)
			c.startSized(1, 0, 1, "FNFLEET_TICK=1s", "FNFLEET_ARTIFACT_DIR="+c.path("artifacts"), roomyPools)
			c.ctx = b.Context() // a run outlasts the patience of a test
			jobs := &backlog{cluster: c, reasons: map[string]string{}}
			for _, load := range workerLoads {
				if slices.Contains(loads, load.name) {
					load.add(jobs)
				}
			}
			jobs.drain(name)
		})
	}
	for _, load := range workerLoads {
		run(load.name, load.name)
	}
	run("together", "krm-shapes", "builtin-json", "starlark", "large-inputs", "large-outputs")
}

// drain starts a worker and waits for the jobs, while one more caller makes small calls.
func (b *backlog) drain(name string) {
	b.define("small", "cat")
	var (
		worker      = b.cluster.add("worker")
		gauge       = workerGauge{fmt.Sprint(worker.Process.Process.Pid), map[string]bool{}}
		ctx, cancel = context.WithCancel(b.ctx)
		began       = time.Now()
		watchers    sync.WaitGroup
		small       latencies
		peak        float64
	)
	b.ctx = ctx
	watchers.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			if peak = max(peak, gauge.peak()); peak > runaway {
				cancel()
				worker.Stop(syscall.SIGKILL)
			}
		}
	})
	watchers.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			began := time.Now()
			if _, err := b.fleet.Run(ctx, "small", nil); err == nil {
				small.add(time.Since(began))
			} else if ctx.Err() == nil {
				b.t.Errorf("a small call: %v", err)
			}
		}
	})
	defer func() {
		cancel()
		watchers.Wait()
		fmt.Printf("%s: %d jobs in %s; small calls %s\n", name, len(b.reasons), time.Since(began).Round(time.Second), &small)
		target{name: "The worker's peak RSS, " + name, figure: once(peak / (1 << 20)), limit: workerMemory >> 20, unit: " MiB"}.record()
	}()

	for _, work := range b.meanwhile {
		work()
	}
	for id, reason := range b.reasons {
		var job *fnfleetv1.Job
		for !job.GetState().Ended() {
			resp, err := b.fleet.API().Wait(ctx, &fnfleetv1.WaitRequest{Id: id})
			if ctx.Err() != nil {
				return // the worker ran away
			}
			job = testkit.Must(resp, err).GetJob()
		}
		if job.GetError().GetReason() != reason {
			b.t.Errorf("want the reason %q, got %.1000v", reason, job)
		}
	}
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s+(\d+) kB`)

// workerGauge reads the memory of a worker from /proc.
type workerGauge struct {
	pid string
	// notChildren are the processes that are known not to be the worker's children.
	notChildren map[string]bool
}

// peak adds up the peaks of the worker and of the children that now run its built-in functions.
func (g workerGauge) peak() (sum float64) {
	for _, entry := range testkit.Must(os.ReadDir("/proc")) {
		pid := entry.Name()
		if g.notChildren[pid] {
			continue
		}
		status, _ := os.ReadFile(filepath.Join("/proc", pid, "status")) // it may have ended
		command, _ := os.ReadFile(filepath.Join("/proc", pid, "cmdline"))
		g.notChildren[pid] = pid != g.pid && !strings.Contains(string(status), "\nPPid:\t"+g.pid+"\n")
		counts := pid == g.pid || !g.notChildren[pid] && strings.Contains(string(command), "--sandbox-child")
		if match := highWaterMark.FindSubmatch(status); counts && match != nil {
			sum += 1024 * number(string(match[1]))
		}
	}
	return sum
}
