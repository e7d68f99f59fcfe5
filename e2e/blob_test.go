//go:build e2e

package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/blobkit"
)

// The fleets of these tests hold 2 MiB whole. So medium fits into a message, and large does not.
var mediumInput, largeInput = noise(3 << 19), noise(3<<20 + 1)

// blobFleet is a cluster with a blob store.
type blobFleet struct {
	*cluster
	place *blobkit.Place
}

func (c *cluster) withBlobs(place *blobkit.Place, workers int, settings ...string) blobFleet {
	c.t.Helper()
	c.startSized(2, workers, 1, slices.Concat(place.Env, []string{"FNFLEET_BLOB_STORE=" + place.URL, "FNFLEET_MAX_PAYLOAD=20MiB", "FNFLEET_MAX_MESSAGE=2MiB"}, settings)...)
	c.define("same", "cat")
	return blobFleet{c, place}
}

// part runs a part that must leave no blob once its jobs are deleted.
func (f blobFleet) part(name string, run func(blobFleet)) {
	f.cluster.part(name, func(c *cluster) {
		f := blobFleet{c, f.place}
		run(f)
		f.succeeds("", "cancel", "--all")
		f.succeeds("", "delete-job", "--all")
		f.awaitBlobs(0)
	})
}

// awaitBlobs waits until the store has n blobs and no unfinished upload, and returns their ids. A broken upload stays for 15 s.
func (f blobFleet) awaitBlobs(n int) (ids []string) {
	f.t.Helper()
	testkit.Within(f.t, 3*testkit.WaitTimeout, 50*time.Millisecond, fmt.Sprint("the store has ", n, " blobs"), func() bool {
		var unfinished []string
		ids, unfinished = f.place.Names()
		return len(ids) == n && unfinished == nil
	})
	return ids
}

func (f blobFleet) awaitUpload() {
	f.t.Helper()
	testkit.Eventually(f.t, "an upload has begun", func() bool {
		_, unfinished := f.place.Names()
		return unfinished != nil
	})
}

func (c *cluster) stream(function, input string, opts ...client.JobOption) string {
	c.t.Helper()
	resp, err := c.fleet.SubmitStream(c.ctx, function, strings.NewReader(input), opts...)
	testkit.Check(c.t, err)
	return resp.GetJob().GetId()
}

func drained(d *client.Download, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer func() { _ = d.Close() }()
	data, err := io.ReadAll(d)
	return string(data), err
}

func (c *cluster) outputIs(id, want string) {
	c.t.Helper()
	got, err := drained(c.other.OpenOutput(c.ctx, id))
	testkit.Check(c.t, err)
	c.sameBytes("the output", got, want)
}

func (c *cluster) sameBytes(what, got, want string) {
	c.t.Helper()
	if got != want {
		c.t.Errorf("%s has %d bytes that begin %.60q, want %d that begin %.20q", what, len(got), got, len(want), want)
	}
}

func TestLargePayloads(t *testing.T) {
	t.Parallel()
	for kind, start := range blobkit.Kinds {
		t.Run(kind, func(t *testing.T) {
			f := newCluster(t).withBlobs(start(t), 1)
			f.part("every front door streams", streamsThroughEveryDoor)
			f.part("limits hold", limitsHold)
			f.part("a key finds its job however the input came", keysAndCache)
			f.part("blobs go with their job", blobsGoWithTheirJob)
			f.part("a damaged blob is never an output", damageIsNoOutput)
			f.part("a pipeline passes blobs on", pipelinesPassBlobs)
			f.part("kills in mid-upload leave nothing", killsLeaveNothing)
		})
	}
}

