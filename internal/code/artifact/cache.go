package artifact

import (
	"container/list"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/singleflight"
)

// entryOverhead is added to each entry's size, so that the number of tiny bundles is limited too.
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

// get returns a cached bundle, or fetches it. The fetch goes on after ctx ends, as other callers may be waiting for
// it and this one may try again. So fetch must have its own timeout.
func (c *cache) get(ctx context.Context, ref string, fetch func(context.Context) ([]byte, error)) ([]byte, error) {
	if bundle, ok := c.lookUp(ref); ok {
		return bundle, nil
	}
	flight := c.flights.DoChan(ref, func() (any, error) {
		if bundle, ok := c.lookUp(ref); ok { // another fetch may have finished since the check above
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
