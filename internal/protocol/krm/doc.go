// Package krm reads and writes the ResourceList that a KRM function takes on
// standard input and gives on standard output.
//
// Resources are kept as YAML nodes, never as Go maps, so that comments, field
// order and the spelling of values survive a call. All input is untrusted:
// aliases are expanded within a budget, and every error is a single line.
package krm
