package yamltext

import "go.yaml.in/yaml/v3"

// perNode is what a value costs beyond its text, so that empty ones are not free.
const perNode = 16

// AliasCost is about how many bytes the aliases below root add once expanded, or limit+1 if that is less.
// The libraries' own guard counts values, not bytes, and so lets a long text be repeated without end.
func AliasCost(root *yaml.Node, limit int) int {
	return meter{over: limit + 1, sizes: map[*yaml.Node]int{}}.cost(root)
}

type meter struct {
	over  int
	sizes map[*yaml.Node]int
}

func (m meter) cost(n *yaml.Node) int {
	if n.Kind == yaml.AliasNode {
		return m.size(n)
	}
	cost := 0
	for _, below := range n.Content {
		cost = min(cost+m.cost(below), m.over)
	}
	return cost
}

func (m meter) size(n *yaml.Node) int {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	if size, ok := m.sizes[n]; ok {
		return size
	}
	m.sizes[n] = m.over // An anchor that holds its own alias has no end.
	size := min(perNode+len(n.Value), m.over)
	for _, below := range n.Content {
		size = min(size+m.size(below), m.over)
	}
	m.sizes[n] = size
	return size
}
