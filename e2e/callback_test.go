//go:build e2e

package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"google.golang.org/grpc/codes"

	"github.com/fnfleet/fnfleet/api/client"
	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/protocol/view"
	"github.com/fnfleet/fnfleet/internal/testkit"
	"github.com/fnfleet/fnfleet/internal/testkit/rediskit"
)

const allowLoopback = "FNFLEET_ALLOW_CALLBACK=loopback"

// receiver is a server for callbacks, which fails its test if the library of Standard Webhooks does not verify one.
type receiver struct {
	*httptest.Server
	t testing.TB

	mu  sync.Mutex
	got map[string][]delivery // by webhook-id
}

type delivery struct {
	view.Event
	path   string
	header http.Header
	body   []byte
}

// newReceiver accepts every callback, unless answer says otherwise. try counts the deliveries of one id.
func newReceiver(tb testing.TB, secret string, answer func(w http.ResponseWriter, r *http.Request, try int)) *receiver {
	tb.Helper()
	verifier, rec := testkit.Must(standardwebhooks.NewWebhook(secret)), &receiver{t: tb, got: map[string][]delivery{}}
	rec.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // its dispatcher was killed
		}
		d, id := delivery{path: r.RequestURI, header: r.Header, body: body}, r.Header.Get(standardwebhooks.HeaderWebhookID)
		if err := verifier.Verify(body, r.Header); err != nil || json.Unmarshal(body, &d.Event) != nil || d.Data.ID != id {
			tb.Errorf("callback %s is %s: %v", id, body, err)
		}
		rec.mu.Lock()
		rec.got[id] = append(rec.got[id], d)
		try := len(rec.got[id])
		rec.mu.Unlock()
		if answer != nil {
			answer(w, r, try)
		}
	}))
	tb.Cleanup(func() {
		_ = rec.Listener.Close() // first, or a dispatcher could connect again
		rec.CloseClientConnections()
		rec.Close()
	})
	return rec
}

func (c *cluster) receiver(answer func(w http.ResponseWriter, r *http.Request, try int)) *receiver {
	return newReceiver(c.t, testkit.Must(c.fleet.CallbackSecret(c.ctx)), answer)
}

func (r *receiver) of(id string) []delivery {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.got[id])
}

// await returns a job's delivery of some number.
func (r *receiver) await(id string, number int) delivery {
	r.t.Helper()
	testkit.Within(r.t, 2*testkit.WaitTimeout, 10*time.Millisecond, fmt.Sprint("delivery ", number, " of ", id), func() bool { return len(r.of(id)) >= number })
	return r.of(id)[number-1]
}

