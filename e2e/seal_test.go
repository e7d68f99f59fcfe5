//go:build e2e

package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane/fnpb"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

// newLoggedCluster has a Redis that writes every change to its AOF at once, and dumps what it holds as it is.
func newLoggedCluster(t *testing.T) *cluster {
	t.Helper()
	return newCluster(t, "--appendonly", "yes", "--appendfsync", "always", "--rdbcompression", "no")
}

// stored returns all that Redis holds, and all that was ever written to it.
func (c *cluster) stored() (all string) {
	testkit.Check(c.t, c.redis.Save(c.ctx).Err())
	testkit.Check(c.t, filepath.WalkDir(c.redis.ConfigGet(c.ctx, "dir").Val()["dir"], func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			all += string(testkit.Must(os.ReadFile(path)))
		}
		return err
	}))
	return all
}

func withCredential(marker string, in input) *fnpb.RunFunctionRequest {
	req := request(in)
	req.Credentials = map[string]*fnpb.Credentials{"db": {CredentialData: &fnpb.CredentialData{Data: map[string][]byte{"password": []byte(marker)}}}}
	return req
}

func TestACredentialIsNowhereButWithItsCaller(t *testing.T) {
	var spans, published syncBuffer
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(&spans, r.Body) }))
	t.Cleanup(collector.Close)
	c := newLoggedCluster(t).startSized(1, 1, 1, "FNFLEET_LOG_LEVEL=debug", "OTEL_EXPORTER_OTLP_ENDPOINT="+collector.URL)
	messages := c.redis.PSubscribe(c.ctx, "*")
	testkit.Must(messages.Receive(c.ctx))
	var hearing sync.WaitGroup
	hearing.Go(func() {
		for message := range messages.Channel() {
			_, _ = published.Write([]byte(message.Payload))
		}
	})
	c.ctx = metadata.AppendToOutgoingContext(c.ctx, "traceparent", "00-0123456789abcdef0123456789abcdef-00000000000000aa-01")

	marker := rand.Text()
	c.compose("secretive", "", "cache: {}", "maxAttempts: 1")
	secretive := c.callerOf("secretive")
	for range 2 {
		resp := secretive.answer(withCredential(marker, input{"ttl": "1m"}))
		c.equal("the connection detail", string(resp.GetDesired().GetComposite().GetConnectionDetails()["password"]), marker)
	}
	secretive.answer(withCredential(marker, input{"fatal": marker}))
	c.refused(secretive.fail(input{"error": marker}), codes.Unavailable, marker)
	_, err := secretive.send("v1", withCredential(marker, input{"exit": 1})) // it logs the request as it dies
	c.refused(err, codes.Unavailable, "exited")
	kept := c.submit("secretive", string(testkit.Must(proto.Marshal(withCredential(marker, nil)))), client.WithIdempotencyKey("key"))
	c.mentions(string(c.ends(kept, succeeded, "").Output), marker)
	c.define("leaky", "tee /dev/stderr")
	c.mentions(string(c.ends(c.submit("leaky", marker), succeeded, "").Job.GetLog()), marker)

	// Only the two asynchronous jobs keep a body.
	testkit.Eventually(t, "delivered bodies are deleted", func() bool {
		outputs := slices.DeleteFunc(c.redis.Keys(c.ctx, "*:out:*").Val(), func(key string) bool { return !c.redis.HExists(c.ctx, key, "output").Val() })
		return len(c.redis.Keys(c.ctx, "*:in:*").Val()) == 0 && len(outputs) == 2
	})

	places := map[string]string{"Redis": c.stored(), "metrics": c.metrics(c.dispatchers[0]) + c.metrics(c.workers[0])}
	for _, listing := range []string{"jobs", "pods", "functions", "status"} {
		places["listings"] += c.succeeds("", listing) + c.succeeds("", listing, "-o", "json")
	}
	for _, role := range slices.Concat(c.dispatchers, c.workers, c.schedulers) {
		role.Stop(syscall.SIGTERM)
		places["logs"] += role.log()
	}
	_ = messages.Close()
	hearing.Wait()
	places["traces"], places["notifications"] = spans.String(), published.String()
	for place, text := range places {
		// The name shows that the place was read, and that it has plain text.
		if c.mentions(text, map[bool]string{false: "secretive", true: "fnfleet_worker"}[place == "metrics"]); strings.Contains(text, marker) {
			t.Errorf("the credential is in %s", place)
		}
	}
}

