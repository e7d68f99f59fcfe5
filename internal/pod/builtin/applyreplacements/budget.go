package applyreplacements

import (
	"cmp"
	"errors"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/fnfleet/fnfleet/internal/protocol/krm"
)

// A budget bounds the work of one call, counted in bytes of memory. It allows
// some 800,000 copied values, or eight million looks at a resource or a field.
type budget struct {
	spent int
	list  *krm.List
}

const (
	maxSpent = 128 << 20
	nodeCost = 160
	lookCost = 16
)

func (b *budget) look(times int) error {
	return b.spend(times * lookCost)
}

func (b *budget) copy(value *yaml.Node) error {
	return b.grow(size(value))
}

// grow is for memory that stays in the list.
func (b *budget) grow(bytes int) error {
	return cmp.Or(b.spend(bytes), b.list.Grow(bytes))
}

func (b *budget) spend(cost int) error {
	if b.spent += cost; b.spent > maxSpent {
		return errors.New("the replacements are too much work for one call; copy no value into itself, or split the config")
	}
	return nil
}

func size(n *yaml.Node) int {
	sum := nodeCost + len(n.Value) + len(n.HeadComment) + len(n.LineComment) + len(n.FootComment)
	for _, child := range n.Content {
		sum += size(child)
	}
	return sum
}
