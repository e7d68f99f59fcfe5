package image

import (
	"context"
	"errors"
	"hash/maphash"
	"time"
)

// check is one attempt to bring a pin up to date. It runs without Pins.mu.
type check struct {
	*Pins
	entry        *entry
	req          Request
	held         *pin // what this replica had
	force, watch bool
}

// run returns the pin to hold from now on. With an error, that is the pin that was known, if any.
func (c *check) run(ctx context.Context) (*pin, error) {
	known, away := c.recall(ctx)
	if c.held.live() && !known.live() {
		return known, Errorf(ErrNotFound, "%s", known.Gone)
	}
	if known.live() {
		if !c.force && c.fresh(known) {
			return c.adopt(ctx, known, c.held)
		}
		known = c.keep(ctx, known)
	}

	found, err := c.ask(ctx, known)
	switch {
	case err == nil:
		// Other replicas hear of a range's new tag only once that is known to work.
		if err := c.preload(ctx, found, known); err != nil {
			return known, err
		}
	case errors.Is(err, ErrNotFound) && known.live():
		found.Gone = err.Error()
	default: // a name that never meant anything leaves nothing in Redis
		return known, err
	}
	if !away {
		if stands, _ := c.share(ctx, c.entry, found); stands.live() {
			return c.adopt(ctx, stands, found)
		} else if stands != nil {
			found = stands
		}
	}
	if !found.live() {
		return found, Errorf(ErrNotFound, "%s", found.Gone)
	}
	return found, nil
}

// recall returns Redis's pin or else the one held, after giving Redis what it has lost or missed.
func (c *check) recall(ctx context.Context) (known *pin, away bool) {
	stored, err := c.share(ctx, c.entry, nil)
	if err == nil && c.held != nil && (!c.held.shared || stored == nil && c.held.live()) {
		stored, err = c.share(ctx, c.entry, c.held)
	}
	if err != nil {
		c.cfg.Log.Debug("cannot share an image's pin through Redis", "image", c.req.Ref.String(), "error", err)
	}
	if stored == nil {
		return c.held, err != nil
	}
	return stored, false
}

func (c *check) fresh(known *pin) bool {
	age := time.Since(known.confirmed)
	return c.req.Ref.Digest != "" || age < c.due() || !c.held.live() && age < c.cfg.Refresh
}

// keep makes an old pin available while the registry is asked, and returns the one to fall back on.
func (c *check) keep(ctx context.Context, known *pin) *pin {
	if c.held.live() {
		known, _ = c.adopt(ctx, known, c.held) // if it cannot be used, the registry may know better
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held.live() {
		c.entry.pin = known
		return known
	}
	f := c.entry.flight
	if f.fallback == nil {
		close(f.known)
	}
	f.fallback = known
	return known
}

// adopt returns next, unless that would swap a range's working tag for one that this replica cannot use.
func (c *check) adopt(ctx context.Context, next, old *pin) (*pin, error) {
	if err := c.preload(ctx, next, old); err != nil && old.live() {
		return old, err
	}
	return next, nil
}

// preload pins the tag that a range moves to, so that no caller waits for it.
func (c *check) preload(ctx context.Context, next, old *pin) error {
	if c.req.Ref.Range == "" || old.live() && old.Tag == next.Tag {
		return nil
	}
	_, err := c.await(ctx, c.req.at(next.Tag), time.Now(), c.watch)
	if err != nil && kindOf(err) == nil {
		return c.late()
	}
	return err
}

// ask asks the registry. The pin that it returns is dated even if it fails.
func (c *check) ask(ctx context.Context, known *pin) (*pin, error) {
	lane := c.lanes.of(c.req.Ref)
	select {
	case lane <- struct{}{}:
		defer func() { <-lane }()
	case <-ctx.Done():
		return nil, c.late()
	}

	var last *Image
	if known.live() {
		last = known.Image
	}
	found := &pin{confirmed: time.Now()}
	err := c.cfg.Registries.ask(ctx, c.req, func(s *session) (err error) {
		if c.req.Ref.Range != "" {
			found.Tag, err = s.tag(ctx)
		} else {
			found.Image, err = s.image(ctx, c.req.Platform, last)
		}
		return err
	})
	if err != nil {
		found.Tag = ""
	}
	return found, err
}

func (c *check) late() error {
	return Errorf(ErrUnreachable, "the lookup of image %s did not end in time; check its registry, or try again later", c.req.Ref)
}

// lanes bound the questions to registries that are under way. A registry keeps to one lane, so that
// one which hangs holds up few others.
type lanes struct {
	seed  maphash.Seed
	slots [16]chan struct{}
}

const laneWidth = 16

func newLanes() lanes {
	l := lanes{seed: maphash.MakeSeed()}
	for i := range l.slots {
		l.slots[i] = make(chan struct{}, laneWidth)
	}
	return l
}

func (l *lanes) of(ref Reference) chan struct{} {
	host, _ := locate(ref.Repository)
	return l.slots[maphash.String(l.seed, host)%uint64(len(l.slots))]
}
