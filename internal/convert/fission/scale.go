package fission

import (
	"cmp"

	"github.com/fnfleet/fnfleet/internal/function/definition"
)

// What Fission gives a function that does not say. The times are in seconds.
const (
	defaultTimeout     int32 = 60
	defaultLoadTimeout int32 = 120
	defaultIdleTimeout int32 = 120
	defaultConcurrency int32 = 500

	// burst stands for a Deployment's lack of a limit on a pod's calls.
	burst = 100
)

// scale sets the function's times and its number of pods.
func (c *conversion) scale() {
	s, field := &c.fn.Spec, c.Top.At(strategyPath)
	execution := &s.InvokeStrategy.Execution
	c.From("spec.timeout", c.Top.At("spec.functionTimeout"))
	c.From("spec.pods.idleTimeout", c.Top.At("spec.idletimeout"))
	c.From("spec.loadTimeout", field.At("SpecializationTimeout"))
	c.spec.Timeout = seconds(cmp.Or(s.FunctionTimeout, defaultTimeout))
	c.spec.Pods.IdleTimeout = seconds(*cmp.Or(s.IdleTimeout, new(defaultIdleTimeout)))
	switch load := cmp.Or(execution.SpecializationTimeout, defaultLoadTimeout); {
	case c.executor != container:
		c.spec.LoadTimeout = seconds(load)
	case load != defaultLoadTimeout:
		field.At("SpecializationTimeout").Notef("is not honoured for an image; set the fleet's --pod-start-timeout")
	}

	if c.executor == poolManager {
		field.NoteOthers(execution, "is not read by poolmgr, here or in Fission; size it with concurrency, requestsPerPod and retainPods", "ExecutorType", "SpecializationTimeout")
		c.scaleByCalls()
	} else {
		field.NoteOthers(execution, "is not honoured, as the backlog decides the number of pods; after fnfleet convert, set pods.concurrency to the calls that keep one pod busy",
			"ExecutorType", "SpecializationTimeout", "MinScale", "MaxScale")
		c.scaleWithinBounds(field, execution)
	}
}

func (c *conversion) scaleByCalls() {
	s, pods := &c.fn.Spec, &c.spec.Pods
	c.From("spec.pods.max", c.Top.At("spec.concurrency"))
	c.From("spec.pods.concurrency", c.Top.At("spec.requestsPerPod"))
	pods.Max = bounded(c.Top.At("spec.concurrency"), cmp.Or(s.Concurrency, defaultConcurrency))
	pods.Concurrency = bounded(c.Top.At("spec.requestsPerPod"), cmp.Or(s.RequestsPerPod, 1))
	if s.OnceOnly {
		if *pods.Concurrency > 1 {
			c.Top.At("spec.requestsPerPod").Notef("gives way to onceOnly, with which a pod serves one call; remove one")
		}
		pods.MaxCalls, pods.Concurrency = 1, new(int32(1))
	}

	pods.Min = s.RetainPods
	c.From("spec.pods.min", c.Top.At("spec.retainPods"))
	if target := s.Provisioned.Target; target != 0 && target > pods.Min {
		pods.Min = target
		c.From("spec.pods.min", c.Top.At("spec.provisionedConcurrency.target"))
	}
	c.Top.At("spec.provisionedConcurrency").NoteOthers(s.Provisioned, "is not honoured, and target holds at all times; apply another target on a schedule of your own", "target")
}

func (c *conversion) scaleWithinBounds(field definition.Field, execution *strategy) {
	s, pods := &c.fn.Spec, &c.spec.Pods
	c.From("spec.pods.min", field.At("MinScale"))
	c.From("spec.pods.max", field.At("MaxScale"))
	pods.Min, pods.Burst = execution.MinScale, burst
	pods.Max = bounded(field.At("MaxScale"), cmp.Or(execution.MaxScale, max(execution.MinScale, 1)))

	// Fission's command line writes poolmgr's defaults into every function.
	for _, setting := range []struct {
		name string
		set  bool
	}{
		{"concurrency", s.Concurrency != 0 && s.Concurrency != defaultConcurrency},
		{"requestsPerPod", s.RequestsPerPod > 1},
		{"onceOnly", s.OnceOnly},
		{"retainPods", s.RetainPods != 0},
		{"provisionedConcurrency", s.Provisioned.Target != 0 || len(s.Provisioned.Windows) > 0},
	} {
		if setting.set {
			c.Top.At("spec.%s", setting.name).Notef("is not read by %s, here or in Fission; size it with MinScale and MaxScale, or use poolmgr", c.executor)
		}
	}
}

// bounded lowers a limit that is over the fleet's.
func bounded(field definition.Field, limit int32) *int32 {
	if limit > definition.MostPods {
		field.Notef("is %d, and the fleet allows %d; lower it to that", limit, definition.MostPods)
	}
	return new(min(limit, definition.MostPods))
}
