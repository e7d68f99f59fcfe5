package builtin

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/fnfleet/fnfleet/internal/krm"
)

func listOf(value string) []byte {
	return []byte("apiVersion: config.kubernetes.io/v1\nkind: ResourceList\nitems:\n- {apiVersion: v1, kind: Pod, spec: " + value + "}")
}

func TestAHugeResourceIsRefused(t *testing.T) {
	t.Parallel()
	f := adapt(func(*krm.List) ([]krm.Finding, error) { return nil, nil })
	output, err := f(t.Context(), listOf("["+strings.Repeat("a,", maxNodes)+"]"), io.Discard)
	if err == nil || !strings.Contains(err.Error(), `line 4: "v1/Pod" has more than`) || len(output) > 1000 {
		t.Errorf("got %d bytes and error %v", len(output), err)
	}
}

// It takes all of inFlight, and so does not run beside other tests.
func TestOnlyLargeInputsTakeTurns(t *testing.T) {
	if err := inFlight.Acquire(t.Context(), maxInFlight); err != nil {
		t.Fatal(err)
	}
	defer inFlight.Release(maxInFlight)
	ran := 0
	f := adapt(func(*krm.List) ([]krm.Finding, error) { ran++; return nil, nil })
	if _, err := f(t.Context(), listOf("a"), io.Discard); err != nil {
		t.Error(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := f(ctx, listOf(strings.Repeat("a", smallInput)), io.Discard); !errors.Is(err, context.DeadlineExceeded) || ran != 1 {
		t.Errorf("got error %v after %d calls; want the large one to wait until its deadline", err, ran)
	}
}
