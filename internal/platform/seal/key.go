// Package seal keeps what callers and functions send each other from whoever reads Redis or its files.
// The cipher is XChaCha20-Poly1305, whose random nonces set no limit on the messages of one key.
package seal

import (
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

	"golang.org/x/crypto/chacha20poly1305"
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
}

// Generate returns a new key, as a line of a key file.
func Generate() []byte {
	var secret [keySize]byte
	_, _ = rand.Read(secret[:]) // it never fails
	return append(base64.StdEncoding.AppendEncode(nil, secret[:]), '\n')
}

func newKey(secret []byte) *Key {
	// Neither call can fail for these sizes.
	derived, _ := hkdf.Key(sha256.New, secret, nil, "fnfleet seal 1", 2*keySize+idSize)
	aead, _ := chacha20poly1305.NewX(derived[:keySize])
	return &Key{aead: aead, mac: derived[keySize : 2*keySize], id: hex.EncodeToString(derived[2*keySize:])}
}

// ID names the key, and tells nothing about it.
func (k *Key) ID() string {
	if k == nil {
		return ""
	}
	return k.id
}

// Seal returns plain as it may be stored. It opens only for the same place, so it cannot be moved to another.
// What is empty stays so.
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
	return nil, fmt.Errorf("%w: it was altered in Redis; submit the job again", ErrUnreadable)
}

// Hash returns a hash that only a holder of the key can compute, so that its sums confirm no guess.
func (k *Key) Hash() hash.Hash {
	if k == nil {
		return sha256.New()
	}
	return hmac.New(sha256.New, k.mac)
}
