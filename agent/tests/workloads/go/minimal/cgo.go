//go:build cgo

package main

// int padding(void) { return 0; }
import "C"

// C code goes before Go's, so the text no longer starts where its section does.
var _ = C.padding()
