package image

import (
	"cmp"
	"context"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/notify"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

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
