package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

const (
	often = 50 * time.Millisecond
	never = time.Hour
)

// replica is pins with a Redis client of their own, which it watches.
type replica struct {
	*Pins
	t                  *testing.T
	commands, warnings atomic.Int64
	away               atomic.Bool
}

func open(t *testing.T, s *server, rdb *redis.Client, refresh time.Duration, adjust ...func(*limits)) *replica {
	t.Helper()
	r, l := &replica{t: t}, defaultLimits
	for _, f := range adjust {
		f(&l)
	}
	opts := *rdb.Options()
	opts.PushNotificationProcessor = nil
	own := redis.NewClient(&opts)
	own.AddHook(r)
	t.Cleanup(func() { _ = own.Close() })
	cfg := PinsConfig{Redis: own, Fleet: "test", Registries: s.registries(RegistryConfig{}), Refresh: refresh, Log: slog.New(slog.NewTextHandler(r, nil))}
	r.Pins = testkit.Must(openPins(t.Context(), cfg, l))
	t.Cleanup(r.Close)
	return r
}

func (r *replica) Write(line []byte) (int, error) {
	r.warnings.Add(1)
	return r.t.Output().Write(line)
}

func (*replica) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*replica) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (r *replica) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if r.commands.Add(1); r.away.Load() {
			return errors.New("away")
		}
		return next(ctx, cmd)
	}
}

func (r *replica) want(req Request, user string) Image {
	r.t.Helper()
	img, err := r.Get(r.t.Context(), req)
	if err != nil || img.User != user {
		r.t.Fatalf("%s is %+v, %v; want the user %q", req.Ref, img, err, user)
	}
	return img
}

// becomes waits for a change, during which there must always be an answer.
func (r *replica) becomes(req Request, user string) {
	r.t.Helper()
	testkit.Eventually(r.t, "the pin is "+user, func() bool {
		img, err := r.Peek(req)
		testkit.Check(r.t, err)
		return img.User == user
	})
}

func (r *replica) peekUntil(req Request, kind error) {
	r.t.Helper()
	testkit.Eventually(r.t, fmt.Sprint("Peek gives ", kind), func() bool {
		_, err := r.Peek(req)
		return errors.Is(err, kind)
	})
}

func (r *replica) fail(req Request) error {
	_, err := r.Get(r.t.Context(), req)
	return err
}

func (r *replica) size() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.entries)
}

func redisKey(req Request) string { return "fnfleet:test:image:" + req.hash() }

// backdate makes Redis's pins look long unconfirmed.
func backdate(t *testing.T, rdb *redis.Client, reqs ...Request) {
	t.Helper()
	for _, req := range reqs {
		_, pin, _ := strings.Cut(testkit.Must(rdb.Get(t.Context(), redisKey(req)).Result()), `"pin":`)
		testkit.Check(t, rdb.Set(t.Context(), redisKey(req), `{"v":1,"at":1000,"pin":`+pin, time.Hour).Err())
	}
}

func (s *server) awaitMore(part string, n int) {
	s.t.Helper()
	want := s.count(part) + n
	testkit.Eventually(s.t, "the registry is asked", func() bool { return s.count(part) >= want })
}

func eachRedis(t *testing.T, test func(*testing.T, *server, *redis.Client)) {
	t.Helper()
	for name, start := range map[string]func(testing.TB) *redis.Client{"server": testkit.Redis, "embedded": testkit.EmbeddedRedis} {
		t.Run(name, func(t *testing.T) { test(t, serve(t, true), start(t)) })
	}
}

