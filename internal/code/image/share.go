package image

import (
	"context"
	_ "embed"
	"encoding/json"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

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