func refusesFirst(w http.ResponseWriter, _ *http.Request, try int) {
	if try == 1 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func holdsFirst(_ http.ResponseWriter, r *http.Request, try int) {
	if try == 1 {
		<-r.Context().Done()
	}
}

func (c *cluster) awaitDelivered(id string) (job *fnfleetv1.Job) {
	c.t.Helper()
	testkit.Eventually(c.t, "the callback is delivered", func() bool {
		job = c.job(id)
		return job.GetCallback().GetState().Word() == "delivered" && len(job.GetDeliveries()) > 0
	})
	return job
}

func TestCallbacks(t *testing.T) {
	c := newLoggedCluster(t).startSized(2, 1, 1, allowLoopback, "FNFLEET_LOG_LEVEL=debug")
	c.define("echo", "cat")
	c.define("broken", "echo why >&2; exit 3")
	c.define("cached", "cat", "cache: {}")
	c.defineMirror("mirror")
	token := rand.Text()

	c.part("every way in", func(c *cluster) {
		r := c.receiver(nil)
		to := r.URL + "/hook?token=" + token
		for _, id := range []string{
			c.submit("echo", token, client.WithCallback(to)),
			testkit.Must(c.fleet.Run(c.ctx, "echo", []byte(token), client.WithCallback(to))).Job.GetId(),
			c.expect("POST /v1/jobs?function=echo&callback="+url.QueryEscape(to), token, http.StatusAccepted, `"state":"pending"`).field("id").(string),
			strings.TrimSpace(c.succeeds(token, "submit", "echo", "--callback", to)),
		} {
			got := r.await(id, 1)
			c.equal("the callback", got.Type+" "+got.path+" "+*got.Data.Output, "job.succeeded /hook?token="+token+" "+token)
			c.equal("its receiver", c.awaitDelivered(id).GetCallback().GetReceiver(), r.URL)
		}
		id := c.request(c.dispatchers[0], "POST /fn/mirror", "", "Fnfleet-Callback", to).header.Get("Fnfleet-Job-Id")
		c.equal("the status of an HTTP function", fmt.Sprint(r.await(id, 1).Data.HTTPStatus), "200")
		c.equal("the secret", strings.TrimSpace(c.succeeds("", "callback-secret")), testkit.Must(c.other.CallbackSecret(c.ctx)))
	})

	c.part("a scheduled pipeline has one", func(c *cluster) {
		r := newReceiver(c.t, strings.TrimSpace(c.succeeds("", "callback-secret", "--schedules")), nil)
		c.define("step", "cat")
		c.definePipeline("nightly", "step step", fmt.Sprintf("schedules: [{name: all, cron: '@yearly', input: tonight, callback: %q}]", r.URL))
		c.equal("the output", *r.await(strings.TrimSpace(c.succeeds("", "fire", "nightly")), 1).Data.Output, "tonight")
	})

	c.part("every way to end", func(c *cluster) {
		r := c.receiver(nil)
		to := client.WithCallback(r.URL)
		broken := c.submit("broken", "", to)
		c.equal("the reason", r.await(broken, 1).Data.Error.Reason, fnfleetv1.ReasonFunctionFailed)
		retry := testkit.Must(c.fleet.API().Retry(c.ctx, &fnfleetv1.RetryRequest{Id: broken})).GetJob()
		c.equal("the retry's callback", r.await(retry.GetId(), 1).Data.RetryOf, broken)

		delayed := c.submit("echo", "", to, client.WithDelay(time.Hour))
		testkit.Must(c.fleet.Cancel(c.ctx, delayed))
		c.equal("the type", r.await(delayed, 1).Type, "job.cancelled")

		c.apply(header("twice") + "  steps: [{function: echo}, {function: echo}]\n")
		c.equal("a pipeline's output", *r.await(c.submit("twice", "a", to), 1).Data.Output, "a")

		c.call("cached", "a")
		if got := r.await(c.submit("cached", "a", to), 1); !got.Data.Cached || *got.Data.Output != "a" {
			c.t.Errorf("got %s", got.body)
		}
		for _, output := range []string{"\xff", strings.Repeat("a", 17<<10)} {
			if got := r.await(c.submit("echo", output, to), 1); got.Data.Output != nil || got.Data.OutputSize != int64(len(output)) {
				c.t.Errorf("got %.200s", got.body)
			}
		}
	})

	c.part("a refused one comes again, also of a deleted job", func(c *cluster) {
		r := c.receiver(refusesFirst)
		to := client.WithCallback(strings.Replace(r.URL, "//", "//user:"+token+"@", 1))
		kept, deleted := c.submit("echo", token, to), c.submit("echo", token, to)
		first := r.await(deleted, 1)
		testkit.Must(c.fleet.API().Delete(c.ctx, &fnfleetv1.DeleteRequest{Id: deleted}))
		c.equal("the body", string(r.await(deleted, 2).body), string(first.body))
		if _, password, _ := (&http.Request{Header: first.header}).BasicAuth(); password != token {
			c.t.Errorf("the password is %q", password)
		}
		c.awaitDelivered(kept)
		c.expect("GET /v1/jobs/"+kept, "", http.StatusOK, `"deliveries":[{"number":1,`, `"status":503,"error":"the receiver answered 503"},{"number":2,`)
		c.mentions(c.succeeds("", "describe", kept), r.URL+", delivered", "answered 503", "answered 200")
	})

	c.part("refusals", func(c *cluster) {
		to := c.receiver(nil).URL
		c.submit("echo", "", client.WithCallback(to), client.WithIdempotencyKey("k"))
		_, err := c.fleet.Submit(c.ctx, "echo", nil, client.WithCallback(to+"/other"), client.WithIdempotencyKey("k"))
		c.refused(err, codes.AlreadyExists, "callback")
		c.fails(2, "submit echo --callback ftp://127.0.0.1/"+token, "no http or https URL")
		_, err = dial(c.t, c.add("dispatcher", "FNFLEET_ALLOW_CALLBACK=")).Submit(c.ctx, "echo", nil, client.WithCallback(to))
		c.refused(err, codes.PermissionDenied, "allows no callbacks", "--allow-callback "+to)
		c.fails(2, "dispatcher --allow-callback 127.0.0.0/33", "no pattern")
	})

	c.part("a receiver outlasts the rotation of keys", func(c *cluster) {
		before := testkit.Must(c.fleet.CallbackSecret(c.ctx))
		c.write("keys", string(seal.Generate())+string(testkit.Must(os.ReadFile(c.path("keys")))))
		for _, fleet := range []*client.Client{c.fleet, c.other} {
			testkit.Eventually(c.t, "there is a new secret", func() bool { return testkit.Must(fleet.CallbackSecret(c.ctx)) != before })
		}
		for _, r := range []*receiver{newReceiver(c.t, before, nil), c.receiver(nil)} {
			c.awaitDelivered(c.submit("echo", "", client.WithCallback(r.URL)))
		}
	})

	testkit.Eventually(t, "the queue is gone", func() bool { return len(testkit.Keys(c.redis, "*{default.callbacks}*")) == 0 })
	if strings.Contains(c.stored()+c.dispatchers[0].log()+c.dispatchers[1].log()+c.workers[0].log(), token) {
		t.Error("a URL or an output is in Redis or in a log")
	}
	c.expect("GET /metrics", "", http.StatusOK, `fnfleet_callback_deliveries_total{state="delivered"}`, "fnfleet_callbacks_pending ")
}

func TestCallbacksOutliveTheirDispatcher(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			c := newCluster(t)
			c.on(rediskit.Options{Kind: redisconn.Cluster})
			c.startSized(1, 1, 1, allowLoopback)
			c.define("gated", blockUntilReleased)
			r := c.receiver(holdsFirst)
			unsent := c.receiver(nil)
			onItsWay, unfinished := c.submit("gated", "a", client.WithCallback(r.URL)), c.submit("gated", "b", client.WithCallback(unsent.URL))
			c.release("a")
			r.await(onItsWay, 1)
			c.dispatchers[0].Stop(signal)
			c.release("b")

			c.other = dial(t, c.add("dispatcher"))
			unsent.await(unfinished, 1)
			r.await(onItsWay, 2)
			c.awaitDelivered(onItsWay)
		})
	}
}

