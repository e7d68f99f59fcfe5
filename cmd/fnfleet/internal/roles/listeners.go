package roles

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/urfave/cli/v2"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fnfleet/fnfleet/cmd/fnfleet/internal/cmdline"
	"github.com/fnfleet/fnfleet/internal/app/fleet"
	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/server/guard"
)

func (r *role) accessFlags() []cli.Flag {
	flags := []cli.Flag{
		cmdline.Text("tls", &r.TLS,
			"serve TLS, with tls.crt, tls.key and the callers' authority ca.crt, if any, from `DIR` or secret:NAMESPACE/NAME"),
		cmdline.Bool("insecure", &r.insecure, "listen beyond loopback even in plaintext, or without telling callers apart"),
		cmdline.List("allow-host", &r.Hosts.Sites, "let browsers call HTTP by this `NAME`, in which * is any text, and other sites link to it"),
	}
	if r.Roles.Dispatcher {
		flags = append(flags, cmdline.Text("access", &r.Access, "admit only the callers that are listed in `FILE` or secret:NAMESPACE/NAME"),
			cmdline.List("allow-callback", &r.allowCallbacks,
				"let callbacks go to a `PATTERN`: a host, *.DOMAIN, the start of a URL, an address range, * for any public host, loopback or none (default: loopback in dev, otherwise none)"))
	}
	return cmdline.Under("Access", flags...)
}

// resolveAccess checks --tls, --access and --allow-host.
func (r *role) resolveAccess(c *cli.Context) error {
	// An empty flag is likely an unset shell variable, which must not leave a fleet open. An empty FNFLEET_* variable is
	// allowed, as that is how an overlay of the manifests turns a setting off.
	for _, flag := range []string{"tls", "access"} {
		if cmdline.Typed(c, flag) && c.String(flag) == "" {
			return cmdline.Usagef("--%s is empty", flag).WithFix("give it a value, or leave it out")
		}
	}
	for _, host := range r.Hosts.Sites {
		if strings.ContainsAny(host, "/[") || strings.Count(host, ":") == 1 {
			return cmdline.Usagef("--allow-host has %q", host).
				WithFix("write only a name, such as fleet.example.com, with no scheme or port")
		}
	}
	r.Hosts.Any = r.insecure && len(r.Hosts.Sites) == 0

	if inSecret, err := cmdline.CheckSecret("--tls", r.TLS); err != nil {
		return err
	} else if !inSecret && r.TLS != "" {
		if err := guard.NewTLS("--tls", func() (certs.Files, error) { return certs.ReadDir(r.TLS) }, r.Log).Load(); err != nil {
			return cmdline.Usagef("--tls: %w", err).WithFix("name a folder with a server's tls.crt and tls.key, in PEM")
		}
	}

	if inSecret, err := cmdline.CheckSecret("--access", r.Access); inSecret || r.Access == "" {
		return err
	}
	_, err := fleet.OpenAccessFile(r.Access)
	if unreadable, ok := errors.AsType[*fs.PathError](err); ok {
		return cmdline.Usagef("--access %s: %w", cmdline.ShowPath(r.Access), unreadable.Err).
			WithFix("name a file with the lines that fnfleet token prints")
	} else if err != nil {
		return cmdline.Usagef("--access %s: %w", r.Access, err)
	}
	return nil
}

// openListeners opens every port of the role. It returns their addresses, as attributes for the log.
func (r *role) openListeners(ctx context.Context) (opened []any, err error) {
	if r.Roles.Dispatcher {
		if r.GRPC, err = r.open(ctx, "--listen", r.listen, r.risk(true)); err != nil {
			return nil, err
		}
		opened = append(opened, "grpc", r.GRPC.Addr().String())
	}
	if r.Roles.Dispatcher && r.porchListen != "" {
		const risk = "and Porch's protocol has no TLS and no credentials; use 127.0.0.1"
		if r.Porch.Listener, err = r.open(ctx, "--porch-listen", r.porchListen, risk); err != nil {
			return nil, err
		}
		r.Log.Info("serving Porch in plaintext, to whoever can connect", "porch", r.Porch.Listener.Addr().String())
	}
	if r.http != "" {
		if r.HTTP, err = r.open(ctx, "--http", r.http, r.risk(r.Roles.Dispatcher)); err != nil {
			return nil, err
		}
		opened = append(opened, "http", r.HTTP.Addr().String())
	}
	if addresses, err := r.openCrossplane(ctx); err != nil {
		return nil, err
	} else if len(addresses) > 0 {
		opened = append(opened, "crossplane", strings.Join(addresses, ","))
	}
	if address := metricsAddress(); address != "" {
		// These variables may be meant for other programs too, so they never keep a role from starting.
		if r.Metrics, err = r.open(ctx, "OTEL_EXPORTER_PROMETHEUS_HOST and _PORT", address, r.risk(false)); err != nil {
			r.Log.Warn("metrics are served only on --http", "error", err)
		}
	}
	return opened, nil
}

