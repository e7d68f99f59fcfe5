// Package guard stands before a role's listeners. It encrypts their connections, finds out who calls before
// any body is read, and keeps web pages out. What a caller may then do is for the service to decide.
package guard

import (
	"errors"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/fnfleet/fnfleet/internal/server/access"
)

// reportEvery spaces the reports of faults that a caller repeats without end.
const reportEvery = 10 * time.Second

// Config describes a guard.
type Config struct {
	// TLS is nil for plaintext.
	TLS *TLS
	// Callers is nil to admit anyone that TLS does.
	Callers *access.CallerList
	Hosts   Hosts
	Log     *slog.Logger
}

// Guard is that of one or more listeners.
type Guard struct {
	Config
	// These are two, so that one kind of fault cannot hide the other.
	warnOfHandshake, warnOfRefusal func(message string, args ...any)
}

// New returns a guard.
func New(cfg Config) *Guard {
	return &Guard{Config: cfg, warnOfHandshake: spaced(cfg.Log), warnOfRefusal: spaced(cfg.Log)}
}

// identify returns the caller of a request with these values of the header Authorization.
func (g *Guard) identify(authorization []string, certificate access.Certificate) (access.Caller, error) {
	if len(authorization) == 0 {
		return g.Callers.Identify("", certificate)
	}
	words := strings.Fields(strings.Join(authorization, " "))
	if len(words) != 2 || !strings.EqualFold(words[0], "Bearer") {
		return access.Caller{}, errors.New(`the header Authorization is not a bearer token; send it once, as "Bearer TOKEN"`)
	}
	return g.Callers.Identify(words[1], certificate)
}

// spaced warns at most once in [reportEvery].
func spaced(log *slog.Logger) func(message string, args ...any) {
	sometimes := &rate.Sometimes{Interval: reportEvery}
	return func(message string, args ...any) { sometimes.Do(func() { log.Warn(message, args...) }) }
}
