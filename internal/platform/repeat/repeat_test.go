package repeat_test

import (
	"errors"
	"testing"

	"github.com/fnfleet/fnfleet/internal/platform/repeat"
)

func TestAFailureIsNewUntilItRepeats(t *testing.T) {
	var filter repeat.Filter
	for i, round := range []struct {
		err  error
		want bool
	}{{nil, false}, {errors.New("a"), true}, {errors.New("a"), false}, {errors.New("b"), true}, {nil, false}, {errors.New("b"), true}} {
		if got := filter.IsNew(round.err); got != round.want {
			t.Errorf("round %d, with %v: got %t", i, round.err, got)
		}
	}
}