// risk returns why a listener must stay on loopback, as the middle of a message, or "" if it need not. One that takes no calls
// serves only probes and metrics, and needs no --access.
func (r *role) risk(takesCalls bool) string {
	switch anyone := takesCalls && r.Access == ""; {
	case r.TLS == "" && anyone:
		return "in plaintext and to anyone; use 127.0.0.1, or add --tls and --access"
	case r.TLS == "":
		return "in plaintext; use 127.0.0.1, or add --tls"
	case anyone:
		return "and callers are not authenticated; use 127.0.0.1, or add --access"
	}
	return ""
}

// open listens on the address of a setting. If there is a risk, it refuses an address beyond loopback without --insecure.
func (r *role) open(ctx context.Context, setting, address, risk string) (net.Listener, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, cmdline.Usagef("%s is %q", setting, address).WithFix("write HOST:PORT, such as %s", cmdline.DefaultServer)
	}
	if risk != "" && !fleet.IsLoopback(host) && !r.insecure {
		return nil, cmdline.Usagef("%s %s is open to other machines, %s, or add --insecure if the network is trusted", setting, address, risk)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, problem.Errorf(problem.Unknown, "%s is already in use", address).
			WithFix("stop the program that listens there, or choose another address with %s", setting)
	}
	if err != nil {
		return nil, cmdline.Usagef("%w", err).WithFix("correct %s", setting)
	}
	return listener, nil
}

// metricsAddress returns where OpenTelemetry's variables want Prometheus served, or "".
func metricsAddress() string {
	if !slices.Contains(strings.Split(os.Getenv("OTEL_METRICS_EXPORTER"), ","), "prometheus") {
		return ""
	}
	host, port := os.Getenv("OTEL_EXPORTER_PROMETHEUS_HOST"), os.Getenv("OTEL_EXPORTER_PROMETHEUS_PORT")
	return net.JoinHostPort(cmp.Or(host, "localhost"), cmp.Or(port, "9464"))
}

// scheme is that of a role's HTTP, given its --tls.
func scheme(tls string) string {
	if tls == "" {
		return "http://"
	}
	return "https://"
}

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
			cmdline.Text("crossplane-service", &r.crossplaneService,
				"run Crossplane's Functions, each behind a copy of the Service `NAMESPACE/NAME`"),
			cmdline.Text("crossplane-namespace", &r.Crossplane.Namespace, "the `NAME` of Crossplane's own namespace"),
		)
	}
	return cmdline.Under("Crossplane", flags...)
}

// resolveRuntime checks the flags that make the schedulers a runtime for Crossplane's Functions.
func (r *role) resolveRuntime() error {
	namespace, name, _ := strings.Cut(r.crossplaneService, "/")
	switch {
	case r.crossplaneService == "":
	case len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Label(name)) > 0:
		return cmdline.Usagef("--crossplane-service is %q", r.crossplaneService).WithFix("write NAMESPACE/NAME in lower case")
	case len(validation.IsDNS1123Label(r.Crossplane.Namespace)) > 0:
		return cmdline.Usagef("--crossplane-namespace is %q", r.Crossplane.Namespace).WithFix("write a namespace's name in lower case")
	case r.Backend != fleet.BackendKubernetes:
		return cmdline.Usagef("--crossplane-service is for a fleet on Kubernetes").WithFix("add --backend kubernetes")
	}
	r.Crossplane.Service.Namespace, r.Crossplane.Service.Name = namespace, name
	return nil
}

func (r *role) checkCrossplaneTLS() error {
	dir := r.Crossplane.TLS
	inSecret, err := cmdline.CheckSecret("--crossplane-tls", dir)
	switch {
	case err != nil || dir == "" || !r.Roles.Dispatcher:
		return err
	case len(r.crossplaneListen) == 0:
		return cmdline.Usagef("--crossplane-tls secures only the ports of --crossplane-listen").WithFix("add one, such as :9443")
	case inSecret:
		return nil
	}
	files, err := certs.ReadDir(dir)
	if err == nil {
		_, err = files.Server()
	}
	if err != nil {
		return cmdline.Usagef("--crossplane-tls: %w", err).
			WithFix("name a folder with a server's tls.crt and tls.key, and the callers' authority as ca.crt")
	}
	return nil
}

// openCrossplane opens Crossplane's ports, and returns their addresses for the log.
func (r *role) openCrossplane(ctx context.Context) (opened []string, err error) {
	if err := r.checkCrossplaneTLS(); err != nil {
		return nil, err
	}
	var risk string
	if r.Crossplane.TLS == "" && r.risk(true) != "" {
		risk = r.risk(true) + " or --crossplane-tls"
	}
	for _, value := range r.crossplaneListen {
		function, address, own := strings.Cut(value, "=")
		if !own {
			function, address = "", value
		}
		if _, _, err := net.SplitHostPort(address); err != nil || own && function == "" {
			return nil, cmdline.Usagef("--crossplane-listen is %q", value).
				WithFix("write HOST:PORT or FUNCTION=HOST:PORT, such as 127.0.0.1:9443")
		}
		listener, err := r.open(ctx, "--crossplane-listen", address, risk)
		if err != nil {
			return nil, err
		}
		r.Crossplane.Ports = append(r.Crossplane.Ports, fleet.Port{Listener: listener, Function: function})
		opened = append(opened, listener.Addr().String())
	}
	return opened, nil
}
