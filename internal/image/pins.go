package image

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/notify"
)

// Request asks what a reference means.
type Request struct {
	Ref      Reference // qualified
	Platform string    // such as linux/amd64 or linux/arm/v7
	Scope    string    // names the credentials; requests share a pin only within one scope
	// Keychains may be nil. It is called only when a registry is asked, also in the background after the
	// request has ended. Each that has an entry is tried in turn, and then the Docker config.
	Keychains func(context.Context) ([]authn.Keychain, error)
}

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
	idle     time.Duration // after which a pin leaves memory
	lookup   time.Duration // for a whole lookup
	patience time.Duration // with a registry, when an old pin could answer
	failure  time.Duration // for which Get repeats a failure, and Peek's first pause
}

var defaultLimits = limits{entries: 4096, idle: 30 * time.Minute, lookup: lookupTimeout, patience: 2 * time.Second, failure: time.Second}

// Pins holds what references mean, in memory and shared with other replicas through Redis. A range is
// pinned to a tag and that tag to a digest, so the two cannot disagree. It is safe for concurrent use.
type Pins struct {
	cfg      PinsConfig
	limits   limits
	id       string // tells this replica's announcements from those of others
	channel  string // also the prefix of keys
	listener *notify.Listener
	lanes    lanes

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	entries map[key]*entry
}

// OpenPins subscribes to the changes of a fleet's pins. They stay fresh until Close, whatever becomes of ctx.
func OpenPins(ctx context.Context, cfg PinsConfig) (*Pins, error) {
	return openPins(ctx, cfg, defaultLimits)
}

func openPins(ctx context.Context, cfg PinsConfig, limits limits) (*Pins, error) {
	if cfg.Refresh <= 0 {
		cfg.Refresh = time.Minute
	}
	cfg.Log = cmp.Or(cfg.Log, slog.New(slog.DiscardHandler))
	p := &Pins{cfg: cfg, limits: limits, id: rand.Text(), channel: "fnfleet:" + cfg.Fleet + ":image", lanes: newLanes(), entries: map[key]*entry{}}
	p.ctx, p.cancel = context.WithCancel(context.WithoutCancel(ctx))

	announced := func(message string) {
		if sender, hash, ok := strings.Cut(message, " "); ok && sender != p.id {
			p.reload(hash)
		}
	}
	var err error
	if p.listener, err = notify.Listen(ctx, cfg.Redis, notify.Handlers{p.channel: announced}, func() { p.reload("") }); err != nil {
		p.cancel()
		return nil, fmt.Errorf("follow image pins in Redis: %w", err)
	}
	return p, nil
}

// Close ends all lookups, and waits for them.
func (p *Pins) Close() {
	p.mu.Lock()
	p.cancel()
	for _, e := range p.entries {
		p.forget(e)
	}
	p.mu.Unlock()
	p.listener.Close()
	p.running.Wait()
	p.cfg.Registries.wire.base.CloseIdleConnections()
}

// Get returns the image that req means, and waits for a lookup if it must. If ctx ends first it returns
// that error, and the lookup goes on.
func (p *Pins) Get(ctx context.Context, req Request) (Image, error) {
	began := time.Now()
	get := func(req Request) (*pin, error) { return p.await(ctx, req, began, false) }
	img, doubted, err := p.resolve(req, get)
	if doubted == nil {
		return img, err
	}
	select {
	case <-doubted.done:
		img, _, err = p.resolve(req, get)
		return img, err
	case <-ctx.Done():
		return Image{}, ctx.Err()
	}
}

// Peek is Get that never waits. It gives [ErrPending] until the first lookup has ended, and after a
// failure gives that while it tries again in the background.
func (p *Pins) Peek(req Request) (Image, error) {
	img, _, err := p.resolve(req, p.peek)
	return img, err
}

// resolve follows req to an image. If a range's tag has gone, it also returns the lookup of another.
func (p *Pins) resolve(req Request, find func(Request) (*pin, error)) (Image, *flight, error) {
	if req.Ref.Digest != "" {
		req.Ref.Tag, req.Ref.Range = "", "" // beside a digest, a tag is a comment
	}
	found, err := find(req)
	if err == nil && req.Ref.Range != "" {
		if found, err = find(req.at(found.Tag)); errors.Is(err, ErrNotFound) {
			return Image{}, p.doubt(req), err
		}
	}
	if err != nil {
		return Image{}, nil, err
	}
	img := *found.Image
	img.Entrypoint, img.Cmd = slices.Clone(img.Entrypoint), slices.Clone(img.Cmd)
	return img, nil, nil
}

func (r Request) key() key { return key{r.Ref, r.Platform, r.Scope} }

// at returns the request for one tag of a range.
func (r Request) at(tag string) Request {
	r.Ref = Reference{Repository: r.Ref.Repository, Tag: tag}
	return r
}

// await returns one pin. Patience counts from began, so that a range and its tag do not each take it all.
func (p *Pins) await(ctx context.Context, req Request, began time.Time, watch bool) (*pin, error) {
	p.mu.Lock()
	e, err := p.use(req, watch)
	if err != nil {
		p.mu.Unlock()
		return nil, err
	}
	if e.pin.live() || e.err != nil && time.Since(e.failed) < p.limits.failure {
		defer p.mu.Unlock()
		return e.answer()
	}
	f := p.start(e, false)
	p.mu.Unlock()

	if f.began.Before(began) {
		began = f.began
	}
	patience := time.NewTimer(p.limits.patience - time.Since(began))
	defer patience.Stop()
	var known <-chan struct{}
	for {
		select {
		case <-patience.C:
			known = f.known
		case <-known:
			p.mu.Lock()
			defer p.mu.Unlock()
			e.fallBack()
			return e.answer()
		case <-f.done:
			p.mu.Lock()
			defer p.mu.Unlock()
			return e.answer()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (p *Pins) peek(req Request) (*pin, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e, err := p.use(req, true)
	if err != nil {
		return nil, err
	}
	if !e.pin.live() && e.err == nil && time.Since(p.start(e, false).began) >= p.limits.patience {
		e.fallBack()
	}
	return e.answer()
}
