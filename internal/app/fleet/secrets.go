package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
	"github.com/fnfleet/fnfleet/internal/platform/devtoken"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/pod/backend/kubernetes"
	"github.com/fnfleet/fnfleet/internal/server/access"
	"github.com/fnfleet/fnfleet/internal/server/guard"
)

// keysInSecret is the key of a Secret's data that holds the seal keys.
const keysInSecret = "keys"

// SecretName reads a flag's value as secret:[NAMESPACE/]NAME. Any other value is a path.
func SecretName(value string) (namespace, name string, ok bool) {
	if name, ok = strings.CutPrefix(value, "secret:"); !ok {
		return "", "", false
	}
	if namespace, name, found := strings.Cut(name, "/"); found {
		return namespace, name, true
	}
	return "", name, true
}

// followSecret keeps a Secret's data current. An empty namespace is that of the pods.
func (p *process) followSecret(ctx context.Context, namespace, name string) (*kubernetes.Secret, error) {
	cluster, err := p.connectCluster()
	if err != nil {
		return nil, err
	}
	return cluster.FollowSecret(ctx, cmp.Or(namespace, cluster.Namespace), name)
}

// ReadSecret reads a Secret for a client, which finds its cluster as kubectl does.
func ReadSecret(namespace, name string) (map[string][]byte, error) {
	cluster, err := kubernetes.Connect(kubernetes.Config{Namespace: namespace})
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	return cluster.ReadSecret(ctx, name)
}

// OpenKeyFile returns the keyring in a file.
func OpenKeyFile(path string) (*seal.Keyring, error) {
	return seal.Open(func() ([]byte, error) { return os.ReadFile(path) }) //nolint:gosec // the operator names it
}

// openKeys returns the keys that seal jobs. A process that is only a scheduler gets none, as it reads no input or result.
func (p *process) openKeys(ctx context.Context) (keys *seal.Keyring, err error) {
	switch namespace, name, inSecret := SecretName(p.SealKeys); {
	case !p.Roles.Dispatcher && !p.Roles.Worker:
		return nil, nil
	case p.SealKeys == "" && p.DataDir != "":
		return p.keysOfDataDir()
	case p.SealKeys == "" && p.Redis == nil:
		return seal.Ephemeral(), nil
	case p.SealKeys == "":
		return seal.Local(), nil
	case inSecret:
		keys, err = p.keysOfSecret(ctx, namespace, name)
	default:
		keys, err = OpenKeyFile(p.SealKeys)
	}
	if err != nil {
		return nil, fmt.Errorf("--seal-keys %s: %w", p.SealKeys, err)
	}
	if p.DataDir != "" { // earlier runs may have had no --seal-keys
		earlier, err := p.keysOfDataDir()
		if err != nil {
			return nil, err
		}
		keys.AlsoOpen(earlier)
	}
	p.background = append(p.background, func(ctx context.Context) { keys.Follow(ctx, reloadEvery, p.Log) })
	return keys, nil
}

// keysOfDataDir returns the keyring in [Options.DataDir], which it creates on first use.
func (p *process) keysOfDataDir() (keys *seal.Keyring, err error) {
	path := filepath.Join(p.DataDir, keysFile)
	if _, err = seal.CreateFile(path); err == nil {
		keys, err = OpenKeyFile(path)
	}
	if err != nil {
		return nil, fmt.Errorf("the seal key in %s: %w", path, err)
	}
	return keys, nil
}

