package catalog

import (
	"strings"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/pool"
)

// Entry is a function, and what runs it. It must not be changed.
type Entry struct {
	Function *v1alpha1.Function
	Source   string
	// Pool is nil for a function with an image, whose pool also depends on what the image is now.
	Pool     *pool.Pool
	Revision int64
}

func newEntry(f *v1alpha1.Function, source string, revision int64) *Entry {
	f.Default()
	e := &Entry{Function: f, Source: source, Revision: revision}
	if f.Spec.Image == "" {
		e.Pool = e.PoolOf(f.Spec.Command, nil)
	}
	return e
}

// FromFile reports whether a role's --config defines the function.
func (e *Entry) FromFile() bool { return strings.HasPrefix(e.Source, filePrefix) }

// Undeclared returns the entry of an image that nobody has defined: its name is the image's, and the
// rest is defaults.
func Undeclared(image string, protocol v1alpha1.Protocol) *Entry {
	f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{Image: image, Protocol: protocol}}
	f.Name = image
	return newEntry(f, SourceImage, 0)
}

// PoolOf returns the pool that runs the function as command, in container if that is not nil.
func (e *Entry) PoolOf(command []string, container *pool.Container) *pool.Pool {
	s := &e.Function.Spec
	spec := pool.Spec{
		Function:   e.Function.Name,
		Shipped:    e.Source == SourceBuiltin,
		Protocol:   s.Protocol,
		Builtin:    s.Builtin,
		Command:    command,
		WorkingDir: s.WorkingDir,
		StartAhead: *s.StartAhead && s.Builtin == "",
		Container:  container,
	}
	for _, v := range s.Env {
		if v.ValueFrom == nil {
			spec.Env = append(spec.Env, v.Name+"="+v.Value)
		}
	}
	return pool.New(spec, pool.Limits{
		Timeout:     s.Timeout.Duration,
		MaxAttempts: *s.MaxAttempts,
		MaxQueued:   *s.MaxQueued,
		MinPods:     s.Pods.Min,
		MaxPods:     *s.Pods.Max,
		Concurrency: *s.Pods.Concurrency,
		IdleTimeout: s.Pods.IdleTimeout.Duration,
		MaxCalls:    s.Pods.MaxCalls,
	}, e.Revision)
}
