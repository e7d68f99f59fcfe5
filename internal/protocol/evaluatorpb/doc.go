// Package evaluatorpb is the generated code of the gRPC service by which kpt's Porch calls a function runner. Porch fixes
// its names and numbers. The dispatcher's package porch serves it.
package evaluatorpb