func TestWarmPinsAreInMemory(t *testing.T) {
	s, rdb := serve(t, true), testkit.Redis(t)
	pinned := s.push("v1.0.0", "one")
	a, req := open(t, s, rdb, never), s.request(":^1")
	var asked atomic.Int64
	req.Keychains = func(context.Context) ([]authn.Keychain, error) { asked.Add(1); return nil, nil }
	_, err := a.Peek(req)
	wantError(t, err, ErrPending)
	img := a.want(req, "one")
	if parse(img.Name) != s.request(":v1.0.0").Ref {
		t.Errorf("the name is %s", img.Name)
	}
	img.Entrypoint[0] = "spoilt"

	counts := func() [3]int64 { return [3]int64{a.commands.Load(), int64(s.count("")), asked.Load()} }
	before := counts()
	a.becomes(req, "one")
	if img := a.want(s.request(":v1.0.0"), "one"); img.Entrypoint[0] != "/fn" || counts() != before {
		t.Errorf("got %+v, and the counts went from %v to %v", img, before, counts())
	}

	s.push("v1.0.0", "two")
	req.Scope = "other"
	a.want(req, "two")
	req.Platform = "linux/arm64"
	wantError(t, a.fail(req), ErrUnusable)
	if img := a.want(s.request(":v9@"+pinned), "one"); img.Name != img.Pinned {
		t.Errorf("the name is %s", img.Name)
	}
}

func TestCallersShareALookup(t *testing.T) {
	s, release := serve(t, true), make(chan struct{})
	s.push("v1", "one")
	s.set(hang(release))
	a, req := open(t, s, testkit.Redis(t), never), s.request(":v1")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := a.Get(ctx, req); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			if err := a.fail(req); err != nil {
				t.Error(err)
			}
		})
	}
	close(release)
	callers.Wait()
	if n := s.count("/manifests/"); n != 1 {
		t.Errorf("%d lookups", n)
	}
}

func TestRecord(t *testing.T) {
	eachRedis(t, func(t *testing.T, s *server, rdb *redis.Client) {
		t.Helper()
		s.push("v1", "one")
		req := s.request(":v1")
		key := redisKey(req)
		for _, junk := range []string{"junk", `{"v":1,"at":1,"pin":{}}`} {
			rdb.Set(t.Context(), key, junk, 0)
			a := open(t, s, rdb, never)
			a.want(req, "one")
			a.Close()
			var record struct {
				V   int
				Pin pin
			}
			if err := json.Unmarshal([]byte(rdb.Get(t.Context(), key).Val()), &record); err != nil || record.V != 1 || record.Pin.Image == nil {
				t.Fatalf("stored %+v, %v", record, err)
			}
		}

		rdb.Expire(t.Context(), key, time.Minute)
		before, b := s.count(""), open(t, s, rdb, never)
		b.want(req, "one")
		if ttl := rdb.TTL(t.Context(), key).Val(); ttl < pinTTL-time.Hour || ttl > pinTTL || s.count("") != before {
			t.Errorf("the TTL is %s after %d requests", ttl, s.count("")-before)
		}

		slow := &pin{Image: &Image{User: "older"}, confirmed: time.Now().Add(-time.Minute)}
		if stands, _ := b.share(t.Context(), req, slow); stands.Image.User != "one" {
			t.Error("an older answer replaced a newer one")
		}

		rdb.Set(t.Context(), key, `{"v":2}`, 0)
		open(t, s, rdb, never).want(req, "one")
		if got := rdb.Get(t.Context(), key).Val(); got != `{"v":2}` {
			t.Errorf("a later release's record became %s", got)
		}
	})
}

func TestChangesReachOtherReplicas(t *testing.T) {
	eachRedis(t, func(t *testing.T, s *server, rdb *redis.Client) {
		t.Helper()
		s.push("v1.0.0", "one")
		// Only a message can tell b.
		a, b, req := open(t, s, rdb, often), open(t, s, rdb, never), s.request(":^1")
		a.want(req, "one")
		b.want(req, "one")
		s.push("v1.0.0", "moved")
		b.becomes(req, "moved")
		s.push("v1.1.0", "two")
		a.becomes(req, "two")
		b.becomes(req, "two")

		s.remove("v1.1.0")
		b.peekUntil(s.request(":v1.1.0"), ErrNotFound)
		testkit.Eventually(t, "the range leaves the tag that is gone", func() bool {
			img, _ := b.Peek(req)
			return img.User == "moved"
		})
		s.remove("v1.0.0")
		b.peekUntil(req, ErrNotFound)
		s.set(status(http.StatusBadGateway))
		if err := open(t, s, rdb, never).fail(s.request(":v1.1.0")); err == nil {
			t.Error("a dropped pin came back")
		}
	})
}