func TestDevKeepsCallbacksAndItsSecret(t *testing.T) {
	c := newCluster(t)
	c.env = slices.DeleteFunc(c.env, func(setting string) bool { return strings.HasPrefix(setting, "FNFLEET_SEAL_KEYS=") })
	config := c.write("functions.yaml", c.manifest("echo", "cat"))
	dev := c.dev("work", "--config", config)
	r := c.receiver(holdsFirst)
	id := c.submit("echo", "a", client.WithCallback(r.URL))
	r.await(id, 1)
	dev.Stop(syscall.SIGTERM)

	c.dev("work", "--config", config)
	c.equal("the output", *r.await(id, 2).Data.Output, "a")
	c.awaitDelivered(id)
}

func TestADeadReceiverHoldsUpNothingAndIsBounded(t *testing.T) {
	c := newCluster(t).startSized(2, 1, 1, allowLoopback, "FNFLEET_MAX_POOL_BYTES=2MiB", "FNFLEET_SEAL_KEYS=")
	c.define("echo", "cat", "cache: {}")
	c.call("echo", "a")
	back := make(chan struct{})
	slow := c.receiver(func(_ http.ResponseWriter, r *http.Request, _ int) {
		select {
		case <-back:
		case <-r.Context().Done():
		}
	})
	var accepted []string
	testkit.Within(t, 3*testkit.WaitTimeout, 0, "the receiver has filled its space", func() bool {
		job, err := c.fleet.Submit(c.ctx, "echo", []byte("a"), client.WithCallback(slow.URL))
		if err != nil {
			c.refused(err, codes.ResourceExhausted, "callbacks that wait for "+slow.URL)
			return true
		}
		accepted = append(accepted, job.GetId())
		testkit.Must(c.fleet.API().Delete(c.ctx, &fnfleetv1.DeleteRequest{Id: job.GetId()}))
		return false
	})

	quick := c.receiver(nil)
	quick.await(c.submit("echo", "b", client.WithCallback(quick.URL)), 1)
	c.equal("deliveries of the slow receiver's last callback", fmt.Sprint(len(slow.of(accepted[len(accepted)-1]))), "0")

	close(back)
	began := time.Now()
	for _, id := range accepted {
		slow.await(id, 1)
	}
	t.Logf("%d callbacks waited, and arrived in %s", len(accepted), time.Since(began))
}
