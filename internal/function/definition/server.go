package definition

import (
	"net"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
)

// dnsScheme is what gRPC allows before a host: dns:///, or dns://NAMESERVER/.
var dnsScheme = regexp.MustCompile(`^dns://[\w.:\[\]-]*/`)

func isTarget(endpoint string) bool {
	host, port, err := net.SplitHostPort(dnsScheme.ReplaceAllString(endpoint, ""))
	n, _ := strconv.ParseUint(port, 10, 32)
	// Docker's and compose's names may have underscores.
	name := strings.ToLower(strings.ReplaceAll(strings.TrimSuffix(host, "."), "_", "a"))
	return err == nil && n >= 1 && n <= 65535 && (net.ParseIP(host) != nil || len(validation.IsDNS1123Subdomain(name)) == 0)
}

func validateEndpoint(s *v1alpha1.FunctionSpec) error {
	const needsEndpoint = "is for a function with an endpoint; set spec.endpoint, or remove it"
	switch {
	case s.Endpoint == "" && s.TLS != nil:
		return Faultf("spec.tls", needsEndpoint)
	case s.Endpoint == "" && s.EndpointImage != "":
		return Faultf("spec.endpointImage", needsEndpoint)
	case s.Endpoint == "":
	case !isTarget(s.Endpoint):
		return Faultf("spec.endpoint", "is %q; write HOST:PORT or dns:///HOST:PORT, and for TLS set spec.tls", s.Endpoint)
	case s.Image != "" || len(s.Command)+len(s.Args)+len(s.Env) > 0 || s.Builtin != "" || s.WorkingDir != "":
		return Faultf("spec.endpoint", "is a server that someone else runs; remove image, command, args, builtin, env and workingDir, or remove endpoint")
	case s.Protocol == v1alpha1.ProtocolStdio:
		return Faultf("spec.protocol", "is stdio, which no endpoint speaks; use crossplane, or krm for Porch's protocol")
	case s.EndpointImage != "" && s.Protocol != v1alpha1.ProtocolKRM:
		return Faultf("spec.endpointImage", "is for Porch's protocol; remove it, or set spec.protocol to krm")
	case s.Pods.Min > 0:
		return Faultf("spec.pods.min", "keeps nothing warm at an endpoint; remove it")
	}
	return nil
}

func validateHTTP(s *v1alpha1.FunctionSpec) error {
	switch {
	case s.Protocol != v1alpha1.ProtocolHTTP && s.GracePeriod != nil:
		return Faultf("spec.gracePeriod", "is for a function with the protocol http; remove it")
	case s.Protocol != v1alpha1.ProtocolHTTP:
	case s.Endpoint != "":
		return Faultf("spec.endpoint", "is a gRPC server, and this function speaks http; remove it, and set spec.image, spec.command or spec.source")
	case s.Builtin != "":
		return Faultf("spec.builtin", "speaks krm, and this function speaks http; remove it, or remove protocol and source")
	case len(s.Matches) > 0:
		return Faultf("spec.matches", "is for calls that name an image, which never speak http; remove it, and call the function by its name")
	case s.Cache != nil:
		return Faultf("spec.cache", "cannot tell which HTTP requests are safe to answer from an earlier response; remove it, and put an HTTP cache before the dispatchers")
	case s.GracePeriod != nil:
		return within("spec.gracePeriod", s.GracePeriod.Duration, 0, longestWait)
	}
	return nil
}

func validateServer(s *v1alpha1.FunctionSpec) error {
	switch {
	case s.IsServer() && s.StartAhead != nil && *s.StartAhead:
		return Faultf("spec.startAhead", "is for a program that serves one call; remove it, and keep a server warm with spec.pods.min")
	case s.SharedProcess && !s.IsServer():
		return Faultf("spec.sharedProcess", "is for a handler from source, and this function is a program that serves one call; remove it")
	case s.Port == 0:
		return nil
	case s.Protocol == v1alpha1.ProtocolHTTP && s.Image == "":
		return Faultf("spec.port", "is for an image, as a command is given a free port; remove it, and listen on $PORT or pass %s", portReference)
	case s.Protocol != v1alpha1.ProtocolCrossplane && s.Protocol != v1alpha1.ProtocolHTTP || s.Image == "" && !s.IsProfile():
		return Faultf("spec.port", "is for an image with the protocol crossplane or http; remove it")
	case s.Port == backend.AgentPort:
		return Faultf("spec.port", "is %d, which is the agent's; have the function listen on another", s.Port)
	}
	return within("spec.port", s.Port, 1, 65535)
}
