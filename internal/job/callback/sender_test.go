package callback

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/redis/go-redis/v9"
	"golang.org/x/net/dns/dnsmessage"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/testkit"
)

func newSender(t *testing.T, rdb redis.UniversalClient, keys *seal.Keyring) *Sender {
	t.Helper()
	s := NewSender(Config{
		Store: store.New(rdb, store.Config{Fleet: "test", Keys: keys}), Allow: allowing(Loopback), MaxBytes: func() int64 { return 1 << 30 },
		Timeout: 3 * time.Second, Metrics: prometheus.NewRegistry(), Log: testkit.Log(t),
	})
	t.Cleanup(s.Start(t.Context()))
	return s
}

// firstDelivery ends a job that has a callback, and returns it once that has been tried.
func firstDelivery(t *testing.T, s *Sender, url string) (job *store.Job) {
	t.Helper()
	p, jobs := pool.New(pool.Spec{Function: "fn"}, pool.Limits{MaxQueued: 10}, 1), s.cfg.Store
	sub := store.Submission{
		ID: store.NewJobID(p.ID), Pool: p, Deadline: time.Hour, Callback: testkit.Must(s.Admit(url)), Key: testkit.Must(jobs.Keys().Current()),
		Retention: store.Retention{Succeeded: time.Hour, MaxBytes: 1 << 30},
	}
	testkit.Check(t, jobs.Submit(t.Context(), sub)[0].Err)
	testkit.Check(t, s.Enqueue(t.Context(), []*store.Job{testkit.Must(jobs.Cancel(t.Context(), sub.ID, "no"))}))
	testkit.Eventually(t, "there is a delivery", func() bool {
		job = testkit.Must(jobs.Get(t.Context(), sub.ID, store.Summary, ""))
		return len(job.GetDeliveries()) > 0
	})
	return job
}

func TestADeliverySaysWhyItFailed(t *testing.T) {
	var strays atomic.Int32
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { strays.Add(1) }))
	t.Cleanup(elsewhere.Close)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch r.URL.Path {
		case "/moved":
			http.Redirect(w, r, elsewhere.URL, http.StatusTemporaryRedirect)
		case "/gone":
			w.WriteHeader(http.StatusGone)
		case "/silent":
			<-r.Context().Done()
		case "/garbled":
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = fmt.Fprintln(conn, r.RequestURI)
			_ = conn.Close()
		}
	})
	plain, secure := httptest.NewServer(handler), httptest.NewTLSServer(handler)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)

	s := newSender(t, testkit.EmbeddedRedis(t), seal.Ephemeral())
	for url, want := range map[string]struct {
		state fnfleetv1.CallbackState
		words string
	}{
		plain.URL:              {delivered, ""},
		plain.URL + "/moved":   {pending, "307, and no redirect"},
		plain.URL + "/gone":    {abandoned, "410"},
		plain.URL + "/silent":  {pending, "no answer within 3s"},
		plain.URL + "/garbled": {pending, "is not HTTP"},
		secure.URL:             {pending, "certificate"},

		"https" + strings.TrimPrefix(plain.URL, "http"): {pending, "does not speak TLS"},
	} {
		job := firstDelivery(t, s, url+"?TOKEN")
		got, state := job.GetDeliveries()[0].GetError(), job.GetCallback().GetState()
		if state != want.state || !strings.Contains(got, want.words) || strings.Contains(got, "TOKEN") || (job.GetCallback().GetNextDeliveryAt() != nil) != (state == pending) {
			t.Errorf("%s: got %v with %q, want %v", url, job.GetCallback(), got, want)
		}
	}
	if strays.Load() > 0 || s.transport.Proxy != nil {
		t.Error("a callback can reach an address that was not checked")
	}
}

// The name is public, and the test's own DNS server leads it to the test's own listener.
func TestTheDialledAddressIsChecked(t *testing.T) {
	dns := testkit.Must(net.ListenPacket("udp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = dns.Close() })
	go answerWithLoopback(dns)
	resolver := &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", dns.LocalAddr().String())
	}}
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	_, port, _ := net.SplitHostPort(server.Listener.Addr().String())

	for patterns, allowed := range map[string]bool{"hooks.test": false, "*": false, "hooks.test 127.0.0.1": true} {
		conn, err := newTransport(allowing(patterns), resolver).DialContext(t.Context(), "tcp", "hooks.test.:"+port)
		if err == nil {
			_ = conn.Close()
		}
		if allowed && err != nil || !allowed && !errors.Is(err, problem.PermissionDenied) {
			t.Errorf("%q: got %v", patterns, err)
		}
	}
}

// answerWithLoopback is a DNS server in which every name has the one address 127.0.0.1.
func answerWithLoopback(conn net.PacketConn) {
	for packet := make([]byte, 1500); ; {
		n, from, err := conn.ReadFrom(packet)
		var m dnsmessage.Message
		if err != nil || m.Unpack(packet[:n]) != nil {
			return
		}
		m.Response, m.Authoritative, m.Additionals = true, true, nil
		if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
			m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}}}
		}
		_, _ = conn.WriteTo(testkit.Must(m.Pack()), from)
	}
}

func TestACallbackIsTriedForADay(t *testing.T) {
	refused, age, tries := answer{err: errors.New("no")}, time.Duration(0), int32(1)
	for ; ; tries++ {
		state, pause := nextStep(refused, tries, age)
		if state == abandoned {
			break
		}
		if age += pause; pause <= 0 || pause > time.Hour || tries == 1 && pause > 2*time.Second {
			t.Fatalf("try %d is followed by a pause of %s", tries, pause)
		}
	}
	if age != 24*time.Hour || tries < 30 || tries > 45 {
		t.Errorf("it is abandoned after %s and %d tries", age, tries)
	}
	for value, want := range map[string]time.Duration{"120": 2 * time.Minute, "999999": time.Hour} {
		refused.retryAfter = retryAfter(http.Header{"Retry-After": {value}})
		if _, pause := nextStep(refused, 1, 0); pause != want {
			t.Errorf("Retry-After: %s gives a pause of %s", value, pause)
		}
	}
}

func TestEachCallerHasOneSecretOnAllDispatchers(t *testing.T) {
	rdb := testkit.Redis(t)
	for _, keys := range []*seal.Keyring{seal.Ephemeral(), nil} {
		secret := func(owner string) string { return testkit.Must(newSender(t, rdb, keys).Secret(t.Context(), owner)) }
		if shop := secret("shop"); shop != secret("shop") || shop == secret("bank") {
			t.Errorf("with keys %v, a caller has two secrets, or two have one", keys.Shared())
		}
	}
}

func TestAnIdleSenderLeavesRedisAlone(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	t.Cleanup(server.Close)
	rdb := testkit.Redis(t)
	firstDelivery(t, newSender(t, rdb, seal.Ephemeral()), server.URL)

	uses := func() uint32 { return rdb.PoolStats().Hits + rdb.PoolStats().Misses }
	last, since := uses(), time.Now()
	testkit.Within(t, 2*testkit.WaitTimeout, 50*time.Millisecond, "the sender has been silent for longer than any of its timers", func() bool {
		if now := uses(); now != last {
			last, since = now, time.Now()
		}
		return time.Since(since) > lookEvery+time.Second
	})
	if n := rdb.ZCard(t.Context(), "asynq:servers").Val(); n > 0 {
		t.Errorf("%d of asynq's servers still run", n)
	}
}