func streamsThroughEveryDoor(f blobFleet) {
	before := number(f.redis.InfoMap(f.ctx, "stats").Item("Stats", "total_net_input_bytes"))
	id := f.stream("same", largeInput)
	f.outputIs(id, largeInput)
	f.sameBytes("RunStream", testkit.Must(drained(f.fleet.RunStream(f.ctx, "same", io.MultiReader(strings.NewReader(largeInput))))), largeInput)
	f.sameBytes("Run", string(f.call("same", mediumInput).Output), mediumInput)
	f.sameBytes("Wait", string(f.ends(f.submit("same", mediumInput), succeeded, "").Output), mediumInput)
	f.sameBytes("/v1/run", f.expect("POST /v1/run?function=same", largeInput, http.StatusOK).body, largeInput)
	chunked, err := http.Post(f.dispatchers[0].http+"/v1/run?function=same", "", io.MultiReader(strings.NewReader(largeInput)))
	testkit.Check(f.t, err)
	f.sameBytes("a chunked body", string(testkit.Must(io.ReadAll(chunked.Body))), largeInput)
	testkit.Check(f.t, chunked.Body.Close())
	if sent := number(f.redis.InfoMap(f.ctx, "stats").Item("Stats", "total_net_input_bytes")) - before; sent > float64(len(largeInput)) {
		f.t.Errorf("Redis was sent %.0f bytes", sent)
	}

	for wanted, want := range map[string]string{"bytes=70000-70009": largeInput[70000:70010], "bytes=-5": largeInput[len(largeInput)-5:], "bytes=1-": largeInput[1:]} {
		got := f.request(f.dispatchers[1], "GET /v1/jobs/"+id+"/output", "", "Range", wanted)
		f.sameBytes(wanted, fmt.Sprint(got.status, got.body), fmt.Sprint(http.StatusPartialContent, want))
	}
	if got := f.request(f.dispatchers[1], "GET /v1/jobs/"+id+"/output", "", "Range", "bytes=99999999-"); got.status != http.StatusRequestedRangeNotSatisfiable {
		f.t.Errorf("a range past the end gets %d", got.status)
	}

	// This is more than the command line reads ahead.
	huge := noise(17 << 20)
	f.sameBytes("run from a pipe", f.succeeds(huge, "run", "same"), huge)
	f.sameBytes("result", f.succeeds("", "result", id), largeInput)
	f.succeeds("", "submit", "same", f.write("huge", huge), f.write("small", "small"), "--output-dir", "out")
	f.sameBytes("a batch's output", string(testkit.Must(os.ReadFile(f.path("out/huge")))), huge)

	f.define("nosy", "head -c 3 >/dev/null; env")
	if env := testkit.Must(drained(f.fleet.RunStream(f.ctx, "nosy", strings.NewReader(largeInput)))); !strings.Contains(env, "PATH=") || strings.Contains(env, "AWS_") || strings.Contains(env, "BLOB") {
		f.t.Errorf("a function that reads little printed %q", env)
	}
}

func limitsHold(f blobFleet) {
	f.define("flood", "cat /dev/zero")
	f.define("krm", "cat", "protocol: krm")
	f.mentions(f.ends(f.submit("flood", ""), failed, fnfleetv1.ReasonOutputTooLarge).Job.GetError().GetMessage(), "20 MiB")
	tooMuch := strings.Repeat("x", 20<<20+1)
	for _, input := range []io.Reader{strings.NewReader(tooMuch), io.MultiReader(strings.NewReader(tooMuch))} {
		_, err := f.fleet.SubmitStream(f.ctx, "same", input)
		f.refused(err, codes.ResourceExhausted, "20 MiB", "--max-payload")
	}
	f.expect("POST /v1/jobs?function=krm", largeInput, http.StatusRequestEntityTooLarge, "protocol krm", "--max-message")
	_, err := f.fleet.Submit(f.ctx, "same", []byte(largeInput))
	f.refused(err, codes.ResourceExhausted, "stream it", "--max-message")
	_, err = f.fleet.Wait(f.ctx, f.stream("same", largeInput))
	f.refused(err, codes.FailedPrecondition, "OpenOutput")

	broken := errors.New("the disk has failed")
	if _, err := f.fleet.SubmitStream(f.ctx, "same", io.MultiReader(strings.NewReader(largeInput), iotest.ErrReader(broken))); !errors.Is(err, broken) {
		f.t.Errorf("an input that fails gives %v", err)
	}
	for _, size := range []int{5, len(largeInput) - 1, len(largeInput) + 1} {
		_, err = f.fleet.SubmitStream(f.ctx, "same", misstated{strings.NewReader(largeInput), size})
		f.refused(err, codes.InvalidArgument, "was to have")
	}
	if jobs := f.jobs(client.Filter{Function: "same"}); len(jobs) != 1 {
		f.t.Errorf("there are the jobs %v", jobs)
	}
}