func TestPeriodicCheck(t *testing.T) {
	s, rdb := serve(t, true), testkit.Redis(t)
	pinned := s.push("v1", "one")
	a, req, byDigest := open(t, s, rdb, often), s.request(":v1"), s.request("@"+pinned)
	a.want(req, "one")
	a.want(byDigest, "one")
	s.awaitMore("HEAD", 3)
	if gets, digests := s.count("GET /v2/fn/manifests/v1"), s.count("manifests/sha256"); gets != 1 || digests != 1 {
		t.Errorf("%d GETs of the tag, and %d requests for the digest", gets, digests)
	}

	s.set(status(http.StatusServiceUnavailable))
	rdb.FlushAll(t.Context())
	testkit.Eventually(t, "Redis is refilled", func() bool { return rdb.Exists(t.Context(), redisKey(req), redisKey(byDigest)).Val() == 2 })

	// Another replica's write, whose message is lost.
	unannounced := func(pin string) {
		rdb.Set(t.Context(), redisKey(req), fmt.Sprintf(`{"v":1,"at":%d,"pin":%s}`, rdb.Time(t.Context()).Val().UnixMilli(), pin), 0)
	}
	unannounced(`{"image":{"user":"two"}}`)
	a.becomes(req, "two")
	unannounced(`{"gone":"gone; push it"}`)
	a.peekUntil(req, ErrNotFound)
}

func TestOneReplicaChecksForAll(t *testing.T) {
	s, rdb := serve(t, true), testkit.Redis(t)
	s.push("v1", "one")
	a, req := open(t, s, rdb, never), s.request(":v1")
	a.want(req, "one")
	backdate(t, rdb, req)
	open(t, s, rdb, never).want(req, "one")

	before := a.commands.Load()
	a.announced("")
	testkit.Eventually(t, "a has checked", func() bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.commands.Load() > before && !a.entries[req.hash()].busy
	})
	if n := s.count("HEAD"); n != 1 {
		t.Errorf("%d HEADs", n)
	}
}

func TestOutageKeepsPins(t *testing.T) {
	s := serve(t, true)
	s.push("v1", "one")
	s.push("v2", "two")
	a := open(t, s, testkit.Redis(t), often)
	a.want(s.request(":v1"), "one")
	a.want(s.request(":v2"), "two")
	for outage := range int64(2) {
		s.set(status(http.StatusServiceUnavailable))
		testkit.Eventually(t, "each pin warns", func() bool { return a.warnings.Load() >= 2*(outage+1) })
		s.awaitMore("", 10)
		a.want(s.request(":v1"), "one")
		if n := a.warnings.Load(); n != 2*(outage+1) {
			t.Fatalf("%d warnings in %d outages", n, outage+1)
		}
		s.set(nil)
		s.awaitMore("HEAD /v2/fn/manifests/v1", 2)
		s.awaitMore("HEAD /v2/fn/manifests/v2", 2)
	}
	s.set(basicAuth)
	s.awaitMore("", 20)
	a.want(s.request(":v1"), "one")
}

func TestRestartWithAnOldPin(t *testing.T) {
	s, rdb := serve(t, true), testkit.Redis(t)
	s.push("v1.0.0", "one")
	req := s.request(":^1")
	restart := func(user string, staleWait time.Duration) {
		t.Helper()
		r := open(t, s, rdb, never, func(l *limits) { l.staleWait, l.lookup = staleWait, never })
		r.want(req, user)
		r.becomes(req, user)
		r.Close()
		backdate(t, rdb, req, req.at("v1.0.0"))
	}
	restart("one", never)
	s.push("v1.0.0", "two")
	restart("two", never)
	s.set(status(http.StatusBadGateway))
	restart("two", never)

	s.set(hang(nil))
	began := time.Now()
	restart("two", defaultLimits.staleWait)
	if took := time.Since(began); took >= 2*defaultLimits.staleWait {
		t.Errorf("took %s, as if the range and its tag each waited", took)
	}
	open(t, s, rdb, never, func(l *limits) { l.staleWait, l.lookup = often, never }).peekUntil(req, nil)
}

