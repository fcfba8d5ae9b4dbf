package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"time"
)

type (
	// A NodeID names a storage node and its transport.
	NodeID uint64
	// A RangeID names the keys of one Raft group. Ids are never reused within a cluster.
	RangeID uint64
	// A LAI, or lease applied index, is a position among the commands that have applied to a range.
	LAI uint64
	// A Timestamp is nanoseconds since the Unix epoch. 0 means none.
	Timestamp uint64
)

// Add moves the timestamp, and stops at 0.
func (t Timestamp) Add(d time.Duration) Timestamp {
	if d < 0 {
		return t - min(t, Timestamp(-d))
	}
	return t + min(^t, Timestamp(d))
}

// FromOracle converts an oracle's milliseconds<<18 | logical, exactly.
func FromOracle(oracle uint64) Timestamp {
	return Timestamp(C.closedts_timestamp_from_oracle(u64(oracle)))
}

// OracleAtOrBelow converts a closed timestamp for an oracle.
func (t Timestamp) OracleAtOrBelow() uint64 {
	return uint64(C.closedts_timestamp_to_oracle(u64(t), false))
}

// OracleAtOrAbove converts a floor for an oracle.
func (t Timestamp) OracleAtOrAbove() uint64 {
	return uint64(C.closedts_timestamp_to_oracle(u64(t), true))
}

// HybridForRead converts a (wall, logical) pair for a read, its uncertainty limit or a floor.
func HybridForRead(wall uint64, logical uint32) Timestamp {
	return Timestamp(C.closedts_timestamp_from_hybrid(u64(wall), C.uint32_t(logical), false))
}

// HybridForWrite converts a (wall, logical) pair for a write or a lease's expiration.
func HybridForWrite(wall uint64, logical uint32) Timestamp {
	return Timestamp(C.closedts_timestamp_from_hybrid(u64(wall), C.uint32_t(logical), true))
}
