package docker

import (
	"sync"

	"github.com/fnfleet/fnfleet/internal/code/image"
)

// mostTags bounds the cache, since callers choose the names.
const mostTags = 4096

type answer struct {
	image image.Image
	err   error
}

// tagCache remembers what the engine said of each tag.
type tagCache struct {
	mu      sync.RWMutex
	answers map[image.Reference]answer
	era     uint64 // how often it has been emptied
}

func (c *tagCache) get(ref image.Reference) (a answer, era uint64, ok bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	a, ok = c.answers[ref]
	return a, c.era, ok
}

// put drops an answer that was asked for in an earlier era, as it may predate the change that ended that.
func (c *tagCache) put(ref image.Reference, a answer, era uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if era != c.era {
		return
	}
	if c.answers == nil {
		c.answers = map[image.Reference]answer{}
	}
	if len(c.answers) >= mostTags {
		for other := range c.answers { // a random one
			delete(c.answers, other)
			break
		}
	}
	c.answers[ref] = a
}

func (c *tagCache) empty() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answers = nil
	c.era++
}
