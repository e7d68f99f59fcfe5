package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// PinsConfig is what pins need.
type PinsConfig struct {
	Redis      redis.UniversalClient
	Fleet      string
	Registries *Registries
	Refresh    time.Duration // how often a pin in use is checked; a minute if 0
	Log        *slog.Logger
}

// limits differ from defaultLimits only in tests.
type limits struct {
	entries   int           // pins in memory
	lookups   int           // concurrent lookups at registries
	idle      time.Duration // how long an unused pin stays in memory
	lookup    time.Duration // the timeout of a whole lookup
	staleWait time.Duration // how long Get waits for the registry before it uses a stale pin
	failure   time.Duration // how long Get repeats a failure, and the first pause before a failed lookup is retried
}

var defaultLimits = limits{
	entries: 4096, lookups: 256, idle: 30 * time.Minute, lookup: lookupTimeout, staleWait: 2 * time.Second, failure: time.Second,
}

// Pins holds what references mean, in memory and shared with other replicas through Redis. A range is
// pinned to a tag and that tag to a digest, so the two cannot disagree. It is safe for concurrent use.
type Pins struct {
	cfg        PinsConfig
	limits     limits
	id         string // tells this replica's announcements from those of others
	channel    string // also the prefix of keys
	listener   *notify.Listener
	lookups    chan struct{}   // a semaphore
	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	refreshers sync.WaitGroup

	mu      sync.Mutex
	entries map[string]*entry // by hash
}

// OpenPins subscribes to the changes of a fleet's pins. They stay fresh until Close, whatever becomes of ctx.
func OpenPins(ctx context.Context, cfg PinsConfig) (*Pins, error) {
	return openPins(ctx, cfg, defaultLimits)
}

func openPins(ctx context.Context, cfg PinsConfig, limits limits) (_ *Pins, err error) {
	cfg.Refresh = cmp.Or(max(cfg.Refresh, 0), time.Minute)
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	p := &Pins{cfg: cfg, limits: limits, id: rand.Text(), channel: "fnfleet:" + cfg.Fleet + ":image",
		lookups: make(chan struct{}, limits.lookups), entries: map[string]*entry{}}
	if p.listener, err = notify.Listen(ctx, cfg.Redis, notify.Handlers{p.channel: p.announced}, func() { p.announced("") }); err != nil {
		return nil, fmt.Errorf("follow image pins in Redis: %w", err)
	}
	p.ctx, p.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return p, nil
}

// announced wakes the refresher of the pin that another replica has changed, or all refreshers if message is empty.
func (p *Pins) announced(message string) {
	sender, changed, _ := strings.Cut(message, " ")
	p.mu.Lock()
	defer p.mu.Unlock()
	for hash, e := range p.entries {
		if message == "" || hash == changed && sender != p.id {
			e.wake.Notify()
		}
	}
}

// Close ends all lookups, and waits for them.
func (p *Pins) Close() {
	p.mu.Lock() // so that no refresher starts after this
	p.cancel()
	p.mu.Unlock()
	p.listener.Close()
	p.refreshers.Wait()
	p.cfg.Registries.transport.base.CloseIdleConnections()
}

// Get returns the image that req means, and waits for a lookup if it must. If ctx ends first it returns
// that error, and the lookup goes on.
func (p *Pins) Get(ctx context.Context, req Request) (Image, error) {
	deadline := time.Now().Add(p.limits.staleWait) // one for both a range and its tag
	return resolve(req, func(req Request) (*pin, error) { return p.await(ctx, req, deadline) })
}

// Peek is like Get, but never waits. It returns [ErrPending] until the first lookup has ended. After a failed
// lookup it returns that error, while it tries again in the background.
func (p *Pins) Peek(req Request) (Image, error) { return resolve(req, p.peek) }

