//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fnfleet/fnfleet/api/client"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// inputs writes n files into a folder, and returns their paths. Each holds its number.
func (c *cluster) inputs(dir string, n int) (paths []string) {
	testkit.Check(c.t, os.MkdirAll(c.path(dir), 0o700))
	for i := range n {
		paths = append(paths, fmt.Sprintf("%s/%03d.txt", dir, i))
		c.write(paths[i], fmt.Sprint("n", i))
	}
	return paths
}

func TestBatches(t *testing.T) {
	c := newCluster(t).startSized(1, 1, 1, "FNFLEET_MAX_PAYLOAD=64KiB")

	c.part("one that is killed resumes, and runs nothing twice", func(c *cluster) {
		c.define("gated", blockUntilReleased, "maxQueued: 120", "pods: {max: 1, concurrency: 4}")
		args := append([]string{"submit", "gated"}, c.inputs("in", 150)...)
		first := c.follow(args...)
		first.prints("Waiting for the fleet: .*queue is full")
		first.Stop(syscall.SIGKILL)

		second := c.follow(args...)
		second.prints("Waiting for the fleet")
		second.Stop(syscall.SIGINT)
		c.mentions(second.output(), "150 files:", "submitted before", " left", "again to resume")

		c.release("all")
		got := c.cli("", append(args, "--output-dir", "out")...)
		if c.mentions(got.stderr, "submitted before", "150 succeeded"); got.code != 0 || len(c.runs(150)) != 150 || len(c.jobs(client.Filter{Function: "gated"})) != 150 {
			c.t.Errorf("got %d runs, and %+v", len(c.runs(150)), got)
		}
		if diff := cmp.Diff(readTree(c.path("in")), readTree(c.path("out"))); diff != "" {
			c.t.Errorf("the outputs (-want +got):\n%s", diff)
		}
	})

	c.part("a file that changes runs again, and a new key runs all", func(c *cluster) {
		c.define("echo", "cat")
		args := append([]string{"submit", "echo"}, c.inputs("few", 3)...)
		c.mentions(c.cli("", args...).stderr, "3 files: 3 submitted.")
		c.write("few/001.txt", "changed")
		c.mentions(c.cli("", append(args, "./few/002.txt")...).stderr, "3 files: 1 submitted, 2 submitted before")
		c.mentions(c.cli("", append(args, "--idempotency-key", "again")...).stderr, "3 files: 3 submitted.")
		if a, b := c.succeeds("", args[:3]...), c.succeeds("", args[:3]...); a == b || len(strings.Fields(a)) != 1 {
			c.t.Errorf("one file gave %q and %q, want a new id each time", a, b)
		}
	})

	c.part("a bad file stops no other", func(c *cluster) {
		c.define("picky", `input=$(cat); [ $input != n1 ] || [ -e $DIR/fixed ] && echo $input`)
		paths := append(c.inputs("a", 2), c.inputs("b/c d", 1)[0])
		args := slices.Concat([]string{"submit", "picky", "--output-dir", "picked", "-o", "json"}, paths)
		got := c.cli("", append(args, c.write("large", noise(100<<10)), c.write("huge", noise(2<<20)))...)
		var report struct {
			Files                                 []struct{ File, Output, Error string }
			Submitted, Refused, Succeeded, Failed int
		}
		testkit.Check(c.t, json.Unmarshal([]byte(got.stdout), &report))
		c.equal("the exit code and the counts", fmt.Sprint(got.code, report.Submitted, report.Refused, report.Succeeded, report.Failed), "2 3 2 2 1")
		c.mentions(report.Files[3].Error+report.Files[2].Output, "--max-payload", "picked/b/c d/000.txt")

		got = c.cli("", args...)
		if c.mentions(got.stderr, "a/001.txt: function picky exited with code 1", "fnfleet retry"); got.code != 1 {
			c.t.Errorf("a failed job gave the exit code %d", got.code)
		}
		c.write("fixed", "")
		c.succeeds("", "retry", "--function", "picky")
		c.succeeds("", args...)
		c.equal("the retry's output", readTree(c.path("picked"))["a/001.txt"], "n1\n")
	})

	c.part("one that waits says why, and counts what was cancelled", func(c *cluster) {
		c.define("held", "cat")
		c.succeeds("", "pause", "held")
		batch := c.follow(append([]string{"submit", "held", "--wait"}, c.inputs("held", 2)...)...)
		batch.prints("Waiting: held is paused")
		jobs := c.jobs(client.Filter{Function: "held"})
		c.mentions(c.cli("", "cancel", jobs[0].GetId(), "missing", jobs[1].GetId()).stderr, `no job "missing"`)
		batch.prints("2 cancelled.\nTo run the cancelled ones after all")
	})

	c.part("a folder of plain files is no batch", func(c *cluster) {
		c.mentions(c.cli("", "submit", "echo", "few").stderr, "few has no Kubernetes resources", "submit few/*")
	})

	c.part("packages share a config", func(c *cluster) {
		for _, dir := range []string{"p1", "p2"} {
			testkit.Check(c.t, os.CopyFS(c.path(dir), os.DirFS("../examples/package")))
		}
		c.succeeds("", "submit", "set-namespace", "p1", "p2", "--output-dir", "lists", "--", "namespace=prod")
		c.mentions(readTree(c.path("lists"))["p2"], "namespace: prod")
	})

	c.part("wrong use submits nothing", func(c *cluster) {
		c.define("unused", "cat")
		c.fails(2, "submit unused few/000.txt few/missing.txt", "few/missing.txt", "nothing was submitted")
		c.fails(2, "submit unused few/000.txt -", "standard input")
		c.fails(2, "submit unused few/000.txt --output-dir few", "would replace it")
		c.fails(2, "submit unknown few/000.txt few/001.txt", `"unknown"`)
		c.fails(2, "submit unused few/000.txt few/001.txt --delay 2s --deadline 1s", "leaves no time")
		c.fails(3, "submit unused few/000.txt few/001.txt --server "+c.deadAddress(), "cannot reach")
		c.equal("jobs", fmt.Sprint(len(c.jobs(client.Filter{Function: "unused"}))), "0")
	})

	c.part("a terminal gets a progress bar", func(c *cluster) {
		cmd := c.command("")
		line := bin("fnfleet") + " submit echo --wait " + strings.Join(c.inputs("shown", 2), " ")
		cmd.Path, cmd.Args = testkit.Must(exec.LookPath("script")), []string{"script", "-qec", line, os.DevNull}
		c.mentions(string(testkit.Must(cmd.Output())), "\rsubmitting ", "\rrunning ", "(0/2)", "2 succeeded")
	})
}
