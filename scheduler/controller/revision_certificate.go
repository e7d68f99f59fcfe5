package controller

import (
	"context"
	"crypto/x509"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fnfleet/fnfleet/internal/platform/certs"
)

const (
	// authoritySecret holds Crossplane's certificate authority.
	authoritySecret = "crossplane-root-ca"
	// certifyEvery is how soon a new authority is noticed.
	certifyEvery = 10 * time.Second
)

// certify sees to it that the dispatchers' certificate is from Crossplane's authority, for every function's host.
func (r *revisionReconciler) certify(ctx context.Context) error {
	if r.where.Certificate.Name == "" || time.Since(r.certified) < certifyEvery {
		return nil
	}
	var root, own corev1.Secret
	if err := r.uncached.Get(ctx, types.NamespacedName{Namespace: r.where.Namespace, Name: authoritySecret}, &root); err != nil {
		return fmt.Errorf("cannot read Crossplane's authority in namespace %s: %w; install Crossplane, or correct --crossplane-namespace and the schedulers' rights there", r.where.Namespace, err)
	}
	pair, err := certs.Files(root.Data).Pair()
	if err != nil {
		return fmt.Errorf("the Secret %s in namespace %s: %w; Crossplane fills it when it starts", authoritySecret, r.where.Namespace, err)
	}
	if err := r.uncached.Get(ctx, r.where.Certificate, &own); err != nil {
		return fmt.Errorf("cannot read the Secret of --crossplane-tls: %w; create it, even if empty, and let the schedulers get and update it", err)
	}

	authority, hosts := certs.Authority{Certificate: pair}, "*."+r.where.Service.Namespace+".svc"
	if !authority.Vouches(own.Data, hosts) {
		if own.Data, err = authority.Issue(x509.ExtKeyUsageServerAuth, hosts); err == nil {
			err = r.client.Update(ctx, &own)
		}
		if err != nil {
			return fmt.Errorf("cannot put a certificate into the Secret %s: %w", r.where.Certificate, err)
		}
		r.Log.Info("issued the certificate for Crossplane's calls", "secret", r.where.Certificate, "hosts", hosts)
	}
	r.certified = time.Now()
	return nil
}