type misstated struct {
	io.Reader
	size int
}

func (m misstated) Len() int { return m.size }

func keysAndCache(f blobFleet) {
	key := client.WithIdempotencyKey("once")
	id := f.stream("same", mediumInput, key)
	f.equal("the repeat", f.submit("same", mediumInput, key), id)
	_, err := f.fleet.SubmitStream(f.ctx, "same", strings.NewReader(mediumInput[:len(mediumInput)-1]+"!"), key)
	f.refused(err, codes.AlreadyExists, id)
	f.outputIs(id, mediumInput)
	f.awaitBlobs(1)

	// What the cache can hold stays in Redis. Anything larger runs each time.
	f.define("cached", "echo >>$DIR/cached; cat; [ ! -e $DIR/twice ] || cat $DIR/twice", "cache: {ttl: 1h}")
	for _, input := range []string{mediumInput, mediumInput, largeInput, largeInput[1:]} {
		f.outputIs(f.stream("cached", input), input)
	}
	f.write("twice", largeInput)
	for _, id := range []string{f.submit("cached", ""), f.submit("cached", "")} {
		f.outputIs(id, largeInput)
	}
	f.equal("the runs", string(testkit.Must(os.ReadFile(f.path("cached")))), "\n\n\n\n\n")
}

func blobsGoWithTheirJob(f blobFleet) {
	waiting := f.stream("same", largeInput, client.WithDelay(time.Hour))
	f.sameBytes("the input", f.expect("GET /v1/jobs/"+waiting+"/input", "", http.StatusOK).body, largeInput)
	testkit.Must(f.fleet.Cancel(f.ctx, waiting))
	f.define("brief", "cat", "keep: {succeeded: 1s}")
	f.stream("brief", largeInput)
	testkit.Must(drained(f.fleet.RunStream(f.ctx, "same", strings.NewReader(largeInput))))
	f.awaitBlobs(0)

	f.define("picky", "[ -e $DIR/fixed ] && exec sha256sum; cat; exit 1")
	id := f.stream("picky", largeInput)
	printed, err := drained(f.fleet.OpenOutput(f.ctx, id))
	if _, isFailure := errors.AsType[*client.JobError](err); !isFailure || printed != largeInput {
		f.t.Errorf("the failed job gives %d bytes, and %v", len(printed), err)
	}
	f.sameBytes("the kept input", f.succeeds("", "input", id), largeInput)
	f.succeeds("", "pause", "picky")
	retry := testkit.Must(f.fleet.Retry(f.ctx, id)).GetId()
	testkit.Check(f.t, f.fleet.Delete(f.ctx, id))
	f.awaitBlobs(1)
	f.write("fixed", "")
	f.succeeds("", "resume", "picky")
	f.outputIs(retry, fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(largeInput))))
	f.awaitBlobs(0)
}

func damageIsNoOutput(f blobFleet) {
	f.define("careful", "cat >/dev/null; touch $DIR/ended")
	f.succeeds("", "pause", "careful")
	id := f.stream("careful", largeInput)
	input := f.awaitBlobs(1)[0]
	f.place.Write(input, f.place.Read(input)[:2<<20])
	f.succeeds("", "resume", "careful")
	f.ends(id, failed, fnfleetv1.ReasonBlobDamaged)
	if _, err := os.Stat(f.path("ended")); err == nil {
		f.t.Error("the function took a cut input for a whole one")
	}
	testkit.Check(f.t, f.fleet.Delete(f.ctx, id))

	id = f.stream("same", largeInput)
	f.outputIs(id, largeInput)
	output := f.awaitBlobs(1)[0]
	stored := f.place.Read(output)
	stored[2<<20] ^= 1
	f.place.Write(output, stored)
	got, err := drained(f.fleet.OpenOutput(f.ctx, id))
	if f.refused(err, codes.DataLoss, "altered"); !strings.HasPrefix(largeInput, got) {
		f.t.Error("the client gave other bytes")
	}
	resp, err := http.Get(f.dispatchers[0].http + "/v1/jobs/" + id + "/output")
	testkit.Check(f.t, err)
	if body, err := io.ReadAll(resp.Body); err == nil {
		f.t.Errorf("HTTP gave %d bytes and no error", len(body))
	}
	_ = resp.Body.Close()
	f.mentions(f.request(f.dispatchers[0], "GET /v1/jobs/"+id+"/output", "", "Range", "bytes=2096000-2096010").body, fnfleetv1.ReasonBlobDamaged)
	if got := f.cli("", "result", id); got.code != 3 {
		f.t.Errorf("result exits with %d: %s", got.code, got.stderr)
	}
	testkit.Check(f.t, f.fleet.Delete(f.ctx, id))
	f.awaitBlobs(0)

	// A batch runs the file again.
	batch := []string{"submit", "same", f.write("again", largeInput), "--wait"}
	f.succeeds("", batch...)
	output = f.awaitBlobs(1)[0]
	f.place.Write(output, f.place.Read(output)[:1<<20])
	f.succeeds("", append(batch, "--output-dir", "rerun")...)
	f.sameBytes("the batch's output", string(testkit.Must(os.ReadFile(f.path("rerun/again")))), largeInput)
}

