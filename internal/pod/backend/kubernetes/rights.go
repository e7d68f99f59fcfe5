package kubernetes

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"

	"github.com/fnfleet/fnfleet/api/v1alpha1"
)

// The Roles of manifests/fleet/rbac.yaml.
const (
	RoleResolve = "fnfleet-resolve"
	RolePods    = "fnfleet-pods"
	RoleControl = "fnfleet-control"
)

// rights holds what no fleet does without, as "VERB RESOURCE[.GROUP][/SUBRESOURCE]". A test holds it against the manifests.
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
			return nil, fmt.Errorf("cannot ask Kubernetes at %s: %w; check the cluster, or correct --kubeconfig", c.REST.Host, err)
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
		return fmt.Errorf("the cluster has no namespace %s; create it, or correct --namespace", c.Namespace)
	}
	if err := c.core.RESTClient().Get().AbsPath("/apis", v1alpha1.APIVersion).Do(ctx).Error(); apierrors.IsNotFound(err) {
		return fmt.Errorf("the cluster does not know %s, so it can hold no Function resources; run kubectl apply -k manifests/crds", v1alpha1.APIVersion)
	}
	return nil
}
