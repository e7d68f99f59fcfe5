package image

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	pinTTL = 30 * 24 * time.Hour
	// goneTTL outlasts the pin in the memory of a replica that missed the message.
	goneTTL = 24 * time.Hour
	// redisTimeout leaves most of a lookup's time to the registry.
	redisTimeout = time.Second
)

var (
	//go:embed share.lua
	shareSource string
	shareScript = redis.NewScript(shareSource)
)

// key is what requests must have in common to share a pin.
type key struct {
	ref             Reference
	platform, scope string
}

func (k key) hash() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{k.ref.Repository, k.ref.Tag, k.ref.Range, k.ref.Digest, k.platform, k.scope}))
	return hex.EncodeToString(sum[:16])
}

// pin is what a registry said. It has one of its stored fields, and never changes.
type pin struct {
	// Gone is the message of an ErrNotFound. It takes a dropped pin's place, or a replica that still
	// has that pin would take Redis for emptied and put it back.
	Gone  string `json:"gone,omitempty"`
	Tag   string `json:"tag,omitempty"`   // for a range
	Image *Image `json:"image,omitempty"` // for a tag or a digest

	// Only ages travel to and from Redis, so the clocks of replicas need not agree.
	confirmed time.Time
	shared    bool // whether Redis has had it
}

func (p *pin) live() bool { return p != nil && p.Gone == "" }

// share offers a pin to Redis, unless it is nil, and returns the one that stands there, or nil.
func (p *Pins) share(ctx context.Context, e *entry, offer *pin) (*pin, error) {
	ctx, cancel := context.WithTimeout(ctx, redisTimeout)
	defer cancel()
	args := []any{pinTTL.Milliseconds(), goneTTL.Milliseconds()}
	if offer != nil {
		body, err := json.Marshal(offer)
		if err != nil {
			return nil, err
		}
		args = append(args, body, time.Since(offer.confirmed).Milliseconds(), p.channel, p.id+" "+e.hash)
	}
	reply, err := shareScript.Run(ctx, p.cfg.Redis, []string{p.channel + ":" + e.hash}, args...).Slice()
	if err != nil || len(reply) != 2 {
		return nil, err
	}
	body, _ := reply[0].(string)
	age, _ := reply[1].(int64)
	return decodePin(body, time.Duration(age)*time.Millisecond, e.key.ref), nil
}

// decodePin takes a damaged record for none, so that the next lookup replaces it.
func decodePin(body string, age time.Duration, ref Reference) *pin {
	stored := &pin{confirmed: time.Now().Add(-age), shared: true}
	if json.Unmarshal([]byte(body), stored) != nil {
		return nil
	}
	if stored.live() && (ref.Range != "" && stored.Tag == "" || ref.Range == "" && stored.Image == nil) {
		return nil
	}
	return stored
}
