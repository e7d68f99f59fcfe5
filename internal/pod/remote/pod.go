package remote

import (
	"cmp"
	"crypto/x509"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/fnfleet/fnfleet/internal/job/pool"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/pod/agent/agentpb"
	"github.com/fnfleet/fnfleet/internal/protocol/crossplane"
)

// Each pod has an authority of its own, which comes of its secret. So its certificates are useless at any other
// pod, and whoever may lease it can issue one.

// podName is the name in every pod's certificate.
const podName = "function"

func issue(secret string, usage x509.ExtKeyUsage, name string) (certs.Files, error) {
	authority, err := certs.Derive(secret)
	if err != nil {
		return nil, err
	}
	return authority.Issue(usage, name)
}

// Port returns where a pool's server listens in its pod, or 0 if the agent chooses.
func Port(spec *pool.Spec) int32 {
	if spec.Container == nil {
		return 0
	}
	return cmp.Or(spec.Port, crossplane.Port)
}

// ServerOf returns what the agent of a pod needs to start a pool's server.
func ServerOf(spec *pool.Spec, secret string) (*agentpb.Server, error) {
	files, err := issue(secret, x509.ExtKeyUsageServerAuth, podName)
	return &agentpb.Server{Port: Port(spec), AddressFlag: crossplane.AddressFlag, Files: files, FilesVariable: crossplane.CertsVariable}, err
}

// DialPod returns a connection to the server in a pod.
func DialPod(address, secret string) (*Conn, error) {
	files, err := issue(secret, x509.ExtKeyUsageClientAuth, "worker")
	if err != nil {
		return nil, err
	}
	config, err := files.Client()
	if err != nil {
		return nil, err
	}
	return dial("passthrough:///"+address, credentials.NewTLS(config), grpc.WithAuthority(podName))
}
