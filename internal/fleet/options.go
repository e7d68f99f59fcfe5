package fleet

import (
	"log/slog"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/catalog"
	"github.com/fnfleet/fnfleet/internal/store"
)

// Roles are the roles that a process plays.
type Roles struct{ Dispatcher, Worker, Scheduler bool }

// AllRoles is a whole fleet in one process. Its pods end with it.
var AllRoles = Roles{Dispatcher: true, Worker: true, Scheduler: true}

// Options describes a process of a fleet. Most fields are those of the roles' configurations.
type Options struct {
	Roles Roles
	Name  string
	// Redis is nil for an embedded one.
	Redis *redis.Options
	// Files and Functions are definitions for the catalog. Either may be nil.
	Files     *catalog.Files
	Functions []*v1alpha1.Function

	// GRPC is the dispatcher's. HTTP may be nil.
	GRPC, HTTP net.Listener

	// StateDir holds the process backend's pods. If it is empty, a folder is derived from Redis's address.
	StateDir string
	// Agent is the command that starts an agent.
	Agent []string

	MaxPayload, MaxPoolBytes   int64
	MaxPools, MaxPods          int
	Concurrency                int
	AllowCommands              bool
	DefaultDeadline, ResultTTL time.Duration
	LeaseTTL, StartTimeout     time.Duration
	Poll, Tick, DrainTimeout   time.Duration

	Log *slog.Logger
}

// Defaults returns the options of roles that nobody has set.
func Defaults(roles Roles) *Options {
	return &Options{
		Roles:           roles,
		Name:            "default",
		MaxPayload:      16 << 20,
		MaxPoolBytes:    1 << 30,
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
		Log:             slog.New(slog.DiscardHandler),
	}
}