func TestRedisDown(t *testing.T) {
	s, rdb := serve(t, true), testkit.Redis(t)
	s.push("v1", "one")
	a, req := open(t, s, rdb, often), s.request(":v1")
	a.away.Store(true)
	a.want(req, "one")
	s.push("v1", "two")
	a.becomes(req, "two")
	s.set(status(http.StatusBadGateway))
	a.away.Store(false)
	testkit.Eventually(t, "Redis has the pin", func() bool { return strings.Contains(rdb.Get(t.Context(), redisKey(req)).Val(), "two") })
}

func TestGetForgetsAFailure(t *testing.T) {
	s, rdb := serve(t, true), testkit.Redis(t)
	a, req := open(t, s, rdb, never), s.request(":v1")
	began := time.Now()
	for range 50 {
		wantError(t, a.fail(req), ErrNotFound)
	}
	if n, keys := s.count("/manifests/"), rdb.DBSize(t.Context()).Val(); n > 1+int(time.Since(began)/time.Second) || keys > 0 {
		t.Errorf("%d lookups left %d keys", n, keys)
	}
	s.push("v1", "one")
	testkit.Eventually(t, "the failure leaves memory", func() bool { return a.size() == 0 })
	a.want(req, "one")
}

func TestGetDoesNotWaitForPeeksBackoff(t *testing.T) {
	s := serve(t, true)
	a, req := open(t, s, testkit.Redis(t), never, func(l *limits) { l.failure = never }), s.request(":v1")
	a.peekUntil(req, ErrNotFound)
	s.push("v1", "one")
	wantError(t, a.fail(req), ErrNotFound)
	a.mu.Lock()
	a.entries[req.hash()].checked = time.Now().Add(-never)
	a.mu.Unlock()
	a.want(req, "one")
}

func TestPeekRetriesAFailure(t *testing.T) {
	s := serve(t, true)
	a, req := open(t, s, testkit.Redis(t), 4*often, func(l *limits) { l.failure = often }), s.request(":^1")
	began := time.Now()
	a.peekUntil(req, ErrNotFound)
	testkit.Eventually(t, "it has retried unasked", func() bool { return s.count("/tags/") >= 5 })
	if took := time.Since(began); took < (1+2+4+4)*often {
		t.Errorf("five lookups in %s", took)
	}
	s.push("v1", "one")
	testkit.Eventually(t, "Peek finds it", func() bool {
		_, err := a.Peek(req)
		if err != nil {
			wantError(t, err, ErrNotFound)
		}
		return err == nil
	})
}

func TestUnusedPinsLeaveMemory(t *testing.T) {
	s := serve(t, true)
	s.push("v1", "one")
	a := open(t, s, testkit.Redis(t), often, func(l *limits) { l.idle = often })
	a.want(s.request(":v1"), "one")
	testkit.Eventually(t, "it leaves", func() bool { return a.size() == 0 })
	s.Close()
	a.want(s.request(":v1"), "one")
}

func TestBounds(t *testing.T) {
	s, rdb := serve(t, true), testkit.Redis(t)
	s.push("v1", "one")
	const lookups, entries = 16, 20
	a := open(t, s, rdb, never, func(l *limits) { l.entries, l.lookups, l.lookup, l.failure = entries, lookups, never, never })
	a.want(s.request(":v1"), "one")
	rdb.FlushAll(t.Context()) // only memory can answer with it now
	s.remove("v1")
	for i := range 2 * entries {
		wantError(t, a.fail(s.request(fmt.Sprint(":absent", i))), ErrNotFound)
		a.want(s.request(":v1"), "one")
	}
	if _, err := a.Peek(s.request(":v1")); err != nil || a.size() != entries {
		t.Errorf("got %v with %d entries", err, a.size())
	}

	s.set(hang(nil))
	before := s.count("")
	for i := range entries {
		a.peekUntil(s.request(fmt.Sprint(":slow", i)), ErrPending)
	}
	wantError(t, a.fail(s.request(":more")), ErrUnreachable, "under way")
	testkit.Eventually(t, "the lookups reach their bound", func() bool { return s.count("")-before >= lookups })
	a.Close()
	if n := s.count("") - before; n != lookups {
		t.Errorf("%d lookups at once", n)
	}
	wantError(t, a.fail(s.request(":v1")), ErrUnreachable, "stopping")

	wantError(t, open(t, s, rdb, never, func(l *limits) { l.lookup = often }).fail(s.request(":slow")), ErrUnreachable, "in time")
}
