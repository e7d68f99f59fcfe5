//go:build e2e

package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/blobkit"
)

// benchBlobs sends a file through cat with the command line, against doing to it what the store must: the input and the
// output are each written to the disk, and read again.
func benchBlobs(b *testing.B) {
	b.Helper()
	const mebibyte, turns = 1 << 20, 3
	place := blobkit.Folder(b)
	c := benchFleet(b, "FNFLEET_BLOB_STORE="+place.URL, "FNFLEET_MAX_PAYLOAD=5GiB")
	c.define("cat", "exec cat", "timeout: 10m")
	c.call("cat", "")
	size := int64(scaled(1024)) * mebibyte
	writeSynced(b, c.path("input"), io.LimitReader(rand.NewChaCha8([32]byte{}), size))
	read := func(name string, use func(io.Reader)) {
		file := testkit.Must(os.Open(c.path(name)))
		defer func() { _ = file.Close() }()
		use(struct{ io.Reader }{file}) // or the kernel would copy it without reading it
	}
	digest := func(name string) string {
		hash := sha256.New()
		read(name, func(r io.Reader) { testkit.Must(io.Copy(hash, r)) })
		return fmt.Sprintf("%x", hash.Sum(nil))
	}

	var fleet, disk []float64
	for range turns {
		began := time.Now()
		read("input", func(r io.Reader) { writeSynced(b, c.path("first"), r) })
		read("first", func(r io.Reader) { writeSynced(b, c.path("second"), r) })
		disk = append(disk, time.Since(began).Seconds())
		testkit.Check(b, os.Remove(c.path("first")))
		testkit.Check(b, os.Remove(c.path("second")))

		output := testkit.Must(os.Create(c.path("output")))
		run := c.command("", "run", "cat", "input")
		run.Stdout, run.Stderr, began = output, os.Stderr, time.Now()
		testkit.Check(b, run.Run())
		fleet = append(fleet, time.Since(began).Seconds())
		testkit.Check(b, output.Close())
		c.equal("the output's digest", digest("output"), digest("input"))
		testkit.Check(b, os.Remove(c.path("output")))
		blobFleet{c, place}.awaitBlobs(0)
	}

	var largest float64
	for _, pid := range append(c.agents(), c.dispatchers[0].Process.Process.Pid, c.workers[0].Process.Process.Pid, c.schedulers[0].Process.Process.Pid) {
		largest = max(largest, memoryOf(pid, "VmHWM"))
	}
	redisPID := int(number(c.redis.InfoMap(c.ctx, "server").Item("Server", "process_id")))
	work := fmt.Sprintf("%d MiB through cat", size/mebibyte)
	fmt.Printf("\n%s: %.1f s, and %.1f s to write and read it twice\n", work, medianOf(fleet).value, medianOf(disk).value)
	target{name: work + ", against writing and reading it twice", figure: ratioOf(fleet, disk), limit: 4, unit: times}.record()
	target{name: work + ": the largest role or agent", figure: once(largest / mebibyte), limit: 250, unit: " MiB"}.record()
	target{name: work + ": Redis", figure: once(memoryOf(redisPID, "VmHWM") / mebibyte), limit: 50, unit: " MiB"}.record()
}

// benchSmallJobs shows what a blob store costs the jobs that do not need it.
func benchSmallJobs(b *testing.B) {
	b.Helper()
	n := scaled(30_000)
	side := func(name string, c *cluster) contender {
		c.keepAOF()
		c.defineNoOp("echo", noOpSlots)
		c.drains(1000, kibibyte, "echo")
		return contender{name, func() float64 { return c.drains(n, kibibyte, "echo") }, c.fleetCPU()}
	}
	rateComparison{work: "Jobs of 1 KiB", turns: 9, jobs: n, limit: 0.95, contenders: []contender{
		side("with a blob store", noOpFleet(b, "FNFLEET_BLOB_STORE="+blobkit.Folder(b).URL, "FNFLEET_MAX_PAYLOAD=5GiB")), side("with none", noOpFleet(b)),
	}}.run()
}

func writeSynced(b *testing.B, path string, from io.Reader) {
	b.Helper()
	file := testkit.Must(os.Create(path))
	testkit.Must(io.CopyBuffer(struct{ io.Writer }{file}, from, make([]byte, 1<<20)))
	testkit.Check(b, file.Sync())
	testkit.Check(b, file.Close())
}
