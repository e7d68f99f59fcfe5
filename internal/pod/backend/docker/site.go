package docker

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// Prepare implements [backend.Site].
func (b *Backend) Prepare(c *pool.Container) error {
	foldOverrides(c)
	if field := unsupported(c); field != "" {
		return fmt.Errorf("spec.%s needs --backend kubernetes; remove it, or run the function there", field)
	}
	c.Platform = b.platform()
	return nil
}

// foldOverrides makes ordinary settings of overrides, as there is no template whose parts they could replace.
func foldOverrides(c *pool.Container) {
	s := &c.Settings
	if s.TemplateOverrides == nil {
		return
	}
	o := s.TemplateOverrides.Container
	s.PodSecurityContext = cmp.Or(s.PodSecurityContext, s.TemplateOverrides.SecurityContext)
	s.Resources = backend.Resources(v1alpha1.Resources(o.Resources), s.Resources)
	s.EnvFrom, c.Env = slices.Concat(o.EnvFrom, s.EnvFrom), slices.Concat(o.Env, c.Env)
}

// unsupported names a setting without which the function would behave otherwise, if there is one.
func unsupported(c *pool.Container) string {
	own := cmp.Or(c.Settings.SecurityContext, &corev1.SecurityContext{})
	shared := cmp.Or(c.Settings.PodSecurityContext, &corev1.PodSecurityContext{})
	lookedUp := slices.IndexFunc(c.Env, func(v corev1.EnvVar) bool { return v.ValueFrom != nil })
	switch {
	case len(c.Settings.EnvFrom) > 0:
		return "envFrom"
	case lookedUp >= 0:
		return "env[" + c.Env[lookedUp].Name + "].valueFrom"
	case len(c.Settings.Mounts) > 0:
		return "mounts"
	case c.Settings.PodTemplate != "":
		return "podTemplate"
	case isTrue(own.Privileged):
		return "securityContext.privileged"
	case own.Capabilities != nil && len(own.Capabilities.Add) > 0:
		return "securityContext.capabilities.add"
	case isTrue(own.AllowPrivilegeEscalation):
		return "securityContext.allowPrivilegeEscalation"
	case len(shared.Sysctls) > 0:
		return "podSecurityContext.sysctls"
	}
	return cmp.Or(
		nodeProfile("securityContext", own.SeccompProfile, own.AppArmorProfile),
		nodeProfile("podSecurityContext", shared.SeccompProfile, shared.AppArmorProfile),
	)
}

// nodeProfile names a profile that a cluster's nodes have. Without it the function would be less confined.
func nodeProfile(parent string, seccomp *corev1.SeccompProfile, appArmor *corev1.AppArmorProfile) string {
	switch {
	case seccomp != nil && seccomp.LocalhostProfile != nil:
		return parent + ".seccompProfile.localhostProfile"
	case appArmor != nil && appArmor.LocalhostProfile != nil:
		return parent + ".appArmorProfile.localhostProfile"
	}
	return ""
}

// Keychains implements [backend.Site]. Pods pull with the Docker config alone.
func (*Backend) Keychains(context.Context, *v1alpha1.PodSettings) ([]authn.Keychain, error) {
	return nil, nil
}
