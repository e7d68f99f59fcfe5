//go:build e2e

package e2e

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

var bullMQDir = flag.String("bullmq", "", "compare with the BullMQ that is installed in this absolute `folder`")

const drainInput = "a job that does nothing"

// drainBench has the fleet and other queues take turns at running no-op jobs, each on a Redis of its own.
type drainBench struct {
	*cluster
	b    *testing.B
	jobs int
}

func newDrainBench(b *testing.B) drainBench {
	b.Helper()
	d := drainBench{cluster: noOpFleet(b), b: b, jobs: scaled(100_000)}
	d.defineNoOp("echo", noOpSlots)
	d.call("echo", "")
	return d
}

func (d drainBench) ours() contender {
	return contender{"the fleet", func() float64 { return d.drains(d.jobs, drainInput, "echo") }, d.fleetCPU()}
}

func (d drainBench) compare(against string, limit float64, contenders ...contender) [][]float64 {
	work := fmt.Sprintf("%d no-op jobs against %s", d.jobs, against)
	return rateComparison{work: work, contenders: contenders, turns: 3, jobs: d.jobs, limit: limit}.run()
}

// peer returns the command of a peer's producer or consumer, given the arguments that precede the common ones.
func (d drainBench) peer(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, append(args, strconv.Itoa(d.jobs), strconv.Itoa(noOpSlots), drainInput)...)
	cmd.Env, cmd.Stderr = environment(d.dir), os.Stderr
	return cmd
}

// asynq starts a producer and a consumer for each turn. With a pod, its handler calls that and keeps the answer.
func (d drainBench) asynq(name string, pod *backend.Pod) contender {
	program, url := baseline(d.b, "plainasynq"), testkit.RealRedis(d.b, durable...)
	rdb := testkit.Connect(d.b, url)
	role := func(name string) *exec.Cmd {
		cmd := d.peer(program, name, url)
		if pod != nil {
			cmd.Args = append(cmd.Args, pod.Address, pod.Secret)
		}
		return cmd
	}
	var (
		producing, consuming float64
		kept                 int64
	)
	run := func() float64 {
		producer, consumer := role("produce"), role("consume")
		consumer.Stderr = nil // asynq logs its start and its end
		rate := perSecond(d.jobs, func() {
			process := testkit.Start(d.b, producer)
			if output, err := consumer.CombinedOutput(); err != nil {
				d.b.Fatalf("plainasynq: %v\n%s", err, output)
			}
			process.Stop(syscall.SIGKILL)
		})
		producing += (producer.ProcessState.UserTime() + producer.ProcessState.SystemTime()).Seconds()
		consuming += (consumer.ProcessState.UserTime() + consumer.ProcessState.SystemTime()).Seconds()
		if pod != nil {
			kept += int64(d.jobs)
		}
		if got := rdb.ZCard(d.ctx, "asynq:{default}:completed").Val(); got != kept {
			d.b.Fatalf("asynq has kept %d results, want %d", got, kept)
		}
		return rate
	}
	parts := []cpuPart{
		{"producer", func() float64 { return producing }},
		{"consumer", func() float64 { return consuming }},
		{"Redis", func() float64 { return redisCPU(d.ctx, rdb) }},
	}
	if pod != nil {
		parts = append(parts, d.agentPart())
	}
	return contender{name, run, newCPUMeter(parts...)}
}

// bullMQ has one producer and one consumer for all its turns.
func (d drainBench) bullMQ() contender {
	url := testkit.RealRedis(d.b, durable...)
	rdb := testkit.Connect(d.b, url)
	role := func(name string) *exec.Cmd { return d.peer("node", "plainbullmq/main.cjs", name, *bullMQDir, url) }
	producer, consumer := role("produce"), role("consume")
	begin, ended := testkit.Must(producer.StdinPipe()), bufio.NewScanner(testkit.Must(consumer.StdoutPipe()))
	testkit.Start(d.b, producer)
	testkit.Start(d.b, consumer)
	go func() { // so that a producer's failure ends the turn
		for testkit.Alive(strconv.Itoa(producer.Process.Pid)) {
			time.Sleep(time.Second)
		}
		_ = consumer.Process.Kill()
	}()

	var kept int64
	run := func() float64 {
		rate := perSecond(d.jobs, func() {
			testkit.Must(io.WriteString(begin, "\n"))
			if !ended.Scan() {
				d.b.Fatal("BullMQ has stopped, for the reason above")
			}
		})
		kept += int64(d.jobs)
		got, last := rdb.ZCard(d.ctx, "bull:no-op:completed").Val(), rdb.HGet(d.ctx, fmt.Sprint("bull:no-op:", kept), "returnvalue").Val()
		if got != kept || last != strconv.Quote(drainInput) {
			d.b.Fatalf("BullMQ has kept %d of %d results, and the last is %q", got, kept, last)
		}
		return rate
	}
	return contender{"BullMQ", run, newCPUMeter(processPart("producer", producer.Process.Pid), processPart("consumer", consumer.Process.Pid),
		cpuPart{"Redis", func() float64 { return redisCPU(d.ctx, rdb) }})}
}

func benchDrain(b *testing.B) {
	b.Helper()
	d := newDrainBench(b)
	d.compare("plain asynq", 0.9, d.ours(), d.asynq("plain asynq", nil))
}

func benchBullMQ(b *testing.B) {
	b.Helper()
	needPeer(b, "BULLMQ", *bullMQDir)
	d := newDrainBench(b)
	ours, theirs := d.ours(), d.bullMQ()
	ours.run()
	theirs.run() // Node compiles its code
	d.compare("BullMQ", 1, ours, theirs)
}

// benchBound has no target. It shows how much of the distance to plain asynq is the work that its empty handler is spared.
func benchBound(b *testing.B) {
	b.Helper()
	d := newDrainBench(b)
	rates := d.compare("asynq that calls a pod", 0,
		d.ours(), d.asynq("asynq that calls and keeps", &d.backendPods()[0]), d.asynq("plain asynq", nil))
	for i, name := range []string{"The fleet against asynq that calls and keeps", "That against plain asynq"} {
		f := ratioOf(rates[i], rates[i+1])
		fmt.Printf("  %s: %.2f× (%.2f× to %.2f×)\n", name, f.value, f.low, f.high)
	}
}
