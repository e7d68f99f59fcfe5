// Package seal encrypts what callers and functions send each other, so that it cannot be read in Redis or its files.
// It owns the keys and their file, but does not decide what is sealed.
//
// The cipher is XChaCha20-Poly1305, whose random nonces set no limit on the messages of one key.
package seal

import (
	"context"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"

	"golang.org/x/crypto/chacha20poly1305"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/sleep"
)

const (
	keySize = 32
	idSize  = 4
)

// ErrUnreadable means that a process cannot open something that is sealed.
var ErrUnreadable = errors.New("cannot be unsealed")

// Key seals and opens. A nil one leaves bytes as they are.
type Key struct {
	id   string
	aead cipher.AEAD
	mac  []byte
	// root is what [Key.Derive] starts from.
	root []byte
}

// Generate returns a new key, as a line of a key file.
func Generate() []byte {
	var secret [keySize]byte
	_, _ = rand.Read(secret[:]) // it never fails
	return append(base64.StdEncoding.AppendEncode(nil, secret[:]), '\n')
}

func newKey(secret []byte) *Key {
	// Neither call can fail for these sizes.
	derived, _ := hkdf.Key(sha256.New, secret, nil, "fnfleet seal 1", 3*keySize+idSize)
	aead, _ := chacha20poly1305.NewX(derived[:keySize])
	id, root := derived[2*keySize:][:idSize], derived[2*keySize+idSize:]
	return &Key{aead: aead, mac: derived[keySize : 2*keySize], id: hex.EncodeToString(id), root: root}
}

// ID names the key, and tells nothing about it.
func (k *Key) ID() string {
	if k == nil {
		return ""
	}
	return k.id
}

// Seal encrypts plain. place names where the result is stored, and must be given again to open it, so that it cannot be
// moved to another job. An empty input stays empty.
func (k *Key) Seal(plain []byte, place string) []byte {
	if k == nil || len(plain) == 0 {
		return plain
	}
	nonce := make([]byte, k.aead.NonceSize(), k.aead.NonceSize()+len(plain)+k.aead.Overhead())
	_, _ = rand.Read(nonce)
	return k.aead.Seal(nonce, nonce, plain, []byte(place))
}

// Open undoes [Key.Seal], and overwrites sealed.
func (k *Key) Open(sealed []byte, place string) ([]byte, error) {
	if k == nil || len(sealed) == 0 {
		return sealed, nil
	}
	if n := k.aead.NonceSize(); len(sealed) > n {
		if plain, err := k.aead.Open(sealed[n:n], sealed[:n], sealed[n:], []byte(place)); err == nil {
			return plain, nil
		}
	}
	return nil, problem.Errorf(fnfleetv1.ReasonSealed, "%w: it was altered in Redis", ErrUnreadable).WithFix("submit the job again")
}

// Hash returns a hash that only a holder of the key can compute, so that a reader of Redis cannot test a guess at an input.
func (k *Key) Hash() hash.Hash {
	if k == nil {
		return sha256.New()
	}
	return hmac.New(sha256.New, k.mac)
}

// Derive returns a secret for a purpose. It tells nothing about the key, or about the secret for another purpose.
func (k *Key) Derive(purpose string) []byte {
	secret, _ := hkdf.Expand(sha256.New, k.root, purpose, keySize) // it cannot fail for this size
	return secret
}

// Keyring is a fleet's keys. The first seals, and all open. It is safe for concurrent use.
type Keyring struct {
	read func() ([]byte, error)
	// create is set for a keyring whose source is made when it is first needed.
	create func() error
	// earlier opens what the fleet sealed before it was given --seal-keys. It may be nil.
	earlier *Keyring

	loading sync.Mutex
	keys    atomic.Pointer[[]*Key]
}

// Open returns the keyring of the key file that read returns. It also opens what [Local] has sealed.
func Open(read func() ([]byte, error)) (*Keyring, error) {
	r := &Keyring{read: read, earlier: Local()}
	return r, r.load()
}

// AlsoOpen makes the keyring open what another has sealed, in place of [Local]. It must be called before the keyring is used.
func (r *Keyring) AlsoOpen(earlier *Keyring) { r.earlier = earlier }

// Ephemeral returns a keyring whose key ends with the process.
func Ephemeral() *Keyring {
	line := Generate()
	return &Keyring{read: func() ([]byte, error) { return line, nil }}
}

// Shared reports whether the whole fleet is meant to have these keys.
func (r *Keyring) Shared() bool { return r != nil && r.create == nil }

// parse reads a file with one key on each line. No error quotes the file.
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
			return nil, problem.Errorf(problem.Unknown, "line %d is not %d bytes in base64", i+1, keySize).
				WithFix("put one key from fnfleet keygen on each line")
		}
		keys = append(keys, newKey(secret))
	}
	if len(keys) == 0 {
		return nil, problem.Errorf(problem.Unknown, "it holds no key").WithFix("add the line that fnfleet keygen prints")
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

// IDs returns the ids of the keyring's own keys.
func (r *Keyring) IDs() (ids []string) {
	for _, key := range r.loaded() {
		ids = append(ids, key.id)
	}
	return ids
}

// All returns the keyring's own keys, the current one first.
func (r *Keyring) All() ([]*Key, error) {
	_, err := r.Current()
	return r.loaded(), err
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
		for keyring := r; keyring != nil; keyring = keyring.earlier {
			if reload {
				_ = keyring.load() // another replica may have seen the key first
			}
			keys := keyring.loaded()
			if i := slices.IndexFunc(keys, func(k *Key) bool { return k.id == id }); i >= 0 {
				return keys[i], nil
			}
		}
	}
	return nil, problem.Errorf(fnfleetv1.ReasonSealed, "%w without the key %s", ErrUnreadable, id).
		WithFix("give every dispatcher and worker the same --seal-keys, with that key among them")
}

// Follow applies edits to the keys until ctx ends, and logs their ids. While they are invalid, the last valid
// ones stay in force.
func (r *Keyring) Follow(ctx context.Context, every time.Duration, log *slog.Logger) {
	var reported string
	for more := ctx.Err() == nil; more; more = sleep.For(ctx, every) {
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
	}
}

// Local returns the keyring that this user's processes on this machine have in common. Its file is made when
// something is first sealed.
func Local() *Keyring {
	dir, noDir := os.UserConfigDir()
	path := filepath.Join(dir, "fnfleet", "seal-keys")
	return &Keyring{
		read: func() ([]byte, error) {
			if noDir != nil {
				return nil, noDir
			}
			return os.ReadFile(path) //nolint:gosec // the user's own
		},
		create: func() error {
			if noDir != nil {
				return noDir
			}
			_, err := CreateFile(path)
			return err
		},
	}
}

// CreateFile makes a key file that only its owner can read, unless there is one. No reader sees it half written.
func CreateFile(path string) (created bool, err error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return false, errors.New(path + " is a folder")
	} else if err == nil {
		return false, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return false, err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".key")
	if err != nil {
		return false, err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	_, err = draft.Write(Generate())
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return false, err
	}
	if err = os.Link(draft.Name(), path); errors.Is(err, fs.ErrExist) {
		return false, nil // another process was first
	}
	return err == nil, err
}