func pipelinesPassBlobs(f blobFleet) {
	f.define("fleeting", "cat", "keep: {succeeded: 3s}")
	f.define("flaky", "[ -e $DIR/mended ] && cat")
	f.definePipeline("inner", "same fleeting")
	f.definePipeline("outer", "fleeting flaky inner")
	id := f.stream("outer", largeInput)
	first := f.ends(id, failed, fnfleetv1.ReasonStepFailed).Job.GetSteps()[0].GetJob()
	testkit.Eventually(f.t, "the first step's job has expired", func() bool {
		job, err := f.fleet.Get(f.ctx, first)
		return err != nil || job.GetOutputExpired()
	})
	f.write("mended", "")
	retry := testkit.Must(f.fleet.Retry(f.ctx, id)).GetId()
	f.outputIs(retry, largeInput)
	for _, job := range f.jobs(client.Filter{}) {
		if job.GetId() != retry {
			_ = f.fleet.Delete(f.ctx, job.GetId()) // it may have expired
		}
	}
	f.awaitBlobs(1)
	f.outputIs(retry, largeInput)

	f.definePipeline("spread", "same same*")
	array := `["` + strings.Repeat("x", 3<<19) + `",2]`
	f.outputIs(f.stream("spread", array), array)
	f.mentions(f.ends(f.stream("spread", largeInput), failed, fnfleetv1.ReasonStepFailed).Job.GetError().GetMessage(), "--max-message")
}

func killsLeaveNothing(f blobFleet) {
	// The first run stops in the middle of its output.
	f.define("halting", "cat; [ -e $DIR/halted ] || { touch $DIR/halted; sleep 600; }; printf end")
	id := f.stream("halting", largeInput)
	f.awaitUpload()
	testkit.Eventually(f.t, "the function has halted", func() bool { _, err := os.Stat(f.path("halted")); return err == nil })

	doomed := f.add("dispatcher")
	endless, more := io.Pipe()
	defer func() { _ = more.Close() }()
	refusal := make(chan error, 1)
	go func() {
		_, err := dial(f.t, doomed).SubmitStream(f.ctx, "same", endless)
		refusal <- err
	}()
	testkit.Must(io.WriteString(more, noise(7<<20)))
	testkit.Eventually(f.t, "both uploads have begun", func() bool { _, unfinished := f.place.Names(); return len(unfinished) == 2 })
	doomed.Stop(syscall.SIGKILL)
	f.workers[0].Stop(syscall.SIGKILL)
	f.refused(testkit.Receive(f.t, "the upload's end", refusal), codes.Unavailable)

	f.add("worker")
	f.outputIs(id, largeInput+"end")
	if job := f.job(id); job.GetAttempts() != 1 || job.GetHistory()[0].GetError().GetReason() != fnfleetv1.ReasonHandedBack {
		f.t.Errorf("got %v", job)
	}
}

