package artifact

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestOneFetchServesAllAndOutlivesItsFirstCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, release, results, fetches := newCache(1<<20), make(chan struct{}), make(chan error), 0
		get := func(ctx context.Context) {
			_, err := c.get(ctx, "a", func(ctx context.Context) ([]byte, error) {
				fetches++
				<-release
				return code, ctx.Err()
			})
			results <- err
		}
		first, cancel := context.WithCancel(t.Context())
		for _, ctx := range []context.Context{first, t.Context(), t.Context()} {
			go get(ctx)
			synctest.Wait()
		}
		cancel()
		if err := <-results; !errors.Is(err, context.Canceled) {
			t.Errorf("the caller who left got %v", err)
		}
		close(release)
		testkit.Check(t, errors.Join(<-results, <-results))
		if fetches != 1 {
			t.Errorf("%d fetches", fetches)
		}
	})
}

func TestTheCacheDropsTheLeastRecentAndKeepsNoFailure(t *testing.T) {
	c, fetched := newCache(2*(entryOverhead+len(code))), ""
	for _, ref := range "abacab!!ab" {
		_, _ = c.get(t.Context(), string(ref), func(context.Context) ([]byte, error) {
			if fetched += string(ref); ref == '!' {
				return nil, ErrNotFound
			}
			return code, nil
		})
	}
	if want := "abcb!!"; fetched != want {
		t.Errorf("fetched %s; want %s", fetched, want)
	}
}

func TestASecondGetAsksNothing(t *testing.T) {
	s := serve(t, newContent())
	store := open(Config{Push: s.host, Registries: client(t, "{}", s)})
	ref := testkit.Must(store.Put(t.Context(), "", code))
	s.requests.Store(0)
	for range 2 {
		testkit.Must(store.Get(t.Context(), ref))
	}
	if n := s.requests.Load(); n != 3 {
		t.Errorf("%d requests; want a login, the manifest and the bundle", n)
	}
}
