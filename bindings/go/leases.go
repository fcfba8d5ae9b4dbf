package closedts

/*
#include <closedts.h>
*/
import "C"

import (
	"time"
)

// A Lease is one to acquire, or to transfer a range to.
type Lease struct{ c C.closedts_lease }

// A LeaseRecord is one node's shared lease. The store replicates each node's, by applying [LeaseRequest]s to
// it in one order everywhere.
type LeaseRecord struct{ c C.closedts_lease_record }

// A LeaseRequest is a change to a [LeaseRecord].
type LeaseRequest struct{ c C.closedts_lease_request }

// NewLeaseRecord gives the record of a node that has never had a shared lease.
func NewLeaseRecord(holder NodeID) LeaseRecord {
	return LeaseRecord{must(get(func(r *C.closedts_lease_record, e *cError) cCode {
		return C.closedts_lease_record_new(u64(holder), r, e)
	}))}
}

// Apply applies a request. Commit the record, and then have every node [Node.Observe] it.
func (r *LeaseRecord) Apply(request *LeaseRequest) error {
	return do(func(e *cError) cCode { return C.closedts_lease_record_apply(&r.c, &request.c, e) })
}

// Holder says whose record the request changes.
func (r *LeaseRequest) Holder() NodeID {
	return must(number[NodeID](func(n *u64, e *cError) cCode { return C.closedts_lease_request_holder(&r.c, n, e) }))
}

// Observe learns of any node's shared lease. At each start, observe every record on disk.
func (n *Node) Observe(record *LeaseRecord) error {
	return do(func(e *cError) cCode { return C.closedts_node_observe(n.handle, &record.c, e) })
}

// SharedLease gives a node's shared lease, if it is valid now.
func (n *Node) SharedLease(holder NodeID) (Lease, error) {
	c, err := get(func(l *C.closedts_lease, e *cError) cCode {
		return C.closedts_node_shared_lease(n.handle, u64(holder), l, e)
	})
	return Lease{c}, err
}

// RangeLease gives a lease of this node's for one range. Just after the transport starts, it blocks for up
// to 1.5 s while peers check the clock.
func (n *Node) RangeLease(length time.Duration) (Lease, error) {
	c, err := get(func(l *C.closedts_lease, e *cError) cCode {
		return C.closedts_node_range_lease(n.handle, nanos(length), l, e)
	})
	return Lease{c}, err
}

// MarshalBinary gives the bytes that every language does.
func (l Lease) MarshalBinary() ([]byte, error) {
	return encoded(func(b *C.closedts_bytes, e *cError) cCode { return C.closedts_lease_encode(&l.c, b, e) })
}

// UnmarshalBinary reads what this release or an earlier one wrote.
func (l *Lease) UnmarshalBinary(data []byte) error {
	return decode(data, func(b *C.uint8_t, n C.size_t, e *cError) cCode { return C.closedts_lease_decode(b, n, &l.c, e) })
}

// MarshalBinary gives the bytes that every language does.
func (r LeaseRecord) MarshalBinary() ([]byte, error) {
	return encoded(func(b *C.closedts_bytes, e *cError) cCode { return C.closedts_lease_record_encode(&r.c, b, e) })
}

// UnmarshalBinary reads what this release or an earlier one wrote.
func (r *LeaseRecord) UnmarshalBinary(data []byte) error {
	return decode(data, func(b *C.uint8_t, n C.size_t, e *cError) cCode { return C.closedts_lease_record_decode(b, n, &r.c, e) })
}

// MarshalBinary gives the bytes that every language does.
func (r LeaseRequest) MarshalBinary() ([]byte, error) {
	return encoded(func(b *C.closedts_bytes, e *cError) cCode { return C.closedts_lease_request_encode(&r.c, b, e) })
}

// UnmarshalBinary reads what this release or an earlier one wrote.
func (r *LeaseRequest) UnmarshalBinary(data []byte) error {
	return decode(data, func(b *C.uint8_t, n C.size_t, e *cError) cCode { return C.closedts_lease_request_decode(b, n, &r.c, e) })
}
