package builtin

import (
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sync/semaphore"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/krm"
)

// These bound what calls take of the worker's own memory.
const (
	// maxInFlight is how many bytes of input are worked on at once. Parsed, they
	// are some thirty times as many. A larger input runs alone.
	maxInFlight = 8 << 20
	// An input up to smallInput does not wait behind large ones.
	smallInput = 128 << 10
	// maxNodes is the most keys and values in one resource, for each of which the
	// encoder needs a kilobyte. It is more than fits in an object of a cluster.
	maxNodes = 250_000
)

var inFlight = semaphore.NewWeighted(maxInFlight)

// adapt makes a Func of a function that edits a list in place, and that
// leaves the list alone if it fails.
func adapt(run func(*krm.List) ([]krm.Finding, error)) Func {
	return func(ctx context.Context, input []byte, _ io.Writer) ([]byte, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if size := int64(min(len(input), maxInFlight)); size > smallInput {
			if err := inFlight.Acquire(ctx, size); err != nil {
				return nil, err
			}
			defer inFlight.Release(size)
		}
		list, err := krm.ParseList(input)
		if err != nil {
			return fail(new(krm.List), fmt.Errorf("input is not a ResourceList: %w", err))
		}
		if err := checkSizes(list); err != nil {
			return fail(new(krm.List), err)
		}
		findings, err := run(list)
		if err != nil {
			return fail(list, err)
		}
		// Encoding is the slowest step, so see first that someone still waits.
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		return list.Encode(findings...)
	}
}

func checkSizes(list *krm.List) error {
	for _, resource := range append(slices.Clip(list.Items), list.Config) {
		if resource != nil && countNodes(resource) > maxNodes {
			return fmt.Errorf("line %d: %q has more than %d keys and values; split it", resource.Line, krm.RefOf(resource), maxNodes)
		}
	}
	return nil
}

func countNodes(n *yaml.Node) int {
	count := 1
	for _, child := range n.Content {
		count += countNodes(child)
	}
	return count
}
