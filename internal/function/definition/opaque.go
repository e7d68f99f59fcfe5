package definition

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// Opaque is a part of a foreign object that has no meaning here. It may hold anything, and is zero if it is
// left out or null.
type Opaque struct{ node *yaml.Node }

// Text returns the scalar at a path of keys inside, or "".
func (o Opaque) Text(path ...string) string { return krm.Value(o.node, path...) }

// Bystander is an object that often stands beside another project's functions, and is not acted on.
type Bystander struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              Opaque `json:"spec"`

	advise func(spec Opaque) string
}

// NewBystander returns a maker of objects whose note has the advice for their spec.
func NewBystander(advise func(spec Opaque) string) func() Foreign {
	return func() Foreign { return &Bystander{advise: advise} }
}

// Unused implements [Supporter].
func (b *Bystander) Unused(top Field) { top.Notef("is not honoured; %s", b.advise(b.Spec)) }
