// Package kubernetes is the backend that runs pods in one namespace of a cluster. It also owns a role's connection to
// the cluster, for Secrets and for checks of rights. It does not watch Function resources: the scheduler's controller does.
//
// An init container copies the agent into a volume, and the function's unmodified image runs it from
// there. Workers dial the pod's address as soon as it has one: there is no Service and no probe.
//
// A pod is known by its label, not by its object's name, because a spare has its name before it is
// claimed. Reads come from informers, so a fleet whose pods are warm sends no request.
package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8sruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
	"github.com/fnfleet/fnfleet/internal/platform/problem"
)

// syncTimeout bounds the first listing of a kind.
const syncTimeout = 30 * time.Second

// Config describes a [Cluster].
type Config struct {
	// Kubeconfig is a path. If it is empty, kubectl's rules apply, and then the pod's own service account.
	Kubeconfig string
	// Namespace holds the pods and all that they refer to. It defaults to the kubeconfig's.
	Namespace string
	// Arch is that of the nodes which run functions, unless a nodeSelector says otherwise. It defaults to this program's.
	Arch string
	// PodTemplate names the PodTemplate that pods start from, if it exists.
	PodTemplate string
	// PullSecrets are given to every pod.
	PullSecrets []string
	// ImageUser leaves a function to its image's user, even root, unless a setting names another.
	ImageUser bool
	// OnRequest is called for each request to the API server. It may be nil.
	OnRequest func(method string)
}

// Cluster is a connection to a cluster. It must be closed.
type Cluster struct {
	Config
	REST *rest.Config

	core     corev1client.CoreV1Interface
	metadata metadata.Interface

	watching context.Context
	stop     context.CancelFunc
	watches  sync.WaitGroup
}

// Connect reads the kubeconfig. It sends no request yet.
func Connect(cfg Config) (*Cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = cfg.Kubeconfig
	loaded := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil)
	config, err := loaded.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, problem.Errorf(problem.Unknown, "no cluster is configured").
			WithFix("set --kubeconfig or %s", clientcmd.RecommendedConfigPathEnvVar)
	}
	if err == nil && cfg.Namespace == "" {
		cfg.Namespace, _, err = loaded.Namespace()
	}
	if err != nil {
		return nil, problem.Errorf(problem.Unknown, "cannot read the kubeconfig: %w", err).WithFix("correct --kubeconfig")
	}
	cfg.Arch = cmp.Or(cfg.Arch, runtime.GOARCH)

	// The default of 5 a second would hold up a burst of cold starts.
	config.UserAgent, config.QPS, config.Burst = "fnfleet", 100, 200
	if cfg.OnRequest != nil {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return counted{next, cfg.OnRequest} })
	}
	c := &Cluster{Config: cfg, REST: config}
	if c.core, err = corev1client.NewForConfig(config); err == nil {
		c.metadata, err = metadata.NewForConfig(config)
	}
	if err != nil {
		return nil, problem.Errorf(problem.Unknown, "cannot use the kubeconfig: %w", err).WithFix("correct --kubeconfig")
	}
	c.watching, c.stop = context.WithCancel(context.Background())
	return c, nil
}

// Close stops the informers.
func (c *Cluster) Close() {
	c.stop()
	c.watches.Wait()
}

type counted struct {
	next  http.RoundTripper
	count func(method string)
}

func (c counted) RoundTrip(req *http.Request) (*http.Response, error) {
	c.count(req.Method)
	return c.next.RoundTrip(req)
}

// watch is a kind of object to keep in memory.
type watch struct {
	resource string
	// namespace is set if it is not that of the pods.
	namespace string
	source    *cache.ListWatch
	example   k8sruntime.Object
	indexers  cache.Indexers
}

// coreWatch selects whole objects of a resource.
func (c *Cluster) coreWatch(resource string, example k8sruntime.Object, labels, fields string) watch {
	return watch{resource: resource, example: example, source: cache.NewFilteredListWatchFromClient(c.core.RESTClient(), resource, c.Namespace,
		func(o *metav1.ListOptions) { o.LabelSelector, o.FieldSelector = labels, fields })}
}

// metadataWatch selects only the names and versions of a resource, so that no Secret's data is held.
func (c *Cluster) metadataWatch(resource string) watch {
	client := c.metadata.Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(c.Namespace)
	return watch{resource: resource, example: &metav1.PartialObjectMetadata{}, source: &cache.ListWatch{
		ListWithContextFunc:  func(ctx context.Context, o metav1.ListOptions) (k8sruntime.Object, error) { return client.List(ctx, o) },
		WatchFuncWithContext: client.Watch,
	}}
}

