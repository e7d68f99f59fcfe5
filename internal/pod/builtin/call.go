package builtin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/pod/builtin/sandbox"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// This file decides where a call runs. A parsed list takes up to a hundred times the memory of its text, so only a call
// that is known to be small runs in the worker itself. All others run in a child process with a memory limit.

const (
	// maxNodes is the most keys and values in an input, which is about what the largest child can hold.
	maxNodes = 2_000_000
	// maxResourceNodes is the most in one resource, which is more than fits in an object of a cluster.
	maxResourceNodes = 250_000

	// Each key and value takes these bytes of memory: once parsed, as a script's value, and while its resource is encoded.
	parsedNode, scriptNode, encodedNode = 200, 600, 800

	// A call runs in the worker if it needs at most smallCall bytes, and adds at most smallGrowth to its list.
	smallCall, smallGrowth = 8 << 20, 1 << 20

	// A script may use scriptSteps and scriptCPU, and as much again for each scriptShare bytes of input, up to
	// maxShares times in all.
	scriptSteps, scriptCPU = 100_000_000, 10 * time.Second
	scriptShare, maxShares = 1536 << 10, 4
)

var (
	inWorker = membudget.NewBudget(24 << 20)
	children = sandbox.NewPool(sandbox.Config{Budget: membudget.Heavy, Memory: 128 << 20, Idle: time.Minute})
)

// ErrOutputTooLarge is the error of a call whose output would be over the limit of [WithMaxOutput].
var ErrOutputTooLarge = sandbox.ErrOutputTooLarge

type maxOutputKey struct{}

// WithMaxOutput makes a call fail with [ErrOutputTooLarge] rather than take the memory for a larger output.
func WithMaxOutput(ctx context.Context, size int64) context.Context {
	return context.WithValue(ctx, maxOutputKey{}, size)
}

// call runs the function in the worker or in a child. name is its key in funcs, by which a child finds it.
func (f function) call(ctx context.Context, name string, input []byte, log io.Writer) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	req := sandbox.Request{Function: name, MaxOutput: math.MaxInt64}
	if size, ok := ctx.Value(maxOutputKey{}).(int64); ok {
		req.MaxOutput = size
	}
	size, err := krm.Measure(input, maxNodes, maxResourceNodes)
	if err != nil {
		return fail(new(krm.List), err)
	}
	memory := int64(4*len(input) + parsedNode*size.Nodes + encodedNode*size.Largest)

	if f.script != nil {
		shares := min(1+len(input)/scriptShare, maxShares)
		req.Steps, req.CPU = scriptSteps*uint64(shares), scriptCPU*time.Duration(shares)
		memory += int64(scriptNode * size.Nodes)
	} else if size.IsExact && memory <= smallCall {
		if output, err := f.callInWorker(ctx, input, memory); !errors.Is(err, ErrOutputTooLarge) {
			return output, err
		}
	}

	req.Memory = memory + memory/2                           // for garbage
	req.LargeAllocations = size.Largest > maxResourceNodes/4 // the encoder has one slice for a whole resource
	output, err := children.Call(ctx, req, input, log)
	if output == nil && ctx.Err() == nil && !errors.Is(err, ErrOutputTooLarge) {
		return fail(new(krm.List), err) // the child died, and the worker has not parsed the resources
	}
	return output, err
}

// callInWorker returns [ErrOutputTooLarge] if the call turns out not to be small.
func (f function) callInWorker(ctx context.Context, input []byte, memory int64) ([]byte, error) {
	release, err := inWorker.Reserve(ctx, memory+2*smallGrowth)
	if err != nil {
		return nil, err
	}
	defer release()
	output, err := f.run(input, smallGrowth, smallGrowth)
	if err := membudget.ReserveOutput(ctx, int64(len(output))); err != nil {
		return nil, err
	}
	return output, err
}

// serve is the child's side of a call.
func (f function) serve(req sandbox.Request, input []byte, log io.Writer) ([]byte, error) {
	if f.script != nil {
		return f.script(input, log, req.Steps)
	}
	return f.run(input, math.MaxInt, req.MaxOutput)
}

// run parses, edits and encodes a list, in the process that calls it.
func (f function) run(input []byte, maxGrowth int, maxOutput int64) ([]byte, error) {
	list, err := f.parse(input)
	if err != nil {
		return fail(new(krm.List), fmt.Errorf("input is not a ResourceList: %w", err))
	}
	list.LimitGrowth(maxGrowth)
	list.IsDisposable = !slices.ContainsFunc(list.Items, krm.NeedsExpanding) // through an alias, a change would show twice
	findings, err := f.edit(list)
	all := krm.Sequence(append(slices.Clip(list.Items), list.Config)...)
	if list.Grow(0) != nil || leastEncodedSize(all, -1) > maxOutput {
		return nil, ErrOutputTooLarge
	}
	if err != nil {
		list, _ = f.parse(input) // the resources as they came; they parsed before
		return fail(list, err)
	}
	return list.Drain(findings...)
}

// leastEncodedSize returns how many bytes a node takes at least as YAML. That can be far more than it takes in memory,
// where copies share their text and nothing is indented. depth is negative where lines are not indented.
func leastEncodedSize(n *yaml.Node, depth int) int64 {
	if n == nil {
		return 0
	}
	size := int64(len(n.Value))
	if n.Style&yaml.FlowStyle != 0 {
		depth = math.MinInt
	}
	for _, child := range n.Content {
		size += leastEncodedSize(child, depth+1)
		if child != nil && child.Kind == yaml.ScalarNode {
			size += int64(max(0, depth/2)) // a key and its value share a line, and a list may add no indentation
		}
	}
	return size
}