type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestKeysRotateWithNoJobLost(t *testing.T) {
	c := newCluster(t)
	old, next := string(testkit.Must(os.ReadFile(c.path("keys")))), c.succeeds("", "keygen")
	c.startSized(1, 1, 0)
	c.define("held", blockUntilReleased, "pods: {max: 1, concurrency: 1}")
	c.define("cat", "cat")
	done, running, waiting := c.submit("cat", "done", client.WithIdempotencyKey("done")), c.submit("held", "running"), c.submit("held", "waiting")
	c.ends(done, succeeded, "")
	c.runs(1)

	loads := 1
	rewrite := func(keys string) {
		c.write("keys", keys)
		loads++
		testkit.Eventually(t, "the dispatcher has the keys", func() bool { return strings.Count(c.dispatchers[0].log(), "seal keys loaded") == loads })
	}
	rewrite(next + old)
	later := c.submit("cat", "later")
	c.equal("the job of a repeat", c.submit("cat", "done", client.WithIdempotencyKey("done")), done)
	if binding := c.redis.Get(c.ctx, c.redis.Keys(c.ctx, "fnfleet:default:key:*").Val()[0]).Val(); strings.Contains(binding, fmt.Sprintf("%x", sha256.Sum256([]byte("0 0 0 done")))) {
		t.Error("whoever reads Redis can confirm a guess of the input")
	}
	c.release("all")
	for id, want := range map[string]string{done: "done", running: "running", waiting: "waiting", later: "later"} {
		c.equal("the output", string(c.ends(id, succeeded, "").Output), want)
	}

	rewrite(next)
	c.ends(later, succeeded, "")
	_, err := c.fleet.Wait(c.ctx, done)
	c.refused(err, codes.FailedPrecondition, "cannot be unsealed", "--seal-keys")
	c.equal("the number of jobs listed", fmt.Sprint(len(c.jobs(client.Filter{}))), "4")

	c.fails(2, "worker --seal-keys "+c.path("absent"), "absent", "fnfleet keygen")
	c.fails(2, "worker --seal-keys "+c.write("short", "hunter2\n"), "line 1", "fnfleet keygen")
	key := strings.TrimSpace(next)
	if got := c.cli("", "worker", "--seal-keys", key); got.code != 2 || !strings.Contains(got.stderr, "a key itself") || strings.Contains(got.stderr, key) {
		t.Errorf("a key in place of its file should be refused, and not quoted: %+v", got)
	}
	c.fails(2, "worker --seal-keys secret:Not/A/Name", "secret:NAMESPACE/NAME")
}

func TestAWorkerWithOtherKeysLosesNoJob(t *testing.T) {
	c := newCluster(t).startSized(1, 0, 0)
	c.succeeds("", "keygen", c.path("other"))
	c.add("worker", "FNFLEET_SEAL_KEYS="+c.path("other"))
	c.define("cat", "cat")

	id := c.submit("cat", "kept")
	_, err := c.fleet.Run(c.ctx, "cat", []byte("refused"))
	c.mentions(fmt.Sprint(err), "cannot be unsealed", "--seal-keys")
	testkit.Eventually(t, "the job shows the cause", func() bool { return c.job(id).GetError().GetReason() == fnfleetv1.ReasonSealed })
	c.write("other", string(testkit.Must(os.ReadFile(c.path("keys")))))
	result := c.ends(id, succeeded, "")
	c.equal("the output and the attempts", fmt.Sprint(string(result.Output), result.Job.GetAttempts()), "kept1")
}

func TestADispatcherWithKeysAlwaysSeals(t *testing.T) {
	t.Run("beside a worker with no keys", func(t *testing.T) { sealsBesideWorker(t, func(*cluster) string { return noKeys }) })
	t.Run("beside one with other keys", func(t *testing.T) {
		sealsBesideWorker(t, func(c *cluster) string { return "FNFLEET_SEAL_KEYS=" + c.write("other", c.succeeds("", "keygen")) })
	})
}

