// Package fleet assembles a process from its roles: it connects to Redis, opens the keys and the backend, runs the roles, and cleans
// up after them. It is the one package that knows every role and, in backend.go, every backend. It parses no flags, and holds none of
// a role's logic.
package fleet

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/types/known/timestamppb"

	fnfleetv1 "github.com/fnfleet/fnfleet/api/fnfleet/v1"
	"github.com/fnfleet/fnfleet/dispatcher"
	"github.com/fnfleet/fnfleet/internal/code/artifact"
	"github.com/fnfleet/fnfleet/internal/convert/fission"
	"github.com/fnfleet/fnfleet/internal/convert/functionconfig"
	"github.com/fnfleet/fnfleet/internal/convert/kyma"
	"github.com/fnfleet/fnfleet/internal/function/catalog"
	"github.com/fnfleet/fnfleet/internal/function/definition"
	"github.com/fnfleet/fnfleet/internal/function/resolve"
	"github.com/fnfleet/fnfleet/internal/function/schedule"
	"github.com/fnfleet/fnfleet/internal/job/store"
	"github.com/fnfleet/fnfleet/internal/platform/blob"
	"github.com/fnfleet/fnfleet/internal/platform/membudget"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
	"github.com/fnfleet/fnfleet/internal/platform/redisconn"
	"github.com/fnfleet/fnfleet/internal/platform/seal"
	"github.com/fnfleet/fnfleet/internal/platform/secrets"
	"github.com/fnfleet/fnfleet/internal/platform/tracing"
	"github.com/fnfleet/fnfleet/internal/platform/version"
	"github.com/fnfleet/fnfleet/internal/pod/backend"
	"github.com/fnfleet/fnfleet/internal/pod/backend/kubernetes"
	"github.com/fnfleet/fnfleet/internal/telemetry/member"
	"github.com/fnfleet/fnfleet/internal/telemetry/meter"
	"github.com/fnfleet/fnfleet/internal/telemetry/stats"
	"github.com/fnfleet/fnfleet/scheduler/controller"
)

// reloadEvery is how often the files of definitions, callers and keys are read again.
const reloadEvery = 2 * time.Second

// process is what the roles of one process share.
type process struct {
	*Options
	// redis describes the Redis in use. If that runs inside the process, embedded is set, and otherwise monitor.
	redis     *redisconn.Config
	embedded  *redisconn.Embedded
	monitor   *redisconn.Monitor
	rdb       redis.UniversalClient
	store     *store.Store
	catalog   *catalog.Catalog
	resolver  *resolve.Resolver
	schedules *schedule.Store
	backend   backend.Backend
	tracer    trace.Tracer
	secrets   secrets.Reader
	artifacts *artifact.Store
	// blobs is nil if the process has no blob store.
	blobs  *blob.Store
	guards guards
	// cluster is nil until something needs Kubernetes.
	cluster *kubernetes.Cluster
	// namespace is that of the pods, on Kubernetes.
	namespace string
	// controllers are those that this process may lead.
	controllers []*controller.Controller
	// background holds the tasks that run beside the roles, until the roles are told to stop.
	background []func(context.Context)
	// listOwnPods lists the pods that end with this process.
	listOwnPods func() []backend.Pod
	metrics     *prometheus.Registry
	meter       *meter.Meter
	// memberName is this process's name among the fleet's members.
	memberName string
	members    *member.Directory
	stats      *stats.Store
	mux        *http.ServeMux
	closers    []func()
}

// newProcess returns a process that has yet to connect to Redis.
func newProcess(o *Options) *process {
	p := &process{
		Options:     o,
		listOwnPods: func() []backend.Pod { return nil },
		metrics:     prometheus.NewRegistry(),
		memberName:  member.NewName(),
	}
	p.meter = meter.New(p.metrics, o.Log)
	p.resolver = &resolve.Resolver{
		Names: o.Images, OnlyDefined: o.Porch.InPlace,
		Containers: backendNamed(o.Backend).containers, Runtimes: o.Source.Images,
		GenericPods: int32(o.Source.GenericPods), //nolint:gosec // its flag is bounded
	}
	return p
}

// atExit adds a clean-up. They run in reverse order, when the roles have stopped.
func (p *process) atExit(do func()) { p.closers = append(p.closers, do) }

func (p *process) exit() {
	for _, do := range slices.Backward(p.closers) {
		do()
	}
}

