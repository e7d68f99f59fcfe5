package image

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// entry is a pin in memory, or the failure to get one. Pins.mu guards all but its key and hash.
type entry struct {
	key  key
	hash string

	req     Request // the latest
	used    time.Time
	watched bool // Peek has asked for it, so a failure is retried in the background

	pin    *pin
	err    error // of the last lookup; callers see it only if there is no live pin
	failed time.Time
	pause  time.Duration // before the next retry

	flight  *flight
	doubted time.Time
	timer   *time.Timer
}

// flight is a lookup under way, which all callers share.
type flight struct {
	began     time.Time
	done      chan struct{}
	known     chan struct{} // closed once there is a fallback
	fallback  *pin          // from Redis, but too old to use without asking the registry
	force     bool          // ask the registry however fresh the pin is
	again     bool          // Redis has changed since the attempt began
	interrupt context.CancelFunc
}

func (e *entry) answer() (*pin, error) {
	switch {
	case e.pin.live():
		return e.pin, nil
	case e.err != nil:
		return nil, e.err
	}
	return nil, Errorf(ErrPending, "image %s is being looked up; try again in a moment", e.key.ref)
}

// fallBack stops waiting for the registry, if there is an old pin to use.
func (e *entry) fallBack() {
	if !e.pin.live() && e.flight != nil && e.flight.fallback != nil {
		e.pin, e.err = e.flight.fallback, nil
	}
}

// use returns the entry of req, which it makes if need be. The caller holds p.mu.
func (p *Pins) use(req Request, watch bool) (*entry, error) {
	k := req.key()
	e := p.entries[k]
	if e == nil {
		if p.ctx.Err() != nil {
			return nil, Errorf(ErrUnreachable, "cannot look up image %s, as this replica is stopping; try again", req.Ref)
		}
		if len(p.entries) >= p.limits.entries && !p.evict() {
			return nil, Errorf(ErrUnreachable, "cannot look up image %s, as %d other lookups are under way; try again later", req.Ref, len(p.entries))
		}
		e = &entry{key: k, hash: k.hash()}
		p.entries[k] = e
	}
	e.req, e.used, e.watched = req, time.Now(), e.watched || watch
	return e, nil
}

// evict forgets the entry that was used longest ago. Failures go first, so that a flood of wrong names
// does not push out the pins.
func (p *Pins) evict() bool {
	var victim *entry
	for _, e := range p.entries {
		switch {
		case e.flight != nil:
		case victim == nil, victim.pin.live() && !e.pin.live(), victim.pin.live() == e.pin.live() && e.used.Before(victim.used):
			victim = e
		}
	}
	if victim != nil {
		p.forget(victim)
	}
	return victim != nil
}

func (p *Pins) forget(e *entry) {
	if e.timer != nil {
		e.timer.Stop()
	}
	delete(p.entries, e.key)
}

// start returns the lookup of e, which it starts unless one is under way. The caller holds p.mu.
func (p *Pins) start(e *entry, force bool) *flight {
	if e.flight == nil {
		f := &flight{began: time.Now(), done: make(chan struct{}), known: make(chan struct{}), force: force, interrupt: func() {}}
		e.flight = f
		p.running.Go(func() { p.fly(e, f) })
	}
	return e.flight
}

// reload reads one pin from Redis again, or all of them if hash is empty.
func (p *Pins) reload(hash string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, e := range p.entries {
		switch {
		case hash != "" && e.hash != hash:
		case e.flight == nil:
			p.start(e, false)
		default: // it may be waiting for a registry that does not answer
			e.flight.again = true
			e.flight.interrupt()
		}
	}
}

// doubt looks a range up again, as its tag has gone. It returns nil if that was just done.
func (p *Pins) doubt(req Request) *flight {
	p.mu.Lock()
	defer p.mu.Unlock()
	e := p.entries[req.key()]
	if e == nil {
		return nil
	}
	if time.Since(e.doubted) >= p.limits.failure {
		e.doubted = time.Now()
		if f := p.start(e, true); !f.force {
			f.force, f.again = true, true
		}
	}
	return e.flight
}

func (p *Pins) fly(e *entry, f *flight) {
	bounded, cancel := context.WithTimeout(p.ctx, p.limits.lookup)
	defer cancel()
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		ctx, interrupt := context.WithCancel(bounded)
		f.again, f.interrupt = false, interrupt
		c := check{Pins: p, entry: e, req: e.req, held: e.pin, force: f.force, watch: e.watched}
		p.mu.Unlock()
		found, err := c.run(ctx)
		interrupt()
		p.mu.Lock()
		if !f.again || bounded.Err() != nil {
			p.settle(e, found, err)
			close(f.done)
			return
		}
	}
}

// settle records the end of a lookup, and plans the next. The caller holds p.mu.
func (p *Pins) settle(e *entry, found *pin, err error) {
	if err != nil && found.live() && p.ctx.Err() == nil && !p.warned(e, err) {
		p.cfg.Log.Warn("cannot check an image, so its pin stays", "image", e.key.ref.String(), "error", err)
	}
	e.flight, e.pin, e.err, e.failed = nil, found, err, time.Now()
	if p.ctx.Err() != nil {
		return
	}

	wait := p.cfg.Refresh
	if found.live() {
		e.pause = 0
		if err == nil && e.key.ref.Digest == "" {
			// Replicas wake at different moments, so the first asks the registry and the rest take its word.
			wait = p.due() + rand.N(p.cfg.Refresh-p.due()+1) - time.Since(found.confirmed) //nolint:gosec // jitter
		}
	} else {
		e.pause = min(max(2*e.pause, p.limits.failure), max(p.cfg.Refresh, p.limits.failure))
		wait = e.pause
	}
	if e.timer == nil {
		e.timer = time.AfterFunc(wait, func() { p.wake(e) })
	} else {
		e.timer.Reset(wait)
	}
}

// due is the age from which a pin in memory is checked.
func (p *Pins) due() time.Duration { return p.cfg.Refresh - p.cfg.Refresh/10 }

// warned reports whether err belongs to trouble that is in the log: the pin's own, or its registry's outage.
func (p *Pins) warned(e *entry, err error) bool {
	if e.pin.live() && e.err != nil {
		return true
	}
	if !errors.Is(err, ErrUnreachable) {
		return false
	}
	host, _ := locate(e.key.ref.Repository)
	for _, other := range p.entries {
		if other.pin.live() && errors.Is(other.err, ErrUnreachable) {
			if otherHost, _ := locate(other.key.ref.Repository); otherHost == host {
				return true
			}
		}
	}
	return false
}

func (p *Pins) wake(e *entry) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.entries[e.key] != e, e.flight != nil:
	case time.Since(e.used) >= p.limits.idle, !e.pin.live() && !e.watched:
		p.forget(e)
	default:
		p.start(e, false)
	}
}
