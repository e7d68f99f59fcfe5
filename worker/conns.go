package worker

import (
	"context"
	"sync"

	"google.golang.org/grpc/connectivity"

	"github.com/fnfleet/fnfleet/internal/job/store"
)

// client is a gRPC connection.
type client interface {
	Connect()
	WaitForStateChange(context.Context, connectivity.State) bool
	Close() error
}

// conns keeps one connection to each pod. A connection is closed when its pod hangs up or cannot be
// reached, so none outlives its pod, and none is ever made again to an address that may have a new owner.
type conns[C client] struct {
	mu       sync.Mutex
	byPod    map[string]*conn[C]
	watching sync.WaitGroup
}

type conn[C client] struct {
	client C
	users  int // the calls in progress, and the cache; guarded by conns.mu
}

// get returns a connection that stays open until release is called.
func (cs *conns[C]) get(pod store.Endpoint, dial func(address, secret string) (C, error)) (client C, release func(), err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byPod[pod.Name]
	if c == nil {
		if client, err = dial(pod.Address, pod.Secret); err != nil {
			return client, nil, err
		}
		c = &conn[C]{client: client, users: 1}
		if cs.byPod == nil {
			cs.byPod = map[string]*conn[C]{}
		}
		cs.byPod[pod.Name] = c
		cs.watching.Go(func() { cs.watch(pod.Name, c) })
	}
	c.users++
	return c.client, func() { cs.release(c) }, nil
}

func (cs *conns[C]) watch(pod string, c *conn[C]) {
	c.client.Connect()
	for _, state := range []connectivity.State{connectivity.Connecting, connectivity.Ready} {
		c.client.WaitForStateChange(context.Background(), state) // it returns at once from any other state
	}
	cs.mu.Lock()
	delete(cs.byPod, pod)
	cs.mu.Unlock()
	cs.release(c)
}

func (cs *conns[C]) release(c *conn[C]) {
	cs.mu.Lock()
	c.users--
	last := c.users == 0
	cs.mu.Unlock()
	if last {
		_ = c.client.Close()
	}
}

func (cs *conns[C]) close() {
	cs.mu.Lock()
	for _, c := range cs.byPod {
		_ = c.client.Close()
	}
	cs.mu.Unlock()
	cs.watching.Wait()
}
