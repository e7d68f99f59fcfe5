package catalog

import (
	"cmp"
	"strings"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/builtin"
)

// Entry is a function, and what runs it. It must not be changed.
type Entry struct {
	Function *v1alpha1.Function
	Source   string
	// Pool is nil for a function with an image or source, whose pool also depends on what that is now, and for a profile.
	Pool     *pool.Pool
	Revision int64
	// Build is zero until a scheduler has seen the function's source.
	Build       Build
	storedBuild string
	// Routing says which revisions take its jobs. Their numbers are not Revision, which is the version of the definition.
	Routing                 Routing
	storedRouting, specHash string
	// Artifact is set in the entry of a release.
	Artifact string
	// profile names the profile that gave an undeclared image its settings.
	profile string
	// standIns holds a built-in function's entry for each image tag that it stands in for. Each has a pool of its own.
	standIns map[string]*Entry
}

func newEntry(f *v1alpha1.Function, source string, revision int64) *Entry {
	f.Default()
	e := &Entry{Function: f, Source: source, Revision: revision, specHash: hashOf(&f.Spec)}
	if f.Spec.Image == "" && f.Spec.Source == nil && !f.Spec.IsProfile() {
		e.Pool = e.PoolOf(f.Spec.Command, nil)
	}
	if f.Spec.Builtin != "" && len(f.Spec.Matches) > 0 {
		e.standIns = map[string]*Entry{}
		for _, tag := range builtin.Tags(f.Spec.Builtin) {
			standIn, spec := *e, e.SpecOf(nil, nil)
			spec.BuiltinTag = tag
			standIn.Pool = pool.New(spec, e.Limits(), revision)
			e.standIns[tag] = &standIn
		}
	}
	return e
}

// YieldsTo reports whether the controller that writes as source may replace this entry. It may not replace that of a file
// or of another kind of controller, because that owner would only write its own back.
func (e *Entry) YieldsTo(source string) bool {
	kind, _, _ := strings.Cut(source, ":") // what a controller left behind in another namespace yields too
	return e.Source == SourceAPI || e.Source == SourceBuiltin || strings.HasPrefix(e.Source, kind+":")
}

// Definer names what defines the function, for a message.
func (e *Entry) Definer() string {
	if origin := definition.OriginOf(e.Function); origin != "" {
		return origin + " (" + e.Source + ")"
	}
	return e.Source
}

// Undeclared returns the entry of an image that nobody has defined. It is named after the image, and has the settings
// of profile or, if that is nil, the defaults. It speaks protocol unless the profile names one.
func Undeclared(image string, protocol v1alpha1.Protocol, profile *Entry) *Entry {
	f, e := &v1alpha1.Function{}, &Entry{Source: SourceImage}
	if profile != nil {
		f.Spec, e.Revision, e.profile = profile.Function.Spec, profile.Revision, profile.Function.Name
		f.Spec.Matches, f.Spec.Pods.WarmUp = nil, ""
	}
	f.Name, f.Spec.Image, f.Spec.Protocol = image, image, cmp.Or(f.Spec.Protocol, protocol)
	f.Default()
	e.Function = f
	return e
}

// Named returns the entry under another name.
func (e *Entry) Named(name string) *Entry {
	named, f := *e, *e.Function
	named.Function, f.Name = &f, name
	return &named
}

// With returns the entry with another spec.
func (e *Entry) With(spec v1alpha1.FunctionSpec) *Entry {
	other := e.Named(e.Function.Name)
	other.Function.Spec = spec
	return other
}

// PoolOf returns the pool that runs the function as command, in container if that is not nil.
func (e *Entry) PoolOf(command []string, container *pool.Container) *pool.Pool {
	return pool.New(e.SpecOf(command, container), e.Limits(), e.Revision)
}

// SpecOf returns the spec of [Entry.PoolOf].
func (e *Entry) SpecOf(command []string, container *pool.Container) pool.Spec {
	s := &e.Function.Spec
	spec := pool.Spec{
		Function:    e.Function.Name,
		Shipped:     e.Source == SourceBuiltin,
		Profile:     e.profile,
		Protocol:    s.Protocol,
		Builtin:     s.Builtin,
		Command:     command,
		CommandRoot: s.CommandRoot,
		WorkingDir:  s.WorkingDir,
		StartAhead:  *s.StartAhead && s.Builtin == "",
		Port:        s.Port,
		Container:   container,
		Steps:       s.Steps,
	}
	if s.Endpoint != "" {
		spec.Endpoint = &pool.Endpoint{Target: s.Endpoint, Image: s.EndpointImage, TLS: s.TLS}
	}
	for _, v := range s.Env {
		if v.ValueFrom == nil {
			spec.Env = append(spec.Env, v.Name+"="+v.Value)
		}
	}
	return spec
}

// Limits returns the limits of the function's pool.
func (e *Entry) Limits() pool.Limits {
	s := &e.Function.Spec
	limits := pool.Limits{
		Timeout:     s.Timeout.Duration,
		MaxAttempts: *s.MaxAttempts,
		MaxQueued:   *s.MaxQueued,
		MinPods:     s.Pods.Min,
		MaxPods:     *s.Pods.Max,
		Concurrency: *s.Pods.Concurrency,
		Burst:       s.Pods.Burst,
		IdleTimeout: s.Pods.IdleTimeout.Duration,
		MaxCalls:    s.Pods.MaxCalls,
	}
	if s.Keep.Succeeded != nil {
		limits.KeepSucceeded = s.Keep.Succeeded.Duration
	}
	if s.Keep.Failed != nil {
		limits.KeepFailed = s.Keep.Failed.Duration
	}
	if r := s.Retry; r != nil {
		limits.Retry = pool.Retry{Max: *r.Max, Backoff: r.Backoff.Duration, MaxBackoff: r.MaxBackoff.Duration}
	}
	limits.Starts = pool.Starts{
		Interval: s.Rate.Interval(), KeyInterval: s.PerKey.Rate.Interval(), KeyConcurrency: s.PerKey.Concurrency, KeyMaxQueued: s.PerKey.MaxQueued,
	}
	if s.Cache != nil {
		limits.CacheTTL, limits.CacheSize = s.Cache.TTL.Duration, s.Cache.MaxSize.Value()
	}
	return limits
}