// keysOfSecret returns the keyring in a Secret, and first puts a key into one that has none.
func (p *process) keysOfSecret(ctx context.Context, namespace, name string) (*seal.Keyring, error) {
	secret, err := p.followSecret(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	if err := secret.Fill(ctx, keysInSecret, map[string][]byte{keysInSecret: seal.Generate()}); err != nil {
		return nil, err
	}
	return seal.Open(func() ([]byte, error) {
		data, err := secret.Data()
		return data[keysInSecret], err
	})
}

// These are keys of the data of the Secret that --access names.
const (
	accessInSecret = "access.yaml"
	// TokenInSecret holds the token of the first caller.
	TokenInSecret = "token"
)

// guards check the callers of a process's listeners. monitor is for those that serve only probes and metrics.
type guards struct {
	api, crossplane, monitor *guard.Guard
	// devToken is empty unless [Options.OwnerDefines] is set.
	devToken string
}

func (p *process) openGuards(ctx context.Context) (err error) {
	cfg := guard.Config{Hosts: p.Hosts, Log: p.Log}
	if p.TLS != "" {
		read, err := p.followCerts(ctx, p.TLS, true)
		if err == nil {
			cfg.TLS = guard.NewTLS("--tls", read, p.Log)
			err = cfg.TLS.Load()
		}
		if err != nil {
			return fmt.Errorf("--tls %s: %w", p.TLS, err)
		}
	}
	p.guards.monitor = guard.New(cfg)
	if !p.Roles.Dispatcher {
		return nil
	}

	switch {
	case p.Access != "":
		if cfg.Callers, err = p.openAccess(ctx); err != nil {
			return fmt.Errorf("--access %s: %w", p.Access, err)
		}
		p.background = append(p.background, func(ctx context.Context) { cfg.Callers.Follow(ctx, reloadEvery, p.Log) })
		if cfg.Callers.HasCertificates() && !cfg.TLS.HasAuthorities() {
			p.Log.Warn("--access lists certificates, and none can be checked; give --tls a folder with their authority as ca.crt")
		}
	case p.OwnerDefines:
		if err := p.publishDevToken(); err != nil {
			return err
		}
	case cfg.TLS != nil:
		p.Log.Warn("with no --access, everyone who can connect is an administrator")
	}
	p.guards.api = guard.New(cfg)

	// These certificates are not loaded yet: their Secret is empty until a scheduler has had them issued by Crossplane's authority.
	p.guards.crossplane = p.guards.api
	if p.Crossplane.TLS != "" {
		read, err := p.followCerts(ctx, p.Crossplane.TLS, false)
		if err != nil {
			return fmt.Errorf("--crossplane-tls %s: %w", p.Crossplane.TLS, err)
		}
		mutual := guard.NewTLS("--crossplane-tls", read, p.Log)
		mutual.Mutual = true
		p.guards.crossplane = guard.New(guard.Config{TLS: mutual, Log: p.Log})
	}
	return nil
}

func (p *process) publishDevToken() error {
	p.guards.devToken = access.NewToken()
	path, remove, err := devtoken.Publish(p.GRPC.Addr(), p.guards.devToken)
	if err != nil {
		return problem.Errorf(problem.InvalidArgument, "cannot save the token that keeps other users from defining functions: %w", err).
			WithFix("set HOME or XDG_CONFIG_HOME to a folder of yours, or give --access")
	}
	p.atExit(remove)
	p.Log.Info("only this user may define functions", "token-file", path)
	return nil
}

// followCerts reads a folder or a Secret. With fill, it puts a first certificate into a Secret that has none.
func (p *process) followCerts(ctx context.Context, source string, fill bool) (func() (certs.Files, error), error) {
	namespace, name, inSecret := SecretName(source)
	if !inSecret {
		return func() (certs.Files, error) { return certs.ReadDir(source) }, nil
	}
	secret, err := p.followSecret(ctx, namespace, name)
	if err == nil && fill {
		var first certs.Files
		if first, err = selfIssued(cmp.Or(namespace, p.cluster.Namespace)); err == nil {
			err = secret.Fill(ctx, certs.CertFile, first)
		}
	}
	return func() (certs.Files, error) { return secret.Data() }, err
}

// selfIssued returns a certificate for the Services of a namespace, and for a forwarded port. Its authority's key is thrown away.
func selfIssued(namespace string) (certs.Files, error) {
	authority, err := certs.Derive(rand.Text())
	if err != nil {
		return nil, err
	}
	return authority.Issue(x509.ExtKeyUsageServerAuth,
		"*."+namespace+".svc", "*."+namespace+".svc.cluster.local", "localhost", "127.0.0.1", "::1")
}

// OpenAccessFile returns the callers of a file.
func OpenAccessFile(path string) (*access.CallerList, error) {
	return access.Open(func() ([]byte, error) { return os.ReadFile(path) }) //nolint:gosec // the operator names it
}

// openAccess returns the callers of --access, and first puts an administrator into a Secret that has none.
func (p *process) openAccess(ctx context.Context) (*access.CallerList, error) {
	namespace, name, inSecret := SecretName(p.Access)
	if !inSecret {
		return OpenAccessFile(p.Access)
	}
	secret, err := p.followSecret(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	token := access.NewToken()
	first, err := access.Entry("admin", access.RoleAdminister, nil, token)
	if err != nil {
		return nil, err
	}
	if err := secret.Fill(ctx, accessInSecret, map[string][]byte{accessInSecret: first, TokenInSecret: []byte(token)}); err != nil {
		return nil, err
	}
	return access.Open(func() ([]byte, error) {
		data, err := secret.Data()
		return data[accessInSecret], err
	})
}