// Run runs the roles of o until ctx ends or one fails, and returns when they have drained. It calls ready once all have started.
func Run(ctx context.Context, o *Options, ready func()) error {
	ctx = redisconn.WithWait(ctx, o.RedisWait, o.Log)
	p := newProcess(o)
	defer p.exit()
	if err := p.connect(ctx); err != nil {
		return err
	}
	if o.Roles == (Roles{Worker: true}) { // only for a worker alone, as the limit covers the whole process
		p.background = append(p.background, membudget.LimitHeap)
	}
	keys, err := p.openKeys(ctx)
	if err != nil {
		return err
	}
	if err := p.openBlobs(); err != nil {
		return err
	}
	p.background = append(p.background, p.checkBlobs)
	p.openStore(ctx, keys)
	p.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	var flush func()
	if p.tracer, flush, err = tracing.Open(ctx, p.memberName, o.Log); err != nil {
		return err
	}
	p.atExit(flush)
	if err := p.loadDefinitions(ctx); err != nil {
		return err
	}
	if err := p.openGuards(ctx); err != nil {
		return err
	}
	if err := p.openBackend(ctx); err != nil {
		return err
	}
	if err := p.openArtifacts(); err != nil {
		return err
	}
	// This comes last, so that a role with a wrong setting exits while the last release's roles still work.
	if err := p.migrateStore(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	p.atExit(p.meter.Report(ctx, p.describeSelf(keys), p.members, p.stats))
	defer p.deleteOwnPods()
	if err = p.runRoles(ctx, ready); errors.Is(err, dispatcher.ErrSealedFleet) {
		return problem.Wrap(problem.InvalidArgument, err)
	}
	return err
}

// describeSelf returns a function that describes this process as a member of the fleet, with the keys that it has at that time.
func (p *process) describeSelf(keys *seal.Keyring) func() *fnfleetv1.Member {
	started := timestamppb.Now()
	return func() *fnfleetv1.Member {
		self := &fnfleetv1.Member{Name: p.memberName, Roles: p.Roles.names(), Version: version.Get(), Backend: p.Backend, StartedAt: started, BlobStore: p.blobs.Name()}
		if p.Roles.Dispatcher && p.SealKeys != "" {
			key, _ := keys.Current() // it was loaded when the keyring was opened
			self.SealKey = key.ID()
		}
		if p.Roles.Worker && p.SealKeys != "" {
			self.SealKeys = keys.IDs()
		}
		return self
	}
}

// loadDefinitions puts the functions of files and flags into the catalog, and keeps them current there.
func (p *process) loadDefinitions(ctx context.Context) error {
	var sources []*catalog.Source
	if p.Files != nil {
		sources = append(sources, p.Files)
	}
	if p.Functions != nil {
		sources = append(sources, catalog.CommandLine(p.Functions))
	}
	if p.DataDir != "" {
		if err := p.forgetDeclared(ctx, sources); err != nil {
			return err
		}
	}
	for _, source := range sources {
		_, err := redisconn.Await(ctx, func(ctx context.Context) (any, error) { return nil, source.Sync(ctx, p.catalog) })
		if err != nil {
			return err
		}
		p.background = append(p.background, func(ctx context.Context) { source.Follow(ctx, p.catalog, reloadEvery, p.Log) })
	}
	return nil
}

// openArtifacts sets p.secrets and p.artifacts.
func (p *process) openArtifacts() (err error) {
	p.secrets = secrets.Folder(p.Source.Secrets)
	if p.Source.Secrets == "" && p.Backend == BackendKubernetes {
		p.secrets = p.cluster.ReadSecret
	}
	cfg := artifact.Config{Fleet: p.Name, Push: p.Source.Push, Pull: p.Source.Pull, Dir: p.Source.Dir, Redis: p.rdb, Registries: p.Registries}
	if p.Source.Secrets != "" || p.Backend == BackendKubernetes {
		cfg.Secrets, cfg.SecretNames = p.secrets, p.Source.ArtifactSecrets
	}
	if cfg.Dir == "" {
		cfg.Dir = p.artifactFolder()
	}
	p.artifacts, err = artifact.New(cfg)
	return err
}

// artifactFolder returns the default folder for functions' code, or "" if the roles may be on several machines.
func (p *process) artifactFolder() string {
	if p.DataDir != "" {
		return filepath.Join(p.DataDir, artifactsDir)
	}
	if p.Redis == nil {
		dir := filepath.Join(os.TempDir(), "fnfleet-artifacts-"+store.NewToken())
		p.atExit(func() { _ = os.RemoveAll(dir) })
		return dir
	}
	cache, err := os.UserCacheDir()
	if err != nil || p.resolver.Containers {
		return ""
	}
	return filepath.Join(cache, "fnfleet", url.PathEscape(p.fullName())+".artifacts")
}

// Formats returns every kind of object that may stand beside Functions: Porch's, Kyma's and Fission's.
func Formats(runner *functionconfig.Runner) definition.Formats {
	formats := runner.Formats()
	maps.Copy(formats, kyma.Formats())
	maps.Copy(formats, fission.Formats())
	return formats
}
