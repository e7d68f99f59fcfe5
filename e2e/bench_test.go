//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

var scale = flag.Float64("scale", 1, "multiply the calls and jobs of BenchmarkTargets by this `factor`, for a quick look")

func scaled(n int) int { return max(1, int(float64(n)**scale)) }

// BenchmarkTargets measures the figures of docs/performance.md. Run it with "make bench".
func BenchmarkTargets(b *testing.B) {
	row(b, "small", benchSmall)
	row(b, "large", benchLarge)
	row(b, "callers", benchCallers)
	row(b, "no-op", benchNoOp)
	row(b, "drain", benchDrain)
	row(b, "bullmq", benchBullMQ)
	row(b, "bound", benchBound)
	row(b, "commands", benchCommands)
	row(b, "redis-alone", benchRedisAlone)
	row(b, "redis-batches", benchRedisBatches)
	row(b, "killed", benchKilled)
	row(b, "migration", benchMigration)
	row(b, "echo", benchEcho)
	row(b, "neighbour", benchNeighbour)
	row(b, "pools", benchPools)
	row(b, "workers", benchWorkers)
	row(b, "plain", benchPlain)
	row(b, "keys", benchKeys)
	row(b, "limited", benchLimitedKeys)
	row(b, "new-key", benchNewKey)
	row(b, "fair", benchFairTime)
	row(b, "rate", benchRate)
	row(b, "steps", benchSteps)
	row(b, "fan-out", benchFanOut)
	row(b, "blobs", benchBlobs)
	row(b, "small-jobs", benchSmallJobs)
	row(b, "backlog", benchBacklog)
	row(b, "idle", benchIdle)
	row(b, "delayed", benchDelayed)
	row(b, "schedules", benchSchedules)
	row(b, "agent", benchAgent)
	row(b, "bytes", benchBytes)
	row(b, "render", benchRender)
	row(b, "sizing", benchSizing)
}

// row runs a benchmark that prints its own report.
func row(b *testing.B, name string, run func(*testing.B)) {
	b.Helper()
	b.Run(name, func(b *testing.B) {
		run(b)
		b.ReportMetric(0, "ns/op")
	})
}

// durable sets Redis up as the manifests do.
var durable = []string{"--appendonly", "yes", "--appendfsync", "everysec", "--hash-max-listpack-value", "128"}

// benchFleet has one process for each role, at default settings.
func benchFleet(b *testing.B, settings ...string) *cluster {
	b.Helper()
	c := newCluster(b, durable...).startSized(1, 1, 1, append(settings, "FNFLEET_TICK=1s")...)
	c.ctx = b.Context() // a run outlasts a test's timeout
	return c
}

// baseline builds one of the programs that only benchmarks need.
func baseline(b *testing.B, name string) string {
	b.Helper()
	testkit.Check(b, goBuild("./"+name))
	return bin(name)
}

func runProcess(path string, input []byte) []byte {
	cmd := exec.Command(path)
	cmd.Stdin = bytes.NewReader(input)
	return testkit.Must(cmd.Output())
}

// memoryOf reads a field of a process's status, such as VmRSS, in bytes.
func memoryOf(pid int, field string) float64 {
	status := testkit.Must(os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status"))
	return 1024 * number(string(regexp.MustCompile(field + `:\s+(\d+) kB`).FindSubmatch(status)[1]))
}

// agents returns the process id of each pod.
func (c *cluster) agents() (pids []int) {
	for _, p := range c.backendPods() {
		var pod struct{ PID int }
		testkit.Check(c.t, json.Unmarshal(testkit.Must(os.ReadFile(filepath.Join(c.dir, "pods", "default", p.Name, "pod.json"))), &pod))
		pids = append(pids, pod.PID)
	}
	return pids
}

func number(text string) float64 { return testkit.Must(strconv.ParseFloat(text, 64)) }

// leastScale keeps a row from scoring a handful of jobs.
const leastScale = 0.01

var errNoBenchmark = errors.New("BENCH matches no benchmark; use Targets, Builtins, Crossplane, Memory, Overload or Recovery, " +
	"or a row such as Targets/no-op, which docs/performance.md lists")

// benchmarked is true once a benchmark has started a fleet, or has been left out for want of its peer.
var benchmarked bool

// checkBenchFlags finds mistakes before a long run does. It names the flags as "make bench" has them.
func checkBenchFlags() error {
	var mistakes []error
	program := func(variable, path string) {
		if _, err := exec.LookPath(path); path != "" && err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s must be the path of a program: %w", variable, err))
		}
	}
	program("WRAPPER_SERVER", *stockWrapper)
	program("FUNCTION", *realFunction)
	program("SET_NAMESPACE", *realSetNamespace)
	program("SET_LABELS", *realSetLabels)
	program("COMPOSITION", *compositionFunction)
	if *releaseDir != "" {
		program("RELEASE/fnfleet", filepath.Join(*releaseDir, "fnfleet"))
	}
	if *beforeDir != "" {
		program("BEFORE/fnfleet", filepath.Join(*beforeDir, "fnfleet"))
	}
	if *bullMQDir != "" {
		for _, name := range []string{"bullmq", "ioredis"} {
			if _, err := os.Stat(filepath.Join(*bullMQDir, "node_modules", name)); err != nil {
				mistakes = append(mistakes, fmt.Errorf("BULLMQ must be a folder where you have run \"npm install bullmq ioredis\": %w", err))
			}
		}
	}
	if *realFunction == "" && *realConfig+*configFile != "" {
		mistakes = append(mistakes, errors.New("ARGS and FN_CONFIG are the config of FUNCTION; give that too"))
	}
	if _, err := os.Stat(*compositionRequest); *compositionFunction != "" && err != nil {
		mistakes = append(mistakes, fmt.Errorf("COMPOSITION needs a file as REQUEST: %w", err))
	}
	if _, err := os.Stat(filepath.Dir(*chartPath)); err != nil {
		mistakes = append(mistakes, fmt.Errorf("CHART must be in a folder that exists: %w", err))
	}
	if *scale < leastScale {
		mistakes = append(mistakes, fmt.Errorf("SCALE is %g; make it at least %g", *scale, leastScale))
	}
	return errors.Join(mistakes...)
}
