// Package emptycall is for the benchmarks, since a test file cannot use cgo.
package emptycall

/*
#cgo nocallback nothing
static void nothing(void) {}
*/
import "C"

// Make calls into C, and does nothing there.
func Make() { C.nothing() }
