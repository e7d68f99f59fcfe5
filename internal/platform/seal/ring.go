package seal

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Keyring is a fleet's keys. The first seals, and all open. It is safe for concurrent use.
type Keyring struct {
	read func() ([]byte, error)
	// create is set for a ring whose source is made when it is first needed.
	create func() error
	// local is what a fleet sealed with before it was given this ring. It may be nil.
	local *Keyring

	loading sync.Mutex
	keys    atomic.Pointer[[]*Key]
}

// Open returns the ring of the key file that read returns. It also opens what [Local] has sealed.
func Open(read func() ([]byte, error)) (*Keyring, error) {
	r := &Keyring{read: read, local: Local()}
	return r, r.load()
}

// AlsoOpen makes the ring open what another has sealed, in place of [Local]. It must be called before the ring is used.
func (r *Keyring) AlsoOpen(earlier *Keyring) { r.local = earlier }

// Ephemeral returns a ring whose key ends with the process.
func Ephemeral() *Keyring {
	line := Generate()
	return &Keyring{read: func() ([]byte, error) { return line, nil }}
}

// Shared reports whether the whole fleet is meant to have these keys.
func (r *Keyring) Shared() bool { return r != nil && r.create == nil }

// parse reads a key a line. No error quotes the file.
func parse(file []byte) ([]*Key, error) {
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(file))
	if err != nil {
		return nil, err
	}
	var keys []*Key
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		secret, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(line, "="))
		if err != nil || len(secret) != keySize {
			return nil, fmt.Errorf("line %d is not %d bytes in base64; put one key from fnfleet keygen on each line", i+1, keySize)
		}
		keys = append(keys, newKey(secret))
	}
	if len(keys) == 0 {
		return nil, errors.New("it holds no key; add the line that fnfleet keygen prints")
	}
	return keys, nil
}

// IsKeyFile reports whether some text holds keys, and so must not be shown.
func IsKeyFile(text []byte) bool {
	_, err := parse(text)
	return err == nil
}

func (r *Keyring) load() error {
	r.loading.Lock()
	defer r.loading.Unlock()
	file, err := r.read()
	if err != nil {
		return err
	}
	keys, err := parse(file)
	if err == nil {
		r.keys.Store(&keys)
	}
	return err
}

func (r *Keyring) loaded() []*Key {
	if keys := r.keys.Load(); keys != nil {
		return *keys
	}
	return nil
}

// IDs returns those of the ring's own keys.
func (r *Keyring) IDs() (ids []string) {
	for _, key := range r.loaded() {
		ids = append(ids, key.id)
	}
	return ids
}

// Current returns the key to seal with.
func (r *Keyring) Current() (key *Key, err error) {
	if r.loaded() == nil {
		if r.create != nil {
			err = r.create()
		}
		if err == nil {
			err = r.load()
		}
		if err != nil {
			return nil, err
		}
	}
	return r.loaded()[0], nil
}

// Find returns the key of an id, and nil for the empty one.
func (r *Keyring) Find(id string) (*Key, error) {
	if id == "" {
		return nil, nil
	}
	for _, reload := range []bool{false, true} {
		for ring := r; ring != nil; ring = ring.local {
			if reload {
				_ = ring.load() // another replica may have seen the key first
			}
			keys := ring.loaded()
			if i := slices.IndexFunc(keys, func(k *Key) bool { return k.id == id }); i >= 0 {
				return keys[i], nil
			}
		}
	}
	return nil, fmt.Errorf("%w without the key %s; give every dispatcher and worker the same --seal-keys, with that key among them", ErrUnreadable, id)
}

// Follow applies edits to the keys until ctx ends, and logs their ids. While they are invalid, the last valid
// ones stay in force.
func (r *Keyring) Follow(ctx context.Context, every time.Duration, log *slog.Logger) {
	var reported string
	for ticks := time.Tick(every); ctx.Err() == nil; {
		err := r.load()
		ids := r.IDs()
		switch state := fmt.Sprint(ids, err); {
		case state == reported:
		case err != nil:
			reported = state
			log.Error("keeping the last valid seal keys", "error", err)
		default:
			reported = state
			log.Info("seal keys loaded", "ids", strings.Join(ids, ","))
		}
		select {
		case <-ticks:
		case <-ctx.Done():
		}
	}
}
