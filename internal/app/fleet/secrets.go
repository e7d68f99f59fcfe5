package fleet

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/pod/backend/kubernetes"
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

// followSecret looks in the pods' namespace, unless it is given another.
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

// OpenKeyFile returns the ring of a file of keys.
func OpenKeyFile(path string) (*seal.Keyring, error) {
	return seal.Open(func() ([]byte, error) { return os.ReadFile(path) }) //nolint:gosec // the operator names it
}

// openKeys gives a scheduler none, as it reads no input or result.
func (p *process) openKeys(ctx context.Context) (ring *seal.Keyring, err error) {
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
		ring, err = p.keysOfSecret(ctx, namespace, name)
	default:
		ring, err = OpenKeyFile(p.SealKeys)
	}
	if err != nil {
		return nil, fmt.Errorf("--seal-keys %s: %w", p.SealKeys, err)
	}
	if p.DataDir != "" { // earlier runs may have had no --seal-keys
		earlier, err := p.keysOfDataDir()
		if err != nil {
			return nil, err
		}
		ring.AlsoOpen(earlier)
	}
	p.chores = append(p.chores, func(ctx context.Context) { ring.Follow(ctx, reloadEvery, p.Log) })
	return ring, nil
}

// keysOfDataDir makes the folder's key on first use.
func (p *process) keysOfDataDir() (ring *seal.Keyring, err error) {
	path := filepath.Join(p.DataDir, keysFile)
	if _, err = seal.CreateFile(path); err == nil {
		ring, err = OpenKeyFile(path)
	}
	if err != nil {
		return nil, fmt.Errorf("the seal key in %s: %w", path, err)
	}
	return ring, nil
}

// keysOfSecret puts a first key into a Secret that has none.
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
