package applyreplacements

import (
	"errors"

	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// A budget bounds the work of one call, counted in bytes of memory. It allows
// some 800,000 copied values, or eight million looks at a resource or a field.
type budget struct {
	spent int
}

const (
	maxSpent = 128 << 20
	nodeCost = 160
	lookCost = 16
)

func (b *budget) look(times int) error {
	return b.spend(times * lookCost)
}

func (b *budget) copy(value *yaml.Node, times int) error {
	return b.spend(times * size(value))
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
