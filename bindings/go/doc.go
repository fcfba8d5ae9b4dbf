// Package closedts gives a replicated store follower reads: any replica can serve a read at a timestamp
// that is closed, which means that it has every write up to then that there will ever be.
//
// It binds the Rust library, through the C one, and holds no rule of its own. The store says who leads,
// proposes what its [Keeper] hands it, and applies what commits.
//
// A [Node] and all that comes from it may be used from any goroutine. A [State], a [Write] and the other
// plain values are like any struct: only one goroutine at a time may change one. No wait takes a thread.
package closedts

// #cgo pkg-config: closedts-static
import "C"
