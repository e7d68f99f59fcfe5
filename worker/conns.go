package worker

import (
	"context"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"

	"github.com/fnfleet/fnfleet/internal/agent"
	"github.com/fnfleet/fnfleet/internal/store"
)

// conns keeps one connection to each pod. A connection is closed when its pod hangs up or cannot be
// reached, so none outlives its pod, and none is ever made again to an address that may have a new owner.
type conns struct {
	mu       sync.Mutex
	byPod    map[string]*conn
	watching sync.WaitGroup
}

type conn struct {
	*grpc.ClientConn
	users int // the calls in progress, and the cache; guarded by conns.mu
}

// get returns a connection that stays open until release is called.
func (cs *conns) get(pod store.Endpoint) (client *grpc.ClientConn, release func(), err error) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	c := cs.byPod[pod.Name]
	if c == nil {
		client, err := agent.Dial(pod.Address, pod.Secret)
		if err != nil {
			return nil, nil, err
		}
		c = &conn{ClientConn: client, users: 1}
		if cs.byPod == nil {
			cs.byPod = map[string]*conn{}
		}
		cs.byPod[pod.Name] = c
		cs.watching.Go(func() { cs.watch(pod.Name, c) })
	}
	c.users++
	return c.ClientConn, func() { cs.release(c) }, nil
}

func (cs *conns) watch(pod string, c *conn) {
	c.Connect()
	for _, state := range []connectivity.State{connectivity.Connecting, connectivity.Ready} {
		c.WaitForStateChange(context.Background(), state) // it returns at once from any other state
	}
	cs.mu.Lock()
	delete(cs.byPod, pod)
	cs.mu.Unlock()
	cs.release(c)
}

func (cs *conns) release(c *conn) {
	cs.mu.Lock()
	c.users--
	last := c.users == 0
	cs.mu.Unlock()
	if last {
		_ = c.Close()
	}
}

func (cs *conns) close() {
	cs.mu.Lock()
	for _, c := range cs.byPod {
		_ = c.Close()
	}
	cs.mu.Unlock()
	cs.watching.Wait()
}
