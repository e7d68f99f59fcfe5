package roles

import (
	"context"
	"net"
	"strings"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
)

func (r *role) crossplaneFlags() (flags []cli.Flag) {
	if r.Roles.Dispatcher {
		flags = append(flags, cmdline.List("crossplane-listen", &r.crossplaneListen,
			"serve Crossplane's protocol on `[FUNCTION=]ADDR`; with FUNCTION, every call there goes to that one"))
	}
	if r.Roles.Dispatcher || r.Roles.Scheduler {
		flags = append(flags, cmdline.Text("crossplane-tls", &r.Crossplane.TLS,
			"the ports of --crossplane-listen demand mutual TLS, with tls.crt, tls.key and ca.crt from `DIR` or secret:NAMESPACE/NAME"))
	}
	if r.Roles.Scheduler {
		flags = append(flags,
			cmdline.Text("crossplane-service", &r.crossplaneService, "run Crossplane's Functions, each behind a copy of the Service `NAMESPACE/NAME`"),
			cmdline.Text("crossplane-namespace", &r.Crossplane.Namespace, "the `NAME` of Crossplane's own namespace"),
		)
	}
	return cmdline.Under("Crossplane", flags...)
}

// resolveRuntime checks the flags that make schedulers Crossplane's runtime.
func (r *role) resolveRuntime() error {
	namespace, name, _ := strings.Cut(r.crossplaneService, "/")
	switch {
	case r.crossplaneService == "":
	case len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Label(name)) > 0:
		return cmdline.Usagef("--crossplane-service is %q; write NAMESPACE/NAME in lower case", r.crossplaneService)
	case len(validation.IsDNS1123Label(r.Crossplane.Namespace)) > 0:
		return cmdline.Usagef("--crossplane-namespace is %q; write a namespace's name in lower case", r.Crossplane.Namespace)
	case r.Backend != fleet.BackendKubernetes:
		return cmdline.Usagef("--crossplane-service is for a fleet on Kubernetes; add --backend kubernetes")
	}
	r.Crossplane.Service.Namespace, r.Crossplane.Service.Name = namespace, name
	return nil
}

func (r *role) checkCerts() error {
	dir := r.Crossplane.TLS
	inSecret, err := cmdline.CheckSecret("--crossplane-tls", dir)
	switch {
	case err != nil || dir == "" || !r.Roles.Dispatcher:
		return err
	case len(r.crossplaneListen) == 0:
		return cmdline.Usagef("--crossplane-tls secures only the ports of --crossplane-listen; add one, such as :9443")
	case inSecret:
		return nil
	}
	files, err := certs.ReadDir(dir)
	if err == nil {
		_, err = files.Server()
	}
	if err != nil {
		return cmdline.Usagef("--crossplane-tls: %w; name a folder with a server's tls.crt and tls.key, and the callers' authority as ca.crt", err)
	}
	return nil
}

// openCrossplane opens Crossplane's ports, and returns their addresses for the log.
func (r *role) openCrossplane(ctx context.Context) (opened []string, err error) {
	if err := r.checkCerts(); err != nil {
		return nil, err
	}
	var lacking string
	if r.Crossplane.TLS == "" && r.lacking(true) != "" {
		lacking = r.lacking(true) + " or --crossplane-tls"
	}
	for _, value := range r.crossplaneListen {
		function, address, own := strings.Cut(value, "=")
		if !own {
			function, address = "", value
		}
		if _, _, err := net.SplitHostPort(address); err != nil || own && function == "" {
			return nil, cmdline.Usagef("--crossplane-listen is %q; write HOST:PORT or FUNCTION=HOST:PORT, such as 127.0.0.1:9443", value)
		}
		listener, err := r.open(ctx, "--crossplane-listen", address, lacking)
		if err != nil {
			return nil, err
		}
		r.Crossplane.Ports = append(r.Crossplane.Ports, fleet.Port{Listener: listener, Function: function})
		opened = append(opened, listener.Addr().String())
	}
	return opened, nil
}
