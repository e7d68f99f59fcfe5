package fleet

import (
	"io"
	"log/slog"
	"net"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/dispatcher"
	"github.com/fnfleet/fnfleet/internal/code/image"
	"github.com/fnfleet/fnfleet/internal/code/runtimes"
	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/job/callback"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/pod/backend/kubernetes"
	"github.com/fnfleet/fnfleet/internal/server/guard"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
)

// Roles are the roles that a process has.
type Roles struct{ Dispatcher, Worker, Scheduler bool }

// HasPods reports whether the process starts and deletes pods.
func (r Roles) HasPods() bool { return r.Worker || r.Scheduler }

// resolves reports whether the process works out which pool a function has.
func (r Roles) resolves() bool { return r.Dispatcher || r.Scheduler }

func (r Roles) names() (names []string) {
	for name, has := range map[string]bool{member.Dispatcher: r.Dispatcher, member.Worker: r.Worker, member.Scheduler: r.Scheduler} {
		if has {
			names = append(names, name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

// AllRoles is a whole fleet in one process.
var AllRoles = Roles{Dispatcher: true, Worker: true, Scheduler: true}

// Options describes a process of a fleet. Most fields are those of the roles' configurations.
type Options struct {
	Roles Roles
	Name  string
	// Redis is nil for an embedded one.
	Redis     *redisconn.Config
	RedisWait time.Duration
	// RedisPasswordFile is a file, or a Secret as [SecretName] reads it. It may be empty.
	RedisPasswordFile string
	// DataDir is where a fleet on an embedded Redis keeps its jobs, functions, code and key. If it is empty, they end with the process.
	DataDir string
	// BlobStore is the URL of the store for large inputs and outputs. It may be empty.
	BlobStore string
	// SealKeys is a file, or a Secret as [SecretName] reads it. It may be empty.
	SealKeys string
	// Files and Functions are definitions for the catalog. Either may be nil.
	Files     *catalog.Source
	Functions []*v1alpha1.Function

	// GRPC is the dispatcher's listener. HTTP may be nil, and so may Metrics, which serves only metrics.
	GRPC, HTTP, Metrics net.Listener
	// TLS is a folder of certificates and Access a file of callers, or each a Secret as [SecretName] reads it. They may be empty.
	TLS, Access string
	Hosts       guard.Hosts
	// OwnerDefines lets only this user define functions, with a token that it publishes. See package devtoken.
	OwnerDefines bool

	// Backend is one of [BackendNames].
	Backend string
	// StateDir holds the process backend's pods. If it is empty, a folder is derived from Redis's address.
	StateDir string
	// Agent is the command that starts an agent.
	Agent         []string
	DockerNetwork string
	Kubernetes    kubernetes.Config
	AgentImage    string
	Spares        int
	// NoSchedules keeps spec.schedules from firing, in a fleet that runs for one command.
	NoSchedules bool
	// TearDown deletes every pod if the process stops while the fleet has no worker.
	TearDown bool

	// NoImages keeps a backend that could run images from doing so.
	NoImages   bool
	Images     image.Names
	Registries *image.Registries
	TagRefresh time.Duration

	Limits dispatcher.Limits
	// MaxMessage is the part of MaxPayload that may be held whole. If it is 0, see [Options.maxWhole].
	MaxMessage                 int64
	MaxPayload, MaxPoolBytes   int64
	MaxPools, MaxPods          int
	Concurrency                int
	AllowCommands              bool
	AllowCallbacks             callback.Allowlist
	DefaultDeadline, ResultTTL time.Duration
	LeaseTTL, StartTimeout     time.Duration
	Poll, Tick, DrainTimeout   time.Duration

	Source     Source
	Porch      Porch
	Crossplane Crossplane

	Log *slog.Logger
}

// Source holds what a fleet needs to run functions from source.
type Source struct {
	// Secrets is a folder with a folder for each Secret. If it is empty, a fleet on Kubernetes reads the pods' namespace.
	Secrets string
	// Of each list, the first Secret that exists counts.
	ArtifactSecrets, PackageSecrets []string
	// Push, Pull and Dir are those of an [artifact.Config].
	Push, Pull, Dir string
	Images          runtimes.Images
	GenericPods     int
	// Echo, unless it is nil, gets what HTTP functions print, if their pods are processes and this process has all roles.
	Echo io.Writer
}

// Porch holds what a fleet needs to take the place of kpt Porch's function runner.
type Porch struct {
	// Listener, unless it is nil, serves only Porch's protocol, to anyone and in plaintext.
	Listener   net.Listener
	Runner     *functionconfig.Runner
	MaxMessage int
	// InPlace means that the fleet replaces the runner, so only the cluster's FunctionConfigs say what stands in for an image.
	// Even a fleet on an embedded Redis then reads them, and no dispatcher is ready until they are read.
	InPlace bool
	// AuthFile, if it is set, is a Docker config that schedulers copy into the Secret AuthSecret.
	AuthFile, AuthSecret string
}

// Port is a listener for Crossplane's protocol.
type Port = dispatcher.Port

// Crossplane holds what a fleet needs to serve Crossplane.
type Crossplane struct {
	Ports []Port
	// TLS is a folder of certificates, or a Secret as [SecretName] reads it. If it is empty, the ports are guarded as the main one is.
	TLS string
	// Service, if it has a name, makes the schedulers the External runtime of the Crossplane in Namespace.
	Service   types.NamespacedName
	Namespace string
}

const (
	defaultPayload = 16 << 20
	// MaxWhole bounds what is held whole, so that the script call which carries a job stays well within what Redis accepts.
	MaxWhole = 256 << 20
)

// maxWhole returns the largest input or output that is held whole. A limit that only streams can reach does not raise it.
func (o *Options) maxWhole() int64 {
	switch {
	case o.MaxMessage > 0:
		return min(o.MaxMessage, o.MaxPayload)
	case o.MaxPayload > MaxWhole:
		return max(defaultPayload, min(int64(o.Porch.MaxMessage), MaxWhole))
	}
	return o.MaxPayload
}

// Defaults returns the default options for a process with these roles.
func Defaults(roles Roles) *Options {
	return &Options{
		Roles:           roles,
		Name:            "default",
		Backend:         BackendProcess,
		Kubernetes:      kubernetes.Config{PodTemplate: "base"},
		Spares:          2,
		Images:          image.Names{DefaultPrefix: "ghcr.io/kptdev/krm-functions-catalog"},
		TagRefresh:      time.Minute,
		Limits:          dispatcher.DefaultLimits(),
		MaxPayload:      defaultPayload,
		MaxPools:        store.DefaultMaxPools,
		MaxPods:         500,
		Concurrency:     256,
		DefaultDeadline: 24 * time.Hour,
		ResultTTL:       time.Hour,
		LeaseTTL:        store.DefaultLeaseTTL,
		StartTimeout:    time.Minute,
		Poll:            time.Second,
		Tick:            time.Second,
		DrainTimeout:    25 * time.Second, // within Kubernetes' usual grace period
		Source: Source{
			ArtifactSecrets: []string{"fnfleet-artifacts"},
			PackageSecrets:  []string{"fnfleet-packages", "serverless-package-registry-config"},
			GenericPods:     2,
		},
		Porch:      Porch{Runner: functionconfig.DefaultRunner()},
		Crossplane: Crossplane{Namespace: "crossplane-system"},
		Log:        slog.New(slog.DiscardHandler),
	}
}
