package store

import "errors"

// ErrNotReplicated means that a write is not known to be on enough replicas. It may stand or be lost.
var ErrNotReplicated = errors.New("too few of Redis's replicas have confirmed the write")