// start returns a cache that has been filled, and stays fresh until the cluster is closed.
func (c *Cluster) start(ctx context.Context, w watch) (cache.Indexer, error) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	namespace := cmp.Or(w.namespace, c.Namespace)
	// One request first, as an informer that is refused tries for ever, and tells only the log.
	if _, err := w.source.ListWithContext(ctx, metav1.ListOptions{Limit: 1}); apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
		return nil, problem.Errorf(problem.Unknown, "cannot list %s in namespace %s: %w", w.resource, namespace, err).
			WithFix("grant the role of manifests/, or correct --namespace")
	} else if err != nil {
		return nil, problem.Errorf(problem.Unknown, "cannot reach Kubernetes: %w", err).
			WithFix("check the cluster, or correct --kubeconfig")
	}

	informer := cache.NewSharedIndexInformer(w.source, w.example, 0, w.indexers)
	if err := informer.SetTransform(dropUnusedMetadata); err != nil {
		return nil, err
	}
	c.watches.Go(func() { informer.RunWithContext(c.watching) })
	if err := await(ctx, informer.HasSynced); err != nil {
		return nil, fmt.Errorf("cannot watch %s in namespace %s: %w", w.resource, namespace, err)
	}
	return informer.GetIndexer(), nil
}

func dropUnusedMetadata(object any) (any, error) {
	if o, ok := object.(metav1.Object); ok {
		o.SetManagedFields(nil)
	}
	if o, ok := object.(*metav1.PartialObjectMetadata); ok {
		o.Annotations = nil // kubectl apply keeps a copy of the data there
	}
	return object, nil
}

// await polls done until it is true or ctx ends. It polls often, so done must ask only memory or a pod's port.
func await(ctx context.Context, done func() bool) error {
	return wait.PollUntilContextCancel(ctx, 5*time.Millisecond, true, func(context.Context) (bool, error) { return done(), nil })
}

// The Roles of manifests/fleet/rbac.yaml.
const (
	RoleResolve = "fnfleet-resolve"
	RolePods    = "fnfleet-pods"
	RoleControl = "fnfleet-control"
)

// rights lists what every fleet needs, as "VERB RESOURCE[.GROUP][/SUBRESOURCE]". A test compares it with the manifests.
var rights = map[string][]string{
	RoleResolve: {
		"list secrets", "watch secrets", "get secrets", "list configmaps", "watch configmaps",
		"list podtemplates", "watch podtemplates", "get serviceaccounts",
	},
	RolePods: {"list pods", "watch pods", "create pods", "patch pods", "deletecollection pods", "get podtemplates", "list events", "watch events"},
	RoleControl: {
		"list functions.fnfleet.dev", "watch functions.fnfleet.dev", "update functions.fnfleet.dev/status", "delete pods",
		"get leases.coordination.k8s.io", "create leases.coordination.k8s.io", "update leases.coordination.k8s.io",
	},
}

func attributesOf(right string) *authorizationv1.ResourceAttributes {
	var a authorizationv1.ResourceAttributes
	a.Verb, a.Resource, _ = strings.Cut(right, " ")
	a.Resource, a.Subresource, _ = strings.Cut(a.Resource, "/")
	a.Resource, a.Group, _ = strings.Cut(a.Resource, ".")
	return &a
}

// Lacks returns the rights of a Role that this process does not have in the pods' namespace.
func (c *Cluster) Lacks(ctx context.Context, role string) (lacking []string, err error) {
	client, err := authorizationclient.NewForConfig(c.REST)
	if err != nil {
		return nil, err
	}
	for _, right := range rights[role] {
		review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributesOf(right)}}
		review.Spec.ResourceAttributes.Namespace = c.Namespace
		if review, err = client.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{}); err != nil {
			return nil, problem.Errorf(problem.Unknown, "cannot ask Kubernetes at %s: %w", c.REST.Host, err).
				WithFix("check the cluster, or correct --kubeconfig")
		}
		if !review.Status.Allowed {
			lacking = append(lacking, right)
		}
	}
	return lacking, nil
}

// CheckInstalled fails if the pods' namespace or the Function resource is known to be missing.
func (c *Cluster) CheckInstalled(ctx context.Context) error {
	if _, err := c.core.Namespaces().Get(ctx, c.Namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		return problem.Errorf(problem.Unknown, "the cluster has no namespace %s", c.Namespace).WithFix("create it, or correct --namespace")
	}
	if err := c.core.RESTClient().Get().AbsPath("/apis", v1alpha1.APIVersion).Do(ctx).Error(); apierrors.IsNotFound(err) {
		return problem.Errorf(problem.Unknown, "the cluster does not know %s, so it can hold no Function resources", v1alpha1.APIVersion).
			WithFix("run kubectl apply -k manifests/crds")
	}
	return nil
}
