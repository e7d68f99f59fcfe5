package scheduler

import (
	"context"
	"errors"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// converge drops pods that the backend no longer runs, and adopts or deletes those that the registry
// does not know.
//
// Pods come and go meanwhile, so the registry is read on both sides of the listing. A pod that was
// ready before it and is not in it has vanished. A pod is reserved before it is created, so one that
// is in the listing and not in the registry after it is unknown.
func (s *scheduler) converge(ctx context.Context) error {
	before, err := s.Store.Pods(ctx, "")
	if err != nil {
		return err
	}
	listed, err := s.Launcher.Backend.List(ctx)
	if err != nil {
		return err
	}
	after, err := s.Store.Pods(ctx, "")
	if err != nil {
		return err
	}
	functions, err := s.Catalog.Refresh(ctx)
	if err != nil {
		return err
	}

	actual := map[string]backend.Pod{}
	for _, pod := range listed {
		actual[pod.Name] = pod
	}
	for _, pod := range before {
		virtual := pod.GetAddress() == ""
		if found, exists := actual[pod.GetName()]; pod.GetState() != fnfleetv1.PodState_POD_STATE_READY || virtual || exists && found.Exit == nil {
			continue
		}
		// The listing may be too old to have the pod.
		found, unsure := s.Launcher.Backend.Get(ctx, pod.GetName())
		if err = errors.Join(err, unsure); unsure == nil && found.Exit != nil {
			s.Log.Warn("evicting a pod that has vanished", "pod", pod.GetName(), "cause", found.Exit)
			err = errors.Join(err, s.Launcher.Evict(ctx, pod.GetPool(), pod.GetName()))
		}
	}

	for _, pod := range append(before, after...) {
		delete(actual, pod.GetName())
	}
	return errors.Join(err, s.claim(ctx, actual, functions))
}

// claim adopts the unknown pods that a function can use, and deletes the rest. A live one is deleted
// only on second sight: when Redis has lost the registry, the catalog too needs a moment to refill.
func (s *scheduler) claim(ctx context.Context, unknown map[string]backend.Pod, functions *catalog.Snapshot) (err error) {
	for _, pod := range unknown {
		_, seenBefore := s.unknown[pod.Name]
		if current, undecided := s.Resolver.Current(ctx, functions, pod.Function, pod.Pool); current != nil && pod.Exit == nil {
			s.Log.Info("adopting a pod", "pod", pod.Name)
			err = errors.Join(err, s.Launcher.Adopt(ctx, current, pod))
		} else if seenBefore && !undecided || pod.Exit != nil {
			s.Log.Info("deleting a pod that no function needs", "pod", pod.Name)
			err = errors.Join(err, s.Launcher.Backend.Delete(ctx, pod.Name))
		}
	}
	s.unknown = unknown
	return err
}