func TestLargeJobsWaitForTheStore(t *testing.T) {
	f := newCluster(t).withBlobs(blobkit.Folder(t), 1)
	f.define("grows", "head -c 3000000 /dev/zero")

	f.part("while it is away", func(f blobFleet) {
		f.succeeds("", "pause", "same")
		reads := f.stream("same", largeInput)
		testkit.Check(f.t, os.Rename(f.place.Dir, f.place.Dir+".away"))
		f.succeeds("", "resume", "same")
		writes := f.submit("grows", "")
		for _, id := range []string{reads, writes} {
			f.mentions(f.awaitReason(id, fnfleetv1.ReasonBlobStoreUnavailable).GetError().GetMessage(), f.place.Dir)
		}
		f.expect("POST /v1/jobs?function=same", largeInput, http.StatusServiceUnavailable, fnfleetv1.ReasonBlobStoreUnavailable)
		f.equal("a small call", string(f.call("same", "small").Output), "small")
		f.mentions(f.cli("", "doctor", "--blob-store", f.place.URL).stdout, "failure   blobs")

		testkit.Check(f.t, os.Rename(f.place.Dir+".away", f.place.Dir))
		f.outputIs(reads, largeInput)
		f.outputIs(writes, string(make([]byte, 3000000)))
		if a, b := f.job(reads).GetAttempts(), f.job(writes).GetAttempts(); a != 1 || b != 1 {
			f.t.Errorf("they spent %d and %d attempts", a, b)
		}
		f.mentions(f.cli("", "doctor", "--blob-store", f.place.URL).stdout, "can be written")
	})

	f.part("while the only worker has another", func(f blobFleet) {
		f.workers[0].Stop(syscall.SIGTERM)
		other := blobkit.Folder(f.t)
		stranger := f.add("worker", "FNFLEET_BLOB_STORE="+other.URL)
		id := f.stream("same", largeInput)
		f.mentions(f.awaitReason(id, fnfleetv1.ReasonBlobStoreUnavailable).GetError().GetMessage(), f.place.URL, other.URL, "the same --blob-store")
		f.equal("a small call", string(f.call("same", "small").Output), "small")
		testkit.Eventually(f.t, "the worker says so", func() bool { return strings.Contains(stranger.log(), "the same --blob-store") })
		f.mentions(f.cli("", "doctor", "--blob-store", f.place.URL).stdout, "has the blob store "+other.URL)
		stranger.Stop(syscall.SIGTERM)
		f.add("worker")
		f.outputIs(id, largeInput)
	})

	f.part("a call outlives its worker unless it is streaming", func(f blobFleet) {
		f.define("slow", "cat >$DIR/read; echo $$ >>$DIR/runs; until [ -e $DIR/go ]; do sleep 0.02; done; cat $DIR/read")
		id, first := f.stream("slow", largeInput), f.add("worker") // those of earlier parts have ended with them
		testkit.Lines(f.t, f.path("runs"), 1)
		first.Stop(syscall.SIGKILL)
		f.write("go", "")
		f.add("worker")
		f.outputIs(id, largeInput)
		if runs := testkit.Lines(f.t, f.path("runs"), 1); len(runs) != 1 {
			f.t.Errorf("the runs were %v", runs)
		}
	})
}

func TestDevKeepsLargePayloadsInAFolder(t *testing.T) {
	c := newCluster(t)
	config := c.write("functions.yaml", c.manifest("same", "cat"))
	dev := launch(t, environment(c.dir), "dev", "--state-dir", c.path("state"), "--config", config, "--max-payload", "5GiB", "--tick", "100ms").awaitReady(t)
	c.fleet, c.other = dial(t, dev), dial(t, dev)
	id := c.stream("same", largeInput)
	c.outputIs(id, largeInput)
	blobs := func() int { return len(testkit.Must(filepath.Glob(c.path("state/*/default/blobs/default/*")))) }
	testkit.Eventually(t, "only the output is left", func() bool { return blobs() == 1 })
	testkit.Check(t, c.fleet.Delete(c.ctx, id))
	testkit.Eventually(t, "the output has gone", func() bool { return blobs() == 0 })
	dev.Stop(syscall.SIGTERM)

	c.sameBytes("a private fleet's output", c.succeeds(largeInput, "run", "same", "--config", config), largeInput)
	c.fails(2, "dispatcher --max-payload 1GiB", "--blob-store")
	c.fails(2, "worker --blob-store /var/blobs", "file:///PATH")
}