func sealsBesideWorker(t *testing.T, keysOf func(*cluster) string) {
	t.Helper()
	c := newLoggedCluster(t)
	lacking := c.add("worker", keysOf(c))
	c.startSized(1, 0, 0)
	c.define("cat", "cat")
	secret := rand.Text()
	id := c.submit("cat", secret)
	testkit.Eventually(t, "the job shows the cause", func() bool { return c.job(id).GetError().GetReason() == fnfleetv1.ReasonSealed })
	c.mentions(c.succeeds("", "status"), "1 of the workers", "--seal-keys")

	keyed := c.add("worker")
	c.equal("the output", string(c.ends(id, succeeded, "").Output), secret)

	// With the other worker frozen, only the one that lacks the key can take this call, and it must not fail it.
	testkit.Check(t, keyed.Process.Process.Signal(syscall.SIGSTOP))
	c.define("fresh", "cat")
	handedBack := func() float64 {
		return metricOf(c.metrics(lacking), `fnfleet_worker_attempts_total{verdict="returned"}`)
	}
	before := handedBack()
	answered := make(chan error, 1)
	go func() {
		_, err := c.fleet.Run(c.ctx, "fresh", []byte(secret))
		answered <- err
	}()
	testkit.Eventually(t, "the call is handed back", func() bool { return handedBack() > before })
	testkit.Check(t, keyed.Process.Process.Signal(syscall.SIGCONT))
	testkit.Check(t, testkit.Receive(t, "the answer", answered))
	if strings.Contains(c.stored(), secret) {
		t.Error("Redis has the input as it is")
	}
}

func TestADispatcherWithNoKeysStaysOutOfASealedFleet(t *testing.T) {
	c := newLoggedCluster(t).startSized(1, 1, 0, noKeys)
	keyless, keys := c.fleet, "FNFLEET_SEAL_KEYS="+c.path("keys")
	c.define("cat", "cat")
	c.compose("steady", "")
	unsealed, early := c.submit("cat", "plain"), c.submit("steady", encoded(nil))
	c.ends(unsealed, succeeded, "")
	c.ends(early, succeeded, "")

	// Workers are given keys first. The dispatcher that runs goes on, and no other joins it.
	worker := c.add("worker", keys)
	c.workers[0].Stop(syscall.SIGTERM)
	c.call("cat", "still plain")
	c.fails(2, "dispatcher", "seals its jobs", "--seal-keys")

	keyed := c.add("dispatcher", keys)
	testkit.Eventually(t, "the dispatcher with no keys refuses jobs", func() bool {
		_, err := keyless.Submit(c.ctx, "cat", nil)
		return fnfleetv1.RefusalOf(err) == fnfleetv1.ReasonSealed
	})
	c.fleet, c.other = dial(t, keyed), dial(t, keyed)
	c.dialAs(nil, keyed.grpc, "steady").answer(request(nil))
	c.equal("the unsealed output", string(c.ends(unsealed, succeeded, "").Output), "plain")
	c.equal("the early answer", about(decoded(c.ends(early, succeeded, "").Output), "says"), "steady")

	// The fleet stays sealed while none of its roles runs.
	worker.Stop(syscall.SIGTERM)
	keyed.Stop(syscall.SIGTERM)
	c.fails(2, "dispatcher", "seals its jobs", "--seal-keys")
	if got := c.cli("", "dev"); got.code != 2 || !strings.Contains(got.stderr, "seals its jobs") {
		t.Errorf("dev joined the fleet, or failed for another cause: %+v", got)
	}
}

func TestCrossplaneIsSealedWithNoKeysGiven(t *testing.T) {
	c := newLoggedCluster(t).startSized(1, 1, 0, "FNFLEET_SEAL_KEYS=")
	c.mentions(c.dispatchers[0].log(), "stored unsealed", "--seal-keys")
	c.compose("secretive", "")
	marker := rand.Text()
	c.callerOf("secretive").answer(withCredential(marker, nil))
	if strings.Contains(c.stored(), marker) {
		t.Error("the credential is in Redis")
	}

	homeless := c.add("dispatcher", "HOME=")
	c.refused(c.dialAs(nil, homeless.grpc, "secretive").fail(nil), codes.FailedPrecondition, "no key", "--seal-keys")
}
