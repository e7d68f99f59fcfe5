package v1alpha1

import (
	"cmp"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Default fills in every field that was left out.
func (f *Function) Default() {
	f.APIVersion = cmp.Or(f.APIVersion, APIVersion)
	f.Kind = cmp.Or(f.Kind, FunctionKind)

	s := &f.Spec
	if s.Source != nil {
		s.Protocol = cmp.Or(s.Protocol, ProtocolHTTP)
		s.LoadTimeout = cmp.Or(s.LoadTimeout, &metav1.Duration{Duration: 30 * time.Second})
		if git := s.Source.Git; git != nil {
			git.Interval = cmp.Or(git.Interval, &metav1.Duration{Duration: time.Minute})
		}
	}
	if !s.IsProfile() {
		s.Protocol = cmp.Or(s.Protocol, ProtocolKRM)
		s.StartAhead = cmp.Or(s.StartAhead, new(s.Protocol == ProtocolKRM && !s.IsServer()))
	}
	s.Timeout = cmp.Or(s.Timeout, &metav1.Duration{Duration: time.Minute})
	s.MaxAttempts = cmp.Or(s.MaxAttempts, new(int32(3)))
	s.MaxQueued = cmp.Or(s.MaxQueued, new(int32(100_000)))
	s.Pods.Max = cmp.Or(s.Pods.Max, new(max(4, s.Pods.Min)))
	if s.IsShared() && s.Endpoint == "" && *s.MaxAttempts == 1 {
		s.Pods.Concurrency = cmp.Or(s.Pods.Concurrency, new(int32(1)))
	}
	if s.IsServer() {
		s.Pods.Concurrency = cmp.Or(s.Pods.Concurrency, new(int32(16)))
	}
	s.Pods.Concurrency = cmp.Or(s.Pods.Concurrency, new(int32(2)))
	s.Pods.IdleTimeout = cmp.Or(s.Pods.IdleTimeout, &metav1.Duration{Duration: 30 * time.Minute})
	if c := s.Cache; c != nil {
		c.TTL = cmp.Or(c.TTL, &metav1.Duration{Duration: time.Hour})
		c.MaxSize = cmp.Or(c.MaxSize, new(resource.MustParse("32Mi")))
	}
}
