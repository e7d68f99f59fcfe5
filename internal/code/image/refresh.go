package image

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// refresh checks e at intervals until nobody uses it. It holds p.mu except while it checks or waits.
func (p *Pins) refresh(ctx context.Context, e *entry) {
	retry := &backoff.ExponentialBackOff{InitialInterval: p.limits.failure, Multiplier: 2, MaxInterval: max(p.cfg.Refresh, p.limits.failure)}
	p.mu.Lock()
	defer p.mu.Unlock()
	for ctx.Err() == nil {
		unwanted := time.Since(e.used) >= p.limits.idle || !e.pin.live() && !e.watched
		if unwanted && !e.busy {
			p.forget(e)
			return
		}
		e.busy = true
		req, previous, failed := e.req, e.pin, e.err != nil
		p.mu.Unlock()
		found, err := p.check(ctx, e, req, previous)
		if found.live() && found.Tag != "" && (previous.live() && previous.Tag != found.Tag || !previous.live() && failed) {
			// The range has a new tag. Look that up first, so that Peek goes from its last answer straight to the new one.
			_, _ = p.await(ctx, req.at(found.Tag), time.Now().Add(p.limits.staleWait))
		}
		p.mu.Lock()
		if err != nil && found.live() && (!failed || !previous.live()) && ctx.Err() == nil {
			p.cfg.Log.Warn("cannot check an image, so its pin stays", "image", req.Ref.String(), "error", err)
		}
		e.busy, e.err, e.checked = false, err, time.Now()
		e.set(found, time.Time{})

		wait := p.cfg.Refresh
		if found.live() {
			retry.Reset()
		} else {
			wait = retry.NextBackOff()
		}
		if found.live() && err == nil && req.Ref.Digest == "" {
			// With jitter, one replica wakes first and asks the registry, and the others find its answer in Redis.
			wait -= time.Since(found.confirmed) + rand.N(p.maxJitter()+1) //nolint:gosec // jitter
		}
		p.mu.Unlock()
		e.wake.Wait(ctx, time.After(wait))
		p.mu.Lock()
	}
}

// maxJitter is how much earlier than Refresh a pin may be checked.
func (p *Pins) maxJitter() time.Duration { return p.cfg.Refresh / 10 }

// check asks Redis, and then the registry if Redis has no fresh pin. It returns the pin to keep, even with an error.
func (p *Pins) check(ctx context.Context, e *entry, req Request, previous *pin) (*pin, error) {
	known, redisDown := p.share(ctx, req, previous)
	switch {
	case known.live() && (req.Ref.Digest != "" || time.Since(known.confirmed) < p.cfg.Refresh-p.maxJitter()):
		return known, nil
	case known.live(): // the pin is stale, but callers can use it if the registry hangs
		var usable time.Time
		if !previous.live() {
			usable = time.Now().Add(p.limits.staleWait)
		}
		p.mu.Lock()
		e.set(known, usable)
		p.mu.Unlock()
	case previous.live(): // another replica found that the image is gone
		return known, known.err()
	}

	found, err := p.ask(ctx, req, known)
	if errors.Is(err, ErrNotFound) && known.live() {
		found.Gone = err.Error()
	} else if err != nil { // a name that never had a pin leaves nothing in Redis
		return known, err
	}
	if !redisDown {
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

// pin is a registry's answer for a reference. Exactly one of Gone, Tag and Image is set, and a pin never changes.
type pin struct {
	// Gone is the message of an ErrNotFound. It is stored in place of deleting the pin, because a replica
	// that still has the pin would otherwise assume that Redis had lost it, and put it back.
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
	return problem.Wrap(ErrNotFound, errors.New(p.Gone))
}

// share offers Redis a pin, which may be nil. It returns the pin that Redis then has, or else the offer.
func (p *Pins) share(ctx context.Context, req Request, offer *pin) (stored *pin, redisDown bool) {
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
	stored = &pin{confirmed: time.Now().Add(-time.Duration(age) * time.Millisecond), shared: true}
	err = json.Unmarshal([]byte(body), stored)
	incomplete := req.Ref.Range != "" && stored.Tag == "" || req.Ref.Range == "" && stored.Image == nil
	if err != nil || stored.live() && incomplete {
		return offer, false // the record is damaged, and the next lookup replaces it
	}
	return stored, false
}
