package redisconn

import (
	"crypto/rand"
	"fmt"
	"time"

	"github.com/alicebob/miniredis/v2"
)

// Embedded is a Redis inside this process.
type Embedded struct {
	server   *miniredis.Miniredis
	password string
	stop     chan struct{}
	// disk is nil for one that keeps nothing.
	disk *disk
}

// Embed starts a Redis on a free loopback port. It keeps nothing when it is closed.
func Embed() (*Embedded, error) {
	e := &Embedded{server: miniredis.NewMiniRedis(), password: rand.Text(), stop: make(chan struct{})}
	// Whoever can write to Redis can run commands, and loopback is open to every local user.
	e.server.RequireAuth(e.password)
	if err := e.server.Start(); err != nil {
		return nil, fmt.Errorf("start embedded Redis: %w", err)
	}
	go e.expireKeys()
	return e, nil
}

// expireKeys moves the clock of miniredis's TTLs, which stands still by itself.
func (e *Embedded) expireKeys() {
	const step = 250 * time.Millisecond
	ticks := time.Tick(step)
	for {
		select {
		case <-ticks:
			e.server.FastForward(step)
		case <-e.stop:
			return
		}
	}
}

// URL returns the address, with its password.
func (e *Embedded) URL() string { return "redis://:" + e.password + "@" + e.server.Addr() }

// Close saves the last changes, if the server has a file, and stops it.
func (e *Embedded) Close() {
	close(e.stop)
	if e.disk != nil {
		e.disk.close()
	}
	e.server.Close()
}
