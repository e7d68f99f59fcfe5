package resolve

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

const defaultBuildTimeout = 10 * time.Minute

// serving returns the pool of the release that takes a function's calls.
func (r *Resolver) serving(ctx context.Context, e *catalog.Entry, pin lookup) (*pool.Pool, error) {
	if e.Build.Serving != nil {
		return r.runtime(ctx, e.Released(e.Build.Serving), pin)
	}
	progress := e.Progress()
	if failure := progress.GetError(); failure != nil {
		return nil, r.about(e, problem.FromProto(failure))
	}
	building := problem.Errorf(fnfleetv1.ReasonBuilding, "%s is not ready yet (%s)", r.subject(e), progress.GetPhase().Word())
	if progress.GetPhase() == fnfleetv1.BuildPhase_BUILD_PHASE_PENDING {
		return nil, building.WithFix("try again soon, and check that a scheduler runs")
	}
	return nil, building.WithFix("try again soon")
}

// runtime returns the pool whose pods load the entry's artifact.
func (r *Resolver) runtime(ctx context.Context, e *catalog.Entry, pin lookup) (*pool.Pool, error) {
	given := e.Function.Spec
	if own := runtimes.Of(given.Runtime); own != nil {
		given.Command, given.Image = own.Command, r.imageOf(&given)
	}
	spec, err := r.withScratch(ctx, e.With(given), pin)
	if err != nil {
		return nil, err
	}
	spec.Runtime, spec.Code = given.Runtime, &pool.Code{Artifact: e.Artifact, Handler: given.Handler, Timeout: given.LoadTimeout.Duration}
	spec.SharedProcess = given.SharedProcess && given.Runtime.IsOwn()
	spec.Env, spec.Code.Env = runtimes.SplitEnv(given.Runtime, spec.Env)
	return pool.New(spec, e.Limits(), e.Revision), nil
}

// CanRun fails if this fleet cannot run the function whatever its code is, as when the backend lacks one of its settings.
func (r *Resolver) CanRun(ctx context.Context, e *catalog.Entry) error {
	_, err := r.runtime(ctx, e, r.waitingLookup(ctx))
	return err
}

// imageOf returns "" where the machine's interpreter takes the place of a base image.
func (r *Resolver) imageOf(spec *v1alpha1.FunctionSpec) string {
	if !r.Containers {
		return spec.Image
	}
	return cmp.Or(spec.Image, r.Runtimes.For(spec.Runtime))
}

// withScratch returns the spec of pods that have a writable folder for code. They run the entry's image, or else are processes.
func (r *Resolver) withScratch(ctx context.Context, e *catalog.Entry, pin lookup) (pool.Spec, error) {
	spec := &e.Function.Spec
	switch field := secretField(spec); {
	case spec.Image != "":
		command, c, _, err := r.container(ctx, e, pin)
		if err != nil {
			return pool.Spec{}, err
		}
		c.Scratch = true
		return e.SpecOf(command, c), nil
	case r.Containers:
		return pool.Spec{}, r.needsImage(e)
	case field != "":
		return pool.Spec{}, r.about(e, problem.Errorf(image.ErrUnusable, "spec.%s needs --backend kubernetes", field).
			WithFix("remove it, or run the function there"))
	}
	return e.SpecOf(spec.Command, nil), nil
}

func (r *Resolver) needsImage(e *catalog.Entry) error {
	return problem.Errorf(image.ErrUnusable, "%s has no image, and this fleet's pods are containers", r.subject(e)).
		WithSpecFix("set spec.image, or run it with --backend process")
}

// secretField names a field by which a function's pods read an object of the cluster, if there is one.
func secretField(spec *v1alpha1.FunctionSpec) string {
	switch i := slices.IndexFunc(spec.Env, func(v v1alpha1.EnvVar) bool { return v.ValueFrom != nil }); {
	case len(spec.Mounts) > 0:
		return "mounts"
	case len(spec.EnvFrom) > 0:
		return "envFrom"
	case i >= 0:
		return "env[" + spec.Env[i].Name + "].valueFrom"
	}
	return ""
}

