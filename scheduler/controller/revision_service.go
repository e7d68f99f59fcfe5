package controller

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fnfleet/fnfleet/internal/convert/functionrevision"
)

// A call says which function it is for only by its host, so each function has a Service. That is no alias
// of another, as not every cluster's DNS serves those.

// publish gives each Function a Service, and each of its revisions that endpoint. An inactive one needs it
// by the time that it is activated.
func (r *revisionReconciler) publish(ctx context.Context, packages []*installed) (err error) {
	model := &corev1.Service{}
	missing := r.client.Get(ctx, r.where.Service, model)
	if missing == nil && len(model.Spec.Ports) != 1 {
		missing = fmt.Errorf("it has %d ports", len(model.Spec.Ports))
	}
	if missing != nil {
		err = fmt.Errorf("cannot use the Service %s: %w; --crossplane-service must name one whose only port leads to --crossplane-listen", r.where.Service, missing)
	}
	for _, p := range packages {
		if p.fault = err; err != nil {
			continue
		}
		if p.fault = r.expose(ctx, p.Function, model); p.fault != nil {
			continue
		}
		endpoint := fmt.Sprintf("dns:///%s.%s.svc:%d", p.Name, model.Namespace, model.Spec.Ports[0].Port)
		for _, revision := range p.revisions {
			if failed := r.point(ctx, revision, endpoint); revision == p.active {
				p.fault = failed
			}
		}
	}
	return err
}

// expose keeps a copy of the model, which Kubernetes deletes together with the Function.
func (r *revisionReconciler) expose(ctx context.Context, f *functionrevision.Function, model *corev1.Service) error {
	if len(validation.IsDNS1035Label(f.Name)) > 0 {
		return errors.New("the Function's name cannot be a Service's; use up to 63 lower-case letters, digits and '-', beginning with a letter")
	}
	port := model.Spec.Ports[0]
	port.NodePort = 0
	want := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Name: f.Name, Namespace: model.Namespace, Labels: map[string]string{functionrevision.LabelPackage: f.Name},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: packageKind.GroupVersion().String(), Kind: packageKind.Kind, Name: f.Name, UID: f.UID}},
		},
		Spec: corev1.ServiceSpec{Selector: model.Spec.Selector, Ports: []corev1.ServicePort{port}},
	}

	have := &corev1.Service{}
	err := r.client.Get(ctx, client.ObjectKeyFromObject(want), have)
	switch {
	case apierrors.IsNotFound(err):
		err = client.IgnoreAlreadyExists(r.client.Create(ctx, want)) // the cache may lag
	case err != nil:
	case have.Labels[functionrevision.LabelPackage] != f.Name:
		return fmt.Errorf("the name is taken by another Service in namespace %s; delete that, or give the Function another name", model.Namespace)
	case !equality.Semantic.DeepEqual([]any{have.OwnerReferences, have.Spec.Selector, have.Spec.Ports}, []any{want.OwnerReferences, want.Spec.Selector, want.Spec.Ports}):
		patch := client.MergeFrom(have.DeepCopy())
		have.OwnerReferences, have.Spec.Selector, have.Spec.Ports = want.OwnerReferences, want.Spec.Selector, want.Spec.Ports
		err = client.IgnoreNotFound(r.client.Patch(ctx, have, patch))
	}
	if err != nil {
		return fmt.Errorf("cannot make its Service in namespace %s: %w", model.Namespace, err)
	}
	return nil
}
