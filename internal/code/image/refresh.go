package image

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// keep checks e, sleeps, and checks again, for as long as it is wanted. It releases p.mu whenever it waits.
func (p *Pins) keep(ctx context.Context, e *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for pause := p.limits.failure; ctx.Err() == nil; {
		if !e.busy && (time.Since(e.used) >= p.limits.idle || !e.pin.live() && !e.watched) {
			p.forget(e)
			return
		}
		e.busy = true
		req, held, failed := e.req, e.pin, e.err != nil
		p.mu.Unlock()
		found, err := p.check(ctx, e, req, held)
		if found.live() && found.Tag != "" && (held.live() && held.Tag != found.Tag || !held.live() && failed) {
			// Peek keeps its last answer for a range until the new tag has one.
			_, _ = p.await(ctx, req.at(found.Tag), time.Now().Add(p.limits.patience))
		}
		p.mu.Lock()
		if err != nil && found.live() && (!failed || !held.live()) && ctx.Err() == nil {
			p.cfg.Log.Warn("cannot check an image, so its pin stays", "image", req.Ref.String(), "error", err)
		}
		e.busy, e.err, e.checked = false, err, time.Now()
		e.set(found, time.Time{})

		wait := p.cfg.Refresh
		if !found.live() {
			wait, pause = pause, max(min(2*pause, p.cfg.Refresh), p.limits.failure)
		} else if pause = p.limits.failure; err == nil && req.Ref.Digest == "" {
			// Replicas wake at different moments, so the first asks the registry and the rest take its word.
			wait -= time.Since(found.confirmed) + rand.N(p.spread()+1) //nolint:gosec // jitter
		}
		p.mu.Unlock()
		e.bell.Wait(ctx, time.After(wait))
		p.mu.Lock()
	}
}

// spread is how long before it is Refresh old a pin may be checked.
func (p *Pins) spread() time.Duration { return p.cfg.Refresh / 10 }

// check asks Redis, and then the registry if it must. It returns the pin to hold, also with an error.
func (p *Pins) check(ctx context.Context, e *entry, req Request, held *pin) (*pin, error) {
	known, away := p.share(ctx, req, held)
	switch {
	case known.live() && (req.Ref.Digest != "" || time.Since(known.confirmed) < p.cfg.Refresh-p.spread()):
		return known, nil
	case known.live(): // old, but the best there is should the registry hang
		var usable time.Time
		if !held.live() {
			usable = time.Now().Add(p.limits.patience)
		}
		p.mu.Lock()
		e.set(known, usable)
		p.mu.Unlock()
	case held.live(): // another replica found it gone
		return known, known.err()
	}

	found, err := p.ask(ctx, req, known)
	if errors.Is(err, ErrNotFound) && known.live() {
		found.Gone = err.Error()
	} else if err != nil { // a name that never meant anything leaves nothing in Redis
		return known, err
	}
	if !away {
		found, _ = p.share(ctx, req, found)
	}
	return found, found.err()
}

func (p *Pins) ask(ctx context.Context, req Request, known *pin) (*pin, error) {
	ctx, cancel := context.WithTimeout(ctx, p.limits.lookup)
	defer cancel()
	select {
	case p.lookups <- struct{}{}:
		defer func() { <-p.lookups }()
		return p.cfg.Registries.lookUp(ctx, req, known)
	case <-ctx.Done():
		return nil, problem.Errorf(ErrUnreachable, "the lookup of image %s did not end in time", req.Ref).
			WithFix("check its registry, or try again later")
	}
}

const (
	pinTTL       = 30 * 24 * time.Hour
	redisTimeout = time.Second // a Redis that hangs must not hold up a lookup
)

var (
	//go:embed share.lua
	shareSource string
	shareScript = redis.NewScript(shareSource)
)

// pin is what a registry said. It has one of its stored fields, and never changes.
type pin struct {
	// Gone is the message of an ErrNotFound. It takes a dropped pin's place, or a replica that still
	// has that pin would take Redis for emptied and put it back.
	Gone  string `json:"gone,omitempty"`
	Tag   string `json:"tag,omitempty"`   // for a range
	Image *Image `json:"image,omitempty"` // for a tag or a digest

	confirmed time.Time // only ages travel to and from Redis, so the clocks of replicas need not agree
	shared    bool      // whether it came from Redis
}

func (p *pin) live() bool { return p != nil && p.Gone == "" }

func (p *pin) err() error {
	if p.live() {
		return nil
	}
	return problem.Errorf(ErrNotFound, "%s", p.Gone)
}

// share offers Redis a pin, which may be nil. It returns the one that stands there, or else the offer.
func (p *Pins) share(ctx context.Context, req Request, offer *pin) (stands *pin, away bool) {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	hash, args := req.hash(), []any{pinTTL.Milliseconds()}
	if offer != nil {
		body, _ := json.Marshal(offer) // strings always encode
		args = append(args, body, time.Since(offer.confirmed).Milliseconds(), offer.shared, p.channel, p.id+" "+hash)
	}
	reply, err := shareScript.Run(ctx, p.cfg.Redis, []string{p.channel + ":" + hash}, args...).Slice()
	if err != nil {
		p.cfg.Log.Debug("cannot share an image's pin through Redis", "image", req.Ref.String(), "error", err)
	}
	if len(reply) != 2 {
		return offer, err != nil
	}
	body, _ := reply[0].(string)
	age, _ := reply[1].(int64)
	stands = &pin{confirmed: time.Now().Add(-time.Duration(age) * time.Millisecond), shared: true}
	err = json.Unmarshal([]byte(body), stands)
	if err != nil || stands.live() && (req.Ref.Range != "" && stands.Tag == "" || req.Ref.Range == "" && stands.Image == nil) {
		return offer, false // damaged, and the next answer replaces it
	}
	return stands, false
}