// Build returns the pool that builds a bundle of a function's source, or nil if that needs no build. Each of its pods
// runs one build, and gets none of the function's Secrets.
func (r *Resolver) Build(ctx context.Context, e *catalog.Entry, source []byte) (*pool.Pool, error) {
	own := &e.Function.Spec
	build := cmp.Or(own.Build, &v1alpha1.Build{})
	f := &v1alpha1.Function{Spec: v1alpha1.FunctionSpec{
		Protocol: v1alpha1.ProtocolStdio, Image: cmp.Or(build.Image, r.imageOf(own)), Command: build.Command, Env: build.Env,
		PodSettings: own.PodSettings,
		Timeout:     cmp.Or(build.Timeout, &metav1.Duration{Duration: defaultBuildTimeout}),
		Pods:        v1alpha1.PodPolicy{Concurrency: new(int32(1)), MaxCalls: 1},
	}}
	spec := &f.Spec
	if runtime := runtimes.Of(own.Runtime); len(spec.Command) == 0 && runtime != nil && runtime.NeedsInstall(source) {
		spec.Command, spec.Env = runtime.Install, slices.Concat(runtime.InstallEnv, spec.Env)
	}
	if len(spec.Command) == 0 {
		return nil, nil
	}
	spec.Mounts, spec.EnvFrom, spec.Resources, spec.AutomountServiceAccountToken = nil, nil, buildResources(build.Resources), new(false)
	f.Default()

	job := e.With(f.Spec)
	built, err := r.withScratch(ctx, job, r.waitingLookup(ctx))
	if err != nil {
		return nil, err
	}
	built.Function, built.Build = pool.BuildName(e.Function.Name), true
	return pool.New(built, job.Limits(), e.Revision), nil
}

// buildResources asks for more processor time than a function does by default. A pod's share of a busy node goes by
// its request, and a build, unlike a function, never idles.
func buildResources(given v1alpha1.Resources) v1alpha1.Resources {
	requests := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m")}
	if limit := given.Limits.Cpu(); !limit.IsZero() && limit.Cmp(*requests.Cpu()) < 0 {
		requests[corev1.ResourceCPU] = *limit
	}
	maps.Copy(requests, given.Requests)
	given.Requests = requests
	return given
}

// Generic returns, by id, the pools of generic pods that the functions need. undecided reports that the lookup of some
// function's image has no answer yet, so pools may be incomplete.
func (r *Resolver) Generic(ctx context.Context, functions *catalog.Snapshot) (pools map[string]*pool.Pool, undecided bool) {
	pools = map[string]*pool.Pool{}
	for _, e := range functions.Entries() {
		count := r.genericPods(&e.Function.Spec)
		if count == 0 {
			continue
		}
		versions := []*catalog.Entry{e}
		if e.Build.Serving != nil && (e.Build.Revision != e.Revision || e.Build.Phase != fnfleetv1.BuildPhase_BUILD_PHASE_READY) {
			versions = append(versions, e.Released(e.Build.Serving))
		}
		for _, version := range versions {
			own, err := r.runtime(ctx, version, r.Pins.Peek)
			if err != nil {
				undecided = undecided || isUndecided(err)
				continue
			}
			// The pool's size depends on the whole catalog and on a flag, so its revision grows with an edit and with a restart.
			p := pool.New(own.Spec.Generic(), pool.Limits{MinPods: count, MaxPods: count, Concurrency: 1}, max(functions.Version(), started))
			if other := pools[p.ID]; other == nil || other.Limits.MinPods < count {
				pools[p.ID] = p
			}
		}
	}
	return pools, undecided
}

// started is when this process started, in the unit of revisions.
var started = time.Now().UnixMicro()

func (r *Resolver) genericPods(spec *v1alpha1.FunctionSpec) int32 {
	switch {
	case spec.Source == nil:
		return 0
	case spec.Pods.Generic != nil:
		return *spec.Pods.Generic
	case secretField(spec) != "":
		return 0 // such pods would suit this function alone
	}
	return r.GenericPods
}
