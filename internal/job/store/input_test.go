package store

import (
	"bytes"
	"errors"
	"testing"

	"github.com/fnfleet/fnfleet/internal/testkit"
)

func TestALargeInputStaysInRedisUntilItIsFetched(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.addPods("a")
	for size, comes := range map[int]bool{0: true, 64 << 10: true, 64<<10 + 1: false} {
		input := bytes.Repeat([]byte("x"), size)
		f.submit(func(s *Submission) { s.Input = input })
		a := f.take(f.Store)
		if a.InputSize != int64(size) || (len(a.Input) == size) != comes {
			t.Errorf("an input of %d bytes came with the size %d and %d bytes", size, a.InputSize, len(a.Input))
		}
		unfetched := *a
		if testkit.Check(t, f.FetchInput(f.ctx, a)); !bytes.Equal(a.Input, input) {
			t.Errorf("fetched %d bytes of %d", len(a.Input), size)
		}
		f.finish(a, Outcome{Verdict: Succeeded})
		if err := f.FetchInput(f.ctx, &unfetched); !comes && !errors.Is(err, ErrNotFound) {
			t.Errorf("the input of a job that has ended gave %v", err)
		}
	}
}
