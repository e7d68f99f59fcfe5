package artifact

import (
	"container/list"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/singleflight"
)

// entryOverhead is what an entry counts for beyond its bundle, so that tiny ones are bounded too.
const entryOverhead = 1 << 10

// cache holds the most recently used bundles, and makes one fetch for all who want a missing one.
type cache struct {
	flights singleflight.Group

	size int // bytes

	mu      sync.Mutex
	free    int       // bytes
	recency list.List // of entry, the most recent first
	entries map[string]*list.Element
}

type entry struct {
	ref    string
	bundle []byte
}

func (e entry) cost() int { return len(e.bundle) + entryOverhead }

func newCache(bytes int) *cache {
	return &cache{size: bytes, free: bytes, entries: map[string]*list.Element{}}
}

// get lets a fetch outlive the caller who began it, for the others who wait and for that caller's next
// try. So fetch must bound its own time.
func (c *cache) get(ctx context.Context, ref string, fetch func(context.Context) ([]byte, error)) ([]byte, error) {
	if bundle, ok := c.lookUp(ref); ok {
		return bundle, nil
	}
	flight := c.flights.DoChan(ref, func() (any, error) {
		if bundle, ok := c.lookUp(ref); ok { // a flight may have landed since the first look
			return bundle, nil
		}
		bundle, err := fetch(context.WithoutCancel(ctx))
		if err == nil {
			c.add(entry{ref, bundle})
		}
		return bundle, err
	})
	select {
	case result := <-flight:
		bundle, _ := result.Val.([]byte)
		return bundle, result.Err
	case <-ctx.Done():
		return nil, fmt.Errorf("artifact %s is still being fetched: %w", ref, ctx.Err())
	}
}

func (c *cache) lookUp(ref string) ([]byte, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	element, ok := c.entries[ref]
	if !ok {
		return nil, false
	}
	c.recency.MoveToFront(element)
	return element.Value.(entry).bundle, true
}

func (c *cache) add(e entry) {
	if e.cost() > c.size {
		return // it would only push the others out
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries[e.ref] = c.recency.PushFront(e)
	for c.free -= e.cost(); c.free < 0; {
		oldest := c.recency.Remove(c.recency.Back()).(entry)
		delete(c.entries, oldest.ref)
		c.free += oldest.cost()
	}
}
