// Package v1beta1 is the generated code of the older name of Crossplane's function service, for gRPC reflection to describe.
// It has no messages of its own, and uses those of the parent package.
package v1beta1
