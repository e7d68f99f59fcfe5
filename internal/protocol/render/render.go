// Package render runs the pipelines of a kpt package and its subpackages on a draft of its files, in the order that kpt does.
// Its caller runs each function, and decides what becomes of the draft.
package render

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/protocol/kptfile"
	"github.com/fnfleet/fnfleet/internal/protocol/krm"
	"github.com/fnfleet/fnfleet/internal/protocol/krm/folder"
)

// A Tree is a package with its subpackages.
type Tree struct {
	// Draft holds the files, with what the functions have done to them.
	Draft *folder.Draft
	// Warnings names what was left out of the package.
	Warnings []string
	// SaveOnFailure means that the package asks for its draft to be written even if a function fails.
	SaveOnFailure bool

	pipelines []*pipeline // in kpt's order
}

// A pipeline is the functions of one Kptfile.
type pipeline struct {
	*kptfile.Kptfile
	dir         string
	subpackages []*pipeline
	// after has the pipelines that must have succeeded before this one starts.
	after []*pipeline

	ended     chan struct{}
	succeeded bool
	err       error // nil also if it never started
}

// Load reads the package in dir, and finds every fault that shows without running a function. allowExec lets it have functions
// that are programs of this machine.
func Load(dir string, allowExec bool) (*Tree, error) {
	pkg, err := folder.Read(dir)
	if err != nil {
		return nil, err
	}
	t := &Tree{Draft: pkg.Draft(), Warnings: pkg.Warnings()}
	if !slices.Contains(t.Draft.Packages(), ".") {
		return nil, problem.Errorf(problem.Unknown, "%s has no %s", dir, kptfile.Name).
			WithFix("name the folder of each package, or make this one with kpt pkg init")
	}
	byDir := make(map[string]*pipeline)
	for _, dir := range t.Draft.Packages() {
		p := &pipeline{dir: dir, ended: make(chan struct{})}
		if err := t.read(p, allowExec); err != nil {
			return nil, fmt.Errorf("%s: %w", t.kptfileOf(p), err)
		}
		byDir[dir] = p
	}
	for _, dir := range slices.Sorted(maps.Keys(byDir)) {
		if parent := byDir[t.Draft.Parent(dir)]; dir != "." {
			parent.subpackages = append(parent.subpackages, byDir[dir])
		}
	}
	t.order(byDir["."])
	return t, t.Draft.CheckResources()
}

func (t *Tree) kptfileOf(p *pipeline) string { return t.Draft.Display(path.Join(p.dir, kptfile.Name)) }

func (t *Tree) read(p *pipeline, allowExec bool) error {
	data, err := os.ReadFile(t.kptfileOf(p))
	if err != nil {
		return err
	}
	if p.Kptfile, err = kptfile.Parse(t.kptfileOf(p), data); err != nil {
		return err
	}
	for i := range p.Functions {
		f := &p.Functions[i]
		if f.Exec != "" && !allowExec {
			return f.Fault("exec", "is a program that would run on this machine, as you", "add --allow-exec if you trust the package")
		}
		if _, err := t.configOf(p, f); err != nil {
			return err
		}
	}
	return nil
}

// configOf returns a function's config, or nil. A file counts as the functions before have left it.
func (t *Tree) configOf(p *pipeline, f *kptfile.Function) (*yaml.RNode, error) {
	switch {
	case f.ConfigPath != "":
		config, err := t.Draft.Config(p.dir, f.ConfigPath)
		if fault := problem.From(err); fault != nil {
			return nil, f.Fault("configPath", fault.Cause.Error(), fault.Fix)
		}
		return config, nil
	case len(f.ConfigMap) > 0:
		return krm.ConfigFromMap(f.ConfigMap), nil
	}
	return nil, nil
}

// order lists the pipelines as kpt runs them, and says what each waits for. A pipeline sees only its own folder, so it need
// wait only for those inside it, or around it, for the result to be that of kpt's order.
func (t *Tree) order(root *pipeline) {
	if root.TopDown {
		t.pipelines = []*pipeline{root}
		for i := 0; i < len(t.pipelines); i++ {
			for _, sub := range t.pipelines[i].subpackages {
				sub.after = []*pipeline{t.pipelines[i]}
				t.pipelines = append(t.pipelines, sub)
			}
		}
	} else {
		t.addBottomUp(root)
	}
	// What is saved after a failure must not depend on which pipeline was quicker.
	if t.SaveOnFailure = root.SaveOnFailure; t.SaveOnFailure {
		for i, p := range t.pipelines[1:] {
			p.after = t.pipelines[i : i+1]
		}
	}
}

func (t *Tree) addBottomUp(p *pipeline) {
	for _, sub := range p.subpackages {
		t.addBottomUp(sub)
	}
	p.after = p.subpackages
	t.pipelines = append(t.pipelines, p)
}

// Functions returns the functions of all pipelines, in kpt's order.
func (t *Tree) Functions() []*kptfile.Function {
	var all []*kptfile.Function
	for _, p := range t.pipelines {
		for i := range p.Functions {
			all = append(all, &p.Functions[i])
		}
	}
	return all
}

// A Runner runs the functions of a tree. Its methods are called from several goroutines.
type Runner interface {
	// Run returns the ResourceList that a function makes of input. That of a validator is not looked at.
	Run(ctx context.Context, f *kptfile.Function, input []byte) (output []byte, err error)
	// Ended is told of each function that was run, with its package's folder, and why it failed or its output could not be used.
	Ended(dir string, f *kptfile.Function, err error)
}

// Run runs the pipelines, side by side where neither can see what the other does. It may be called once. A pipeline stops at
// its first failure, and those that wait for it do not start. The error is the first in kpt's order.
func (t *Tree) Run(ctx context.Context, runner Runner) error {
	var running sync.WaitGroup
	for _, p := range t.pipelines {
		running.Go(func() {
			defer close(p.ended)
			for _, earlier := range p.after {
				if <-earlier.ended; !earlier.succeeded {
					return
				}
			}
			p.err = t.runPipeline(ctx, p, runner)
			p.succeeded = p.err == nil
		})
	}
	running.Wait()
	var first error
	for _, p := range t.pipelines {
		first = cmp.Or(first, p.err)
	}
	return first
}

func (t *Tree) runPipeline(ctx context.Context, p *pipeline, runner Runner) error {
	for i := range p.Functions {
		f := &p.Functions[i]
		err := t.runFunction(ctx, p, f, runner)
		if runner.Ended(t.Draft.Display(p.dir), f, err); err != nil {
			return fmt.Errorf("%s: %w", f.Place(), err)
		}
	}
	return nil
}

func (t *Tree) runFunction(ctx context.Context, p *pipeline, f *kptfile.Function, runner Runner) error {
	config, err := t.configOf(p, f)
	if err != nil {
		return problem.Wrap(problem.InvalidArgument, err)
	}
	view := t.Draft.View(p.dir).Select(f.Selection)
	input, err := view.ResourceList(config)
	if err != nil {
		return err
	}
	output, err := runner.Run(ctx, f, input)
	if err != nil || f.IsValidator {
		return err
	}
	if err := t.Draft.Apply(view, output); err != nil {
		return problem.Wrap(fnfleetv1.ReasonFunctionFailed, fmt.Errorf("cannot use the output of %s: %w", f, err))
	}
	return nil
}
