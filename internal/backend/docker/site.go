package docker

import (
	"cmp"
	"context"
	"fmt"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/pool"
)

// Prepare implements [backend.Site].
func (b *Backend) Prepare(c *pool.Container) error {
	if field := unsupported(c); field != "" {
		return fmt.Errorf("spec.%s needs --backend kubernetes; remove it, or run the function there", field)
	}
	c.Platform = b.platform()
	return nil
}

// unsupported names a setting without which the function would behave otherwise, if there is one.
func unsupported(c *pool.Container) string {
	own := cmp.Or(c.Settings.SecurityContext, &corev1.SecurityContext{})
	shared := cmp.Or(c.Settings.PodSecurityContext, &corev1.PodSecurityContext{})
	switch {
	case len(c.Settings.EnvFrom) > 0:
		return "envFrom"
	case len(c.Env) > 0:
		return "env[" + c.Env[0].Name + "].valueFrom"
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
