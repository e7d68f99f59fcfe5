// Package fnpb is the generated code of the gRPC service by which Crossplane calls a composition function. Crossplane fixes
// its names and numbers. The dispatcher's package composition serves it.
package fnpb
