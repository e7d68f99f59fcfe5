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

// limits are the same everywhere but in tests.
type limits struct {
	entries  int           // in memory
	lookups  int           // under way at registries
	idle     time.Duration // after which a pin leaves memory
	lookup   time.Duration // for a whole lookup
	patience time.Duration // with a registry, when an old pin could answer
	failure  time.Duration // for which Get repeats a failure, and Peek's first pause
}

var defaultLimits = limits{entries: 4096, lookups: 256, idle: 30 * time.Minute, lookup: lookupTimeout, patience: 2 * time.Second, failure: time.Second}

// Pins holds what references mean, in memory and shared with other replicas through Redis. A range is
// pinned to a tag and that tag to a digest, so the two cannot disagree. It is safe for concurrent use.
type Pins struct {
	cfg      PinsConfig
	limits   limits
	id       string // tells this replica's announcements from those of others
	channel  string // also the prefix of keys
	listener *notify.Listener
	lookups  chan struct{}   // a semaphore
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	keepers  sync.WaitGroup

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

// announced wakes the keeper of the pin that another replica has changed, or all if message is empty.
func (p *Pins) announced(message string) {
	sender, changed, _ := strings.Cut(message, " ")
	p.mu.Lock()
	defer p.mu.Unlock()
	for hash, e := range p.entries {
		if message == "" || hash == changed && sender != p.id {
			e.bell.Notify()
		}
	}
}

// Close ends all lookups, and waits for them.
func (p *Pins) Close() {
	p.mu.Lock() // so that no keeper starts after this
	p.cancel()
	p.mu.Unlock()
	p.listener.Close()
	p.keepers.Wait()
	p.cfg.Registries.wire.base.CloseIdleConnections()
}

// Get returns the image that req means, and waits for a lookup if it must. If ctx ends first it returns
// that error, and the lookup goes on.
func (p *Pins) Get(ctx context.Context, req Request) (Image, error) {
	deadline := time.Now().Add(p.limits.patience) // one for both a range and its tag
	return resolve(req, func(req Request) (*pin, error) { return p.await(ctx, req, deadline) })
}

// Peek is Get that never waits. It gives [ErrPending] until the first lookup has ended, and after a
// failure gives that while it tries again in the background.
func (p *Pins) Peek(req Request) (Image, error) { return resolve(req, p.peek) }

func resolve(req Request, find func(Request) (*pin, error)) (Image, error) {
	if req.Ref.Digest != "" {
		req.Ref.Tag, req.Ref.Range = "", "" // beside a digest, a tag is a comment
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

// entry is a pin in memory, or the failure to get one. One goroutine, its keeper, makes all its lookups.
type entry struct {
	hash string
	bell notify.Signal      // wakes the keeper
	stop context.CancelFunc // ends the keeper

	// Pins.mu guards the rest.
	req     Request // the latest
	used    time.Time
	watched bool // Peek has asked for it, so a failure is retried in the background
	busy    bool // a check is under way, or called for
	pin     *pin
	usable  time.Time // until then, an old pin from Redis waits for the registry's word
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
	if e.watched = true; e.ready() {
		return e.pin, nil
	}
	return nil, cmp.Or[error](e.err, problem.Errorf(ErrPending, "image %s is being looked up", req.Ref).WithFix("try again in a moment"))
}

// await waits for a pin or a recent failure. From deadline on, an old pin will do.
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
			e.bell.Notify()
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
		e = &entry{hash: hash, bell: notify.NewSignal(), stop: stop, busy: true, changed: make(chan struct{})}
		p.entries[hash] = e
		p.keepers.Go(func() { p.keep(ctx, e) })
	}
	e.req, e.used = req, time.Now()
	return e, nil
}

// evict forgets the entry that was used longest ago, of those that nobody can be waiting for.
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