func resolve(req Request, find func(Request) (*pin, error)) (Image, error) {
	if req.Ref.Digest != "" {
		req.Ref.Tag, req.Ref.Range = "", "" // the digest alone decides
	}
	found, err := find(req)
	if err == nil && req.Ref.Range != "" {
		found, err = find(req.at(found.Tag))
	}
	if err != nil {
		return Image{}, err
	}
	img := *found.Image
	img.Entrypoint, img.Cmd = slices.Clone(img.Entrypoint), slices.Clone(img.Cmd)
	return img, nil
}

// entry is a pin in memory, or the failure to get one. Its refresher, a goroutine that runs [Pins.refresh], makes all its lookups.
type entry struct {
	hash string
	wake notify.Signal      // makes the refresher check now
	stop context.CancelFunc // ends the refresher

	// Pins.mu guards the fields below.
	req     Request // the latest, whose credentials the next lookup uses
	used    time.Time
	watched bool // Peek has asked for it, so a failure is retried in the background
	busy    bool // a check is running, or has been requested
	pin     *pin
	usable  time.Time // a stale pin from Redis is not used before then, so that the registry can answer first
	err     error     // of the last check; callers see it only if there is no pin to use
	checked time.Time
	changed chan struct{} // closed and replaced when pin or err is set
}

func (e *entry) ready() bool { return e.pin.live() && !time.Now().Before(e.usable) }

func (e *entry) set(found *pin, usable time.Time) {
	close(e.changed)
	e.pin, e.usable, e.changed = found, usable, make(chan struct{})
}

func (p *Pins) peek(req Request) (*pin, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e, err := p.use(req)
	if err != nil {
		return nil, err
	}
	e.watched = true
	if e.ready() {
		return e.pin, nil
	}
	return nil, cmp.Or[error](e.err, problem.Errorf(ErrPending, "image %s is being looked up", req.Ref).WithFix("try again in a moment"))
}

// await waits for a pin or a recent failure. After deadline, it accepts a stale pin.
func (p *Pins) await(ctx context.Context, req Request, deadline time.Time) (*pin, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		e, err := p.use(req)
		if err != nil {
			return nil, err
		}
		if deadline.Before(e.usable) {
			e.usable = deadline
		}
		var usable <-chan time.Time
		switch {
		case e.ready():
			return e.pin, nil
		case e.err != nil && time.Since(e.checked) < p.limits.failure:
			return nil, e.err
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case e.pin.live():
			usable = time.After(time.Until(e.usable))
		case !e.busy:
			e.busy = true
			e.wake.Notify()
		}
		changed := e.changed
		p.mu.Unlock()
		select {
		case <-changed:
		case <-usable:
		case <-ctx.Done():
		case <-p.ctx.Done():
		}
		p.mu.Lock()
	}
}

// use returns the entry of req, which it makes if need be. The caller holds p.mu.
func (p *Pins) use(req Request) (*entry, error) {
	if p.ctx.Err() != nil {
		return nil, problem.Errorf(ErrUnreachable, "cannot look up image %s, as this replica is stopping", req.Ref).WithFix("try again")
	}
	hash := req.hash()
	e := p.entries[hash]
	if e == nil {
		if len(p.entries) >= p.limits.entries && !p.evict() {
			return nil, problem.Errorf(ErrUnreachable, "cannot look up image %s, as %d other lookups are under way", req.Ref, len(p.entries)).
				WithFix("try again later")
		}
		ctx, stop := context.WithCancel(p.ctx)
		e = &entry{hash: hash, wake: notify.NewSignal(), stop: stop, busy: true, changed: make(chan struct{})}
		p.entries[hash] = e
		p.refreshers.Go(func() { p.refresh(ctx, e) })
	}
	e.req, e.used = req, time.Now()
	return e, nil
}

// evict forgets the least recently used entry, and reports whether there was one. It skips busy ones, which may have waiters.
func (p *Pins) evict() bool {
	var victim *entry
	for _, e := range p.entries {
		if !e.busy && (victim == nil || e.used.Before(victim.used)) {
			victim = e
		}
	}
	if victim != nil {
		p.forget(victim)
	}
	return victim != nil
}

func (p *Pins) forget(e *entry) {
	e.stop()
	delete(p.entries, e.hash)
}
