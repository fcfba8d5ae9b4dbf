// closedts: follower reads for replicated stores. This file is generated from the library's source.
//
// Errors. A call that can fail returns a code. Unless that is CLOSEDTS_OK, it fills `error`, which may be
// null, and writes no result.
//
// Pointers. Each is null, or valid and initialised for the length of the call; a result need not be
// initialised. Null is an error wherever the comment gives it no meaning. No call keeps a pointer. A
// result, or an argument that a call changes, must overlap no other.
//
// Values. A struct with an `opaque` field is plain memory of the caller's, which needs no release. Copy it
// whole, within one process, and never change it. One that is all zeros is refused.
//
// Handles. A closedts_handle names an object of the library's, until closedts_release or a call that says
// that it releases it. Any later use, and any use as another kind, gives CLOSEDTS_INVALID_ARGUMENT.
// A release ends the waits on that handle alone, so release a node's keeper and watches before the node.
//
// Timestamps are nanoseconds since the Unix epoch, and 0 means none.

#ifndef CLOSEDTS_H
#define CLOSEDTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Only the library's state changed. If the command resolves locks, do that.
#define CLOSEDTS_APPLIED_OTHER 0

// Write the command's data at `timestamp`.
#define CLOSEDTS_APPLIED_WRITE 1

// Move the keys to the range `right`.
#define CLOSEDTS_APPLIED_SPLIT 2

// Finish with `closedts_state_absorb`, and take over the keys of the range `right`.
#define CLOSEDTS_APPLIED_MERGE 3

// Splits the range `number` off the right end. That id must never have been used.
#define CLOSEDTS_STEP_SPLIT 0

// The first step of a merge, on the right side. `state` is the left side's.
#define CLOSEDTS_STEP_FREEZE 1

// The second, on the left side. `state` is the frozen right side's.
#define CLOSEDTS_STEP_MERGE 2

// On the left side: no merge that has been started can apply after it.
#define CLOSEDTS_STEP_ABORT_MERGE 3

// Ends a freeze whose merge cannot apply. `state` is the range's, and `neighbour` is its left side's.
#define CLOSEDTS_STEP_THAW 4

// Commits, aborts or raises locks. Closing neither moves nor rejects it.
#define CLOSEDTS_STEP_RESOLVE_LOCKS 5

// Without a keeper: no earlier proposal can apply after it.
#define CLOSEDTS_STEP_SUPERSEDE 6

// Without a keeper: gives this node `lease`.
#define CLOSEDTS_STEP_ACQUIRE 7

// Hands the range over, under `lease`.
#define CLOSEDTS_STEP_TRANSFER 8

// Without a keeper: extends a per-range lease to `number` nanoseconds from now.
#define CLOSEDTS_STEP_RENEW 9

// Propose `command` to the log of `range`, with the store's part if it `has_data`.
#define CLOSEDTS_DUTY_PROPOSE 0

// Have Raft pick another leader for `range`.
#define CLOSEDTS_DUTY_STEP_DOWN 1

// Replicate `request`. It comes only where some node uses shared leases.
#define CLOSEDTS_DUTY_RECORD 2

// It is read-only and takes no locks, and its client chose its timestamp. Only this suits a follower.
#define CLOSEDTS_READ_PLAIN 0

// It takes locks.
#define CLOSEDTS_READ_LOCKING 1

// It writes too.
#define CLOSEDTS_READ_WRITE 2

// It has no defined result at a past timestamp.
#define CLOSEDTS_READ_NON_MVCC 3

// The serving node chose its timestamp.
#define CLOSEDTS_READ_SERVER_TIMESTAMP 4

// It replaces any lock that the key had.
#define CLOSEDTS_LOCK_TAKEN 0

// The transaction's record forbids it to commit below the timestamp. It needs no key.
#define CLOSEDTS_LOCK_RAISED 1

// The key's lock was committed or aborted. It needs only the key.
#define CLOSEDTS_LOCK_ENDED 2

// How a call ended. The numbers never change, and later releases may add more.
enum closedts_code
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // The call did what it says.
  CLOSEDTS_OK = 0,
  // What is awaited has not happened yet.
  CLOSEDTS_PENDING = 1,
  // There will be no more: the keeper has shut down, or the watch named no range.
  CLOSEDTS_ENDED = 2,
  // No promise here reaches the read. `timestamp` is the newest that the replica can serve.
  CLOSEDTS_NOT_CLOSED = 3,
  // One does, at a LAI that the replica has not applied. It comes with `timestamp` and `lai`.
  CLOSEDTS_BEHIND = 4,
  // A transaction could still commit at or below the read. It comes with `timestamp`.
  CLOSEDTS_LOCKED = 5,
  // The node has no replica of the range, or one whose snapshot is half installed.
  CLOSEDTS_NO_REPLICA = 6,
  // Only the leaseholder can serve this kind of read.
  CLOSEDTS_LEASEHOLDER_ONLY = 7,
  // This node's clock may be wrong. Fail the request, and do not send it on with this node's stamp.
  CLOSEDTS_CLOCK_NOT_TRUSTED = 8,
  // Send the request to `node`, which has the lease.
  CLOSEDTS_NOT_LEASEHOLDER = 9,
  // No valid lease covers the request. With a keeper, try again soon.
  CLOSEDTS_NO_LEASE = 10,
  // The lease is changing hands. Try again soon.
  CLOSEDTS_LEASE_CHANGING = 11,
  // The range is frozen for a merge.
  CLOSEDTS_FROZEN = 12,
  // The range's keys or lease changed. Find the keys' range again, and start over.
  CLOSEDTS_RANGE_CHANGED = 13,
  // The timestamp is further in the future than an honest one can be. Fail the request.
  CLOSEDTS_TOO_FAR_AHEAD = 14,
  // A queue or a table is at its limit.
  CLOSEDTS_BUSY = 15,
  // The keeper has shut down.
  CLOSEDTS_KEEPER_STOPPED = 16,
  // The leaseholder cannot be asked to close a timestamp. Send the read to `node`.
  CLOSEDTS_UNREACHABLE = 17,
  // The command or the lease request does not apply, on any replica. Skip its data.
  CLOSEDTS_REJECTED = 18,
  // The command writes where its range has promised not to. The store has a bug, or is corrupt.
  CLOSEDTS_BROKEN_PROMISE = 19,
  // Apply more of the right side's log, and then the merge again.
  CLOSEDTS_RIGHT_SIDE_BEHIND = 20,
  // That step of a merge cannot be proposed now.
  CLOSEDTS_MERGE_REFUSED = 21,
  // The lease of `node` has not expired, or has yet to be revoked.
  CLOSEDTS_LEASE_STILL_VALID = 22,
  // Give the replica all of its locks.
  CLOSEDTS_LOCKS_UNKNOWN = 23,
  // The bytes are not what they should encode.
  CLOSEDTS_MALFORMED = 24,
  // The transport cannot start. The message says why.
  CLOSEDTS_TRANSPORT = 25,
  // An argument is null, released, of the wrong kind or out of range.
  CLOSEDTS_INVALID_ARGUMENT = 26,
  // The library found itself misused, or found a bug of its own. The message says which.
  CLOSEDTS_PANIC = 27,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum closedts_code closedts_code;
#else
typedef int32_t closedts_code;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Why a call failed. It is written only then.
typedef struct closedts_error {
  // What the call returned.
  closedts_code code;
  // Whether `range` is set.
  bool has_range;
  // Whether `node` is set.
  bool has_node;
  // The range that is in the way, in a call about several.
  uint64_t range;
  // The leaseholder.
  uint64_t node;
  // The newest timestamp that the replica can serve, if the code says so.
  uint64_t timestamp;
  // A LAI that will suffice, if the code says so.
  uint64_t lai;
  // For a person, in UTF-8.
  char message[344];
} closedts_error;

// Names an object of the library's, until it is released. 0 names none.
typedef uint64_t closedts_handle;

// How a node starts.
typedef struct closedts_node_options {
  // The same as its transport's.
  uint64_t id;
  // How far apart the cluster's clocks may be.
  uint64_t max_clock_offset_nanos;
  // If not null, a transport of any other cluster refuses the node.
  const char *cluster;
  // Whether `closedts_node_audit` and `closedts_own_audit` do anything.
  bool audit;
} closedts_node_options;

// One node of the store's own membership.
typedef struct closedts_peer {
  // Its id.
  uint64_t node;
  // A host and a port.
  const char *address;
  // What its certificate must carry, or null for the config's default.
  const char *name;
} closedts_peer;

// How a node stands with its transport and its peers' clocks.
typedef struct closedts_status {
  // The node's.
  uint64_t id;
  // Tells this run of the node from its others.
  uint64_t incarnation;
  // As it was started with.
  uint64_t max_clock_offset_nanos;
  // The time between ticks, or 0 unless a transport is attached and has ticked.
  uint64_t interval_nanos;
  // Most peers disagree with the node's clock.
  bool is_fenced;
  // Present-time reads await a peer's word on the clock.
  bool is_unconfirmed;
} closedts_status;

// The library's part of one entry in a range's log.
typedef struct closedts_command {
  // Private.
  uint64_t opaque[14];
} closedts_command;

// A range's replicated state. Keep it with the data, and send it in snapshots, in its encoding.
typedef struct closedts_state {
  // Private.
  uint64_t opaque[22];
} closedts_state;

// How a range closes, and who hears of it.
typedef struct closedts_settings {
  // A policy from the transport's config.
  const char *policy;
  // The nodes with a replica. With none, every peer hears of the range.
  const uint64_t *followers;
  // How many there are.
  size_t follower_count;
} closedts_settings;

// This node's replica of a range. It refuses everything once the replica is removed or the node is released.
typedef struct closedts_range {
  // Its node. Do not change it.
  closedts_handle node;
  // Private.
  uint64_t opaque[3];
} closedts_range;

// What a state says.
typedef struct closedts_state_info {
  // Whose it is.
  uint64_t range;
  // The applied LAI.
  uint64_t lai;
  // The closed timestamp that the applied commands carried.
  uint64_t closed;
  // Rises with each split, freeze and merge.
  uint64_t generation;
  // Whether the range has had a lease.
  bool has_lease;
  // Whether it is frozen for a merge.
  bool is_frozen;
  // Who has the latest lease, which may have expired.
  uint64_t leaseholder;
  // The range that it is frozen to merge into.
  uint64_t frozen_for;
} closedts_state_info;

// What the store does with a command that applied.
typedef struct closedts_applied {
  // One of `CLOSEDTS_APPLIED_`.
  uint32_t kind;
  // A write's.
  uint64_t timestamp;
  // The right side of a split or a merge.
  uint64_t right;
  // A split's right side. Commit its state, and then open it.
  closedts_handle new_range;
} closedts_applied;

// An encoding. Every one fits.
typedef struct closedts_bytes {
  // How many of the bytes it has.
  size_t length;
  // The bytes.
  uint8_t data[320];
} closedts_bytes;

// A lease, to acquire or to transfer to.
typedef struct closedts_lease {
  // Private.
  uint64_t opaque[5];
} closedts_lease;

// A command that is not a write. Its kind says which of the other fields it needs.
typedef struct closedts_step {
  // One of `CLOSEDTS_STEP_`.
  uint32_t kind;
  // A range id, or a duration.
  uint64_t number;
  // A state.
  const struct closedts_state *state;
  // A second state.
  const struct closedts_state *neighbour;
  // A lease.
  const struct closedts_lease *lease;
} closedts_step;

// A write that is evaluating. It holds closing back until it is proposed or released.
typedef struct closedts_write {
  // For `closedts_release`, which gives the write up.
  closedts_handle handle;
  // The timestamp to write at.
  uint64_t timestamp;
  // The leaseholder's clock. Store it with the value, for `closedts_limits_retry`.
  uint64_t local_timestamp;
  // Whether the timestamp is above the one that was asked for.
  bool was_moved;
} closedts_write;

// How to wait. A call that is given null only looks. Whichever it is, the call gives
// `CLOSEDTS_PENDING` if what it awaits has not happened, and may be made again.
typedef struct closedts_waiting {
  // If not 0, the call does not block, and this poller gives `token` when it is worth making again.
  closedts_handle poller;
  // Any number of the caller's.
  uint64_t token;
  // Without a poller, the call blocks for at most this long.
  uint64_t timeout_nanos;
} closedts_waiting;

// A change to a lease record.
typedef struct closedts_lease_request {
  // Private.
  uint64_t opaque[7];
} closedts_lease_request;

// Something for the store to do. Do them in order. One that fails needs no retry and no report.
typedef struct closedts_duty {
  // One of `CLOSEDTS_DUTY_`.
  uint32_t kind;
  // Whether the command is the store's, and not the keeper's own.
  bool has_data;
  // What the store gave with it.
  uint64_t data;
  // The range.
  uint64_t range;
  // The command.
  struct closedts_command command;
  // The request.
  struct closedts_lease_request request;
} closedts_duty;

// A read that a replica is asked to serve. With only a timestamp, it is a plain one.
typedef struct closedts_read {
  // The timestamp to read at.
  uint64_t timestamp;
  // A transaction's global uncertainty limit, or 0.
  uint64_t uncertainty_limit;
  // One of `CLOSEDTS_READ_`.
  uint32_t kind;
  // For a store that tells of its locks, but checks for them itself: go by the closed timestamp.
  bool ignore_locks;
} closedts_read;

// One read of a batch.
typedef struct closedts_check {
  // Its range.
  uint64_t range;
  // The read.
  struct closedts_read read;
} closedts_check;

// The outcome of one.
typedef struct closedts_verdict {
  // `CLOSEDTS_OK` if the replica may serve it.
  closedts_code code;
  // The newest timestamp that the replica can serve.
  uint64_t newest;
} closedts_verdict;

// Proof that the leaseholder may serve a read.
typedef struct closedts_permit {
  // Private.
  uint64_t opaque[3];
} closedts_permit;

// Why a replica can serve what it can.
typedef struct closedts_explanation {
  // The newest timestamp that it can serve.
  uint64_t newest;
  // What holds it back, as a word for programs, or "none".
  char cause[32];
  // The same, for a person.
  char sentence[472];
} closedts_explanation;

// How far above its timestamp a request may find values that were written before it began.
typedef struct closedts_uncertainty {
  // Private.
  uint64_t opaque[6];
} closedts_uncertainty;

// The uncertainty interval of one read on one replica.
typedef struct closedts_limits {
  // No value above this is uncertain.
  uint64_t global;
  // No value is uncertain that the leaseholder wrote after its clock passed this. 0 means none.
  uint64_t local;
} closedts_limits;

// A lock, or what an applied command did to one.
typedef struct closedts_lock {
  // One of `CLOSEDTS_LOCK_`.
  uint32_t change;
  // Tells it from the range's other locks.
  const uint8_t *key;
  // How many bytes that has.
  size_t key_length;
  // The store's name for its transaction.
  uint64_t transaction;
  // The high half of a name of 128 bits.
  uint64_t transaction_high;
  // The transaction commits at or above this. A new lock's is that of its write.
  uint64_t timestamp;
} closedts_lock;

// The same, for a store with leases and a log format of its own.
typedef struct closedts_own_range {
  // For its reads, its settings and its removal. Do not change it.
  struct closedts_range range;
  // Private.
  uint64_t opaque[3];
} closedts_own_range;

// One node's shared lease, which the store replicates.
typedef struct closedts_lease_record {
  // Private.
  uint64_t opaque[48];
} closedts_lease_record;

// One of the store's leases.
typedef struct closedts_own_lease {
  // Rises with each new lease of the range, from 1. 0 means that there has been none.
  uint64_t sequence;
  // The node that holds it.
  uint64_t holder;
  // That of the run that it is for. A run must never use an earlier one's lease.
  uint64_t incarnation;
  // Whether `term` is an epoch of `closedts_node_renew_epoch`.
  bool is_epoch;
  // Its expiration, or its epoch.
  uint64_t term;
} closedts_own_lease;

// A replica as it stands on disk, or in a snapshot.
typedef struct closedts_own_state {
  // The last log index that it has applied.
  uint64_t applied;
  // The latest lease, which may have expired.
  struct closedts_own_lease lease;
  // The greatest floor that its entries have carried, or 0 for keys that have never had a lease.
  uint64_t floor;
  // Whether it is frozen for a merge.
  bool is_frozen;
} closedts_own_state;

// An entry on its way into the log. It holds closing back until it is placed. Releasing it does not
// end that.
typedef struct closedts_submitted {
  // For `closedts_submitted_at_index` or `closedts_submitted_refused`.
  closedts_handle handle;
  // The only lease under which the entry may apply.
  uint64_t lease_sequence;
  // For a split or a freeze: the floor that the entry must carry.
  uint64_t floor;
} closedts_submitted;

// Where a range is, as far as a client knows.
typedef struct closedts_placement {
  // The range.
  uint64_t range;
  // Who has its lease.
  uint64_t leaseholder;
  // The nodes with a replica.
  const uint64_t *replicas;
  // How many there are.
  size_t replica_count;
  // From `closedts_node_expected_closed`, or `UINT64_MAX` for followers that close on request.
  uint64_t expected_closed;
} closedts_placement;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Has the library log to standard error from now on. `filter` is a level, such as "warn". It logs
// nothing otherwise.
//
// Any thread, once in a process. It keeps no argument.
closedts_code closedts_log_to_stderr(const char *filter, struct closedts_error *error);

// Releases any handle, once the calls that are using it have returned. A second release is an error.
// Releasing a write gives it up, and releasing a node stops its transport.
//
// Any thread. The handle is no longer the caller's.
closedts_code closedts_release(closedts_handle handle,
                               struct closedts_error *error);

// Starts a new run of a node, on the system's clock. Connect or embed its transport next.
//
// Any thread. The caller releases `node`.
closedts_code closedts_node_new(const struct closedts_node_options *options,
                                closedts_handle *node,
                                struct closedts_error *error);

// Starts a thread that talks to the sidecar on this Unix socket, which need not exist yet.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_connect(closedts_handle node,
                                    const char *socket,
                                    struct closedts_error *error);

// Runs the transport in this process, from the config file that a sidecar would have.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_embed(closedts_handle node,
                                  const char *config_file,
                                  struct closedts_error *error);

// Gives the transport the store's own membership, in place of the last.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_set_peers(closedts_handle node,
                                      const struct closedts_peer *peers,
                                      size_t count,
                                      struct closedts_error *error);

// For a store that remembers reads by key: a leaseholder's read no longer moves every later write of
// its range.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_use_own_timestamp_cache(closedts_handle node,
                                                    struct closedts_error *error);

// How the node stands.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_status(closedts_handle node,
                                   struct closedts_status *status,
                                   struct closedts_error *error);

// All that is wrong with the node, such as a stuck range, a line each. It writes what fits, and gives
// the whole length, as `snprintf` does.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_problems(closedts_handle node,
                                     char *text,
                                     size_t capacity,
                                     size_t *length,
                                     struct closedts_error *error);

// An embedded transport's metrics, in Prometheus's text format. It writes as `closedts_node_problems`
// does.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_metrics(closedts_handle node,
                                    char *text,
                                    size_t capacity,
                                    size_t *length,
                                    struct closedts_error *error);

// Passes a command that applied to the transport's auditor, if the node was started with `audit`.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_audit(closedts_handle node,
                                  const struct closedts_command *command,
                                  struct closedts_error *error);

// Opens a replica: a new range, one from disk, or one that a snapshot created.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_open(closedts_handle node,
                                 const struct closedts_state *state,
                                 const struct closedts_settings *settings,
                                 struct closedts_range *range,
                                 struct closedts_error *error);

// The range's replica, if it is open.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_range(closedts_handle node,
                                  uint64_t id,
                                  struct closedts_range *range,
                                  struct closedts_error *error);

// A reading above every earlier one.
//
// Any thread. It keeps no argument.
closedts_code closedts_clock_now(closedts_handle node, uint64_t *now, struct closedts_error *error);

// A reading to stamp a request with, for any node to serve. It fails unless the clock can be trusted.
//
// Any thread. It keeps no argument.
closedts_code closedts_clock_stamp(closedts_handle node,
                                   uint64_t *stamp,
                                   struct closedts_error *error);

// Takes a reading of another node's clock. Never pass a closed timestamp or a write's.
//
// Any thread. It keeps no argument.
closedts_code closedts_clock_observe(closedts_handle node,
                                     uint64_t reading,
                                     struct closedts_error *error);

// How long to sleep before asking again, or 0 once the clock has reached the timestamp. Wait so before
// acknowledging a write, or answering a read that was retried.
//
// Any thread. It keeps no argument.
closedts_code closedts_clock_pause_for(closedts_handle node,
                                       uint64_t timestamp,
                                       uint64_t *nanos,
                                       struct closedts_error *error);

// Converts an oracle's `milliseconds << 18 | logical`, exactly.
//
// Any thread. It keeps no argument.
uint64_t closedts_timestamp_from_oracle(uint64_t oracle);

// Converts back. Round a closed timestamp down, and a floor up.
//
// Any thread. It keeps no argument.
uint64_t closedts_timestamp_to_oracle(uint64_t timestamp, bool round_up);

// Converts a (wall, logical) pair, with the rounding that a write or else a read needs.
//
// Any thread. It keeps no argument.
uint64_t closedts_timestamp_from_hybrid(uint64_t wall, uint32_t logical, bool is_write);

// A range that no split made, with no lease. `lai` is 0, unless the store has counted its commands
// until now.
//
// Any thread. It keeps no argument.
closedts_code closedts_state_new(uint64_t range,
                                 uint64_t lai,
                                 struct closedts_state *state,
                                 struct closedts_error *error);

// What a state says.
//
// Any thread. It keeps no argument.
closedts_code closedts_state_describe(const struct closedts_state *state,
                                      struct closedts_state_info *info,
                                      struct closedts_error *error);

// Of two ranges' states that share a key, whether the first has held it more recently.
//
// Any thread. It keeps no argument.
closedts_code closedts_state_is_newer_than(const struct closedts_state *state,
                                           const struct closedts_state *other,
                                           bool *is_newer,
                                           struct closedts_error *error);

// Applies the next command of the range's log. Commit the state with the data, even after
// `CLOSEDTS_REJECTED`, and then call `closedts_range_applied`.
//
// Any thread, while no other uses `state`. The caller opens or releases `applied.new_range`.
closedts_code closedts_state_apply(struct closedts_state *state,
                                   const struct closedts_command *command,
                                   struct closedts_applied *applied,
                                   struct closedts_error *error);

// Finishes the merge that was just applied, given this node's state of the right side. Delete that
// state in the same commit, and then remove its replica.
//
// Any thread, while no other uses what it changes. It keeps no argument.
closedts_code closedts_state_absorb(struct closedts_state *state,
                                    const struct closedts_command *command,
                                    const struct closedts_state *right,
                                    struct closedts_error *error);

// The state to commit for a split's right side.
//
// Any thread. It keeps no argument.
closedts_code closedts_new_range_state(closedts_handle new_range,
                                       struct closedts_state *state,
                                       struct closedts_error *error);

// Encodes a state, as every language does.
//
// Any thread. It keeps no argument.
closedts_code closedts_state_encode(const struct closedts_state *state,
                                    struct closedts_bytes *bytes,
                                    struct closedts_error *error);

// Reads a state that this release or an earlier one encoded.
//
// Any thread. It keeps no argument.
closedts_code closedts_state_decode(const uint8_t *bytes,
                                    size_t length,
                                    struct closedts_state *state,
                                    struct closedts_error *error);

// The range whose log a command belongs in.
//
// Any thread. It keeps no argument.
closedts_code closedts_command_range(const struct closedts_command *command,
                                     uint64_t *range,
                                     struct closedts_error *error);

// A command's LAI, or 0 for one that changes or renews the lease.
//
// Any thread. It keeps no argument.
closedts_code closedts_command_lai(const struct closedts_command *command,
                                   uint64_t *lai,
                                   struct closedts_error *error);

// Encodes a command, as every language does.
//
// Any thread. It keeps no argument.
closedts_code closedts_command_encode(const struct closedts_command *command,
                                      struct closedts_bytes *bytes,
                                      struct closedts_error *error);

// Reads a command that this release or an earlier one encoded.
//
// Any thread. It keeps no argument.
closedts_code closedts_command_decode(const uint8_t *bytes,
                                      size_t length,
                                      struct closedts_command *command,
                                      struct closedts_error *error);

// The range's id.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_id(const struct closedts_range *range,
                                uint64_t *id,
                                struct closedts_error *error);

// Reports the replica's state after one or more commands, once a storage snapshot would see their
// effects.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_applied(const struct closedts_range *range,
                                     const struct closedts_state *state,
                                     struct closedts_error *error);

// Makes a command, for the store to propose. With a keeper, use `closedts_keeper_propose_step`.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_command(const struct closedts_range *range,
                                     const struct closedts_step *step,
                                     struct closedts_command *command,
                                     struct closedts_error *error);

// Whether a command may still apply, as far as this replica has applied.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_is_pending(const struct closedts_range *range,
                                        const struct closedts_command *command,
                                        bool *is_pending,
                                        struct closedts_error *error);

// The lease's expiration, if this node could start a write now.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_lease_expiration(const struct closedts_range *range,
                                              uint64_t *expiration,
                                              struct closedts_error *error);

// Opens the right side of a split, with this range's settings and lease.
//
// Any thread. It releases `new_range`.
closedts_code closedts_range_open_right(const struct closedts_range *range,
                                        closedts_handle new_range,
                                        struct closedts_range *right,
                                        struct closedts_error *error);

// Call this before a snapshot starts to replace the replica's data. It serves nothing until that is
// finished.
//
// Any thread. The caller finishes or releases `snapshot`.
closedts_code closedts_range_begin_snapshot(const struct closedts_range *range,
                                            closedts_handle *snapshot,
                                            struct closedts_error *error);

// Call this once the snapshot's data and state are visible.
//
// Any thread. It releases `snapshot`.
closedts_code closedts_snapshot_finish(closedts_handle snapshot,
                                       const struct closedts_state *state,
                                       struct closedts_error *error);

// Changes the range's policy or followers.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_configure(const struct closedts_range *range,
                                       const struct closedts_settings *settings,
                                       struct closedts_error *error);

// Forgets the replica. Call it before its data is deleted, or after a merge took that over.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_remove(const struct closedts_range *range,
                                    struct closedts_error *error);

// Starts a write at `timestamp`, or just above the range's floor. Then check that its keys belong to
// the range. A retry after a rejection is a new write.
//
// Any thread. The caller proposes or releases `write`.
closedts_code closedts_range_write(const struct closedts_range *range,
                                   uint64_t timestamp,
                                   struct closedts_write *write,
                                   struct closedts_error *error);

// Moves the write above a version that its key already has, unless it is there.
//
// Any thread, while no other uses what it changes. It keeps no argument.
closedts_code closedts_write_move_above(struct closedts_write *write,
                                        uint64_t version,
                                        struct closedts_error *error);

// The timestamp to write at, for a store that uses an oracle's. That may move the write.
//
// Any thread, while no other uses what it changes. It keeps no argument.
closedts_code closedts_write_oracle_timestamp(struct closedts_write *write,
                                              uint64_t *oracle,
                                              struct closedts_error *error);

// Without a keeper: takes the next LAI. Commands must reach the log in the order of their LAIs. With
// `closes`, the command also carries a closed timestamp.
//
// Any thread. It releases `write`, even if the range refuses it.
closedts_code closedts_write_propose(const struct closedts_write *write,
                                     bool closes,
                                     struct closedts_command *command,
                                     struct closedts_error *error);

// Gives the node its one keeper. With `shared`, one lease covers all the node's ranges. A
// `lease_nanos` of 0 is the default length.
//
// Any thread. The caller releases `keeper`.
closedts_code closedts_keeper_new(closedts_handle node,
                                  bool shared,
                                  uint64_t lease_nanos,
                                  closedts_handle *keeper,
                                  struct closedts_error *error);

// Says who leads the range's Raft group, or with null that nobody is known to. Call it on every node,
// after opening and after each change.
//
// Any thread. It keeps no argument.
closedts_code closedts_keeper_set_leader(closedts_handle keeper,
                                         const struct closedts_range *range,
                                         const uint64_t *leader,
                                         struct closedts_error *error);

// Proposes a write, which then comes out of `closedts_keeper_next` with `data`, in the right order.
// With `closes`, the command also carries a closed timestamp.
//
// Any thread. It releases `write`, even if it fails.
closedts_code closedts_keeper_propose(closedts_handle keeper,
                                      const struct closedts_write *write,
                                      bool closes,
                                      uint64_t data,
                                      struct closedts_error *error);

// The same, for any other command.
//
// Any thread. It keeps no argument.
closedts_code closedts_keeper_propose_step(closedts_handle keeper,
                                           const struct closedts_range *range,
                                           const struct closedts_step *step,
                                           uint64_t data,
                                           struct closedts_error *error);

// The next duty. No lease is renewed while nobody takes them. It gives `CLOSEDTS_ENDED` once the
// keeper has shut down.
//
// Any thread, but only the last to wait is woken. It keeps no argument.
closedts_code closedts_keeper_next(closedts_handle keeper,
                                   const struct closedts_waiting *waiting,
                                   struct closedts_duty *duty,
                                   struct closedts_error *error);

// Gives up every lease, so that nobody need wait for it. Keep doing the duties until they end.
//
// Any thread. It keeps no argument.
closedts_code closedts_keeper_shut_down(closedts_handle keeper, struct closedts_error *error);

// Something for an event loop to wait on, for any number of waits.
//
// Any thread. The caller releases `poller`.
closedts_code closedts_poller_new(closedts_handle *poller, struct closedts_error *error);

// A file descriptor that is readable while the poller has tokens.
//
// Any thread. The descriptor stays the poller's: neither read nor close it.
closedts_code closedts_poller_descriptor(closedts_handle poller,
                                         int *descriptor,
                                         struct closedts_error *error);

// Takes up to `capacity` of the tokens whose calls are worth making again. It does not block.
//
// Any thread. It keeps no argument.
closedts_code closedts_poller_take(closedts_handle poller,
                                   uint64_t *tokens,
                                   size_t capacity,
                                   size_t *count,
                                   struct closedts_error *error);

// May this replica serve the read as a follower? If so, take the storage snapshot next, and check in
// it that the keys belong to the range. It gives the newest timestamp that the replica can serve.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_check(const struct closedts_range *range,
                                   const struct closedts_read *read,
                                   uint64_t *newest,
                                   struct closedts_error *error);

// The same for a batch, by range id, with a verdict for each.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_check(closedts_handle node,
                                  const struct closedts_check *checks,
                                  size_t count,
                                  struct closedts_verdict *verdicts,
                                  struct closedts_error *error);

// The newest timestamp that the replica can serve: the resolved one, or with `ignore_locks` the closed
// one. They differ only in a store that tells of its locks.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_newest(const struct closedts_range *range,
                                    bool ignore_locks,
                                    uint64_t *newest,
                                    struct closedts_error *error);

// A store with locks reads this before it asks about a read, and serves that only from a storage
// snapshot whose state has the same.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_generation(const struct closedts_range *range,
                                        uint64_t *generation,
                                        struct closedts_error *error);

// Says where a read is served. If that is here as a follower, `reading` is 0. If it is here as
// leaseholder, wait for `closedts_reading_ready`. Otherwise it fails, as a write would.
//
// Any thread. The caller releases `reading`, unless it is 0.
closedts_code closedts_range_route(const struct closedts_range *range,
                                   const struct closedts_read *read,
                                   closedts_handle *reading,
                                   struct closedts_error *error);

// Waits for the writes that the leaseholder's read could see, for as long as the lease lasts.
//
// Any thread. It keeps no argument.
closedts_code closedts_reading_ready(closedts_handle reading,
                                     const struct closedts_waiting *waiting,
                                     struct closedts_permit *permit,
                                     struct closedts_error *error);

// Starts to wait until the replica can serve the read. `closedts_timestamps_next` then gives what
// `closedts_range_check` would.
//
// Any thread. The caller releases `timestamps`.
closedts_code closedts_range_wait(const struct closedts_range *range,
                                  const struct closedts_read *read,
                                  closedts_handle *timestamps,
                                  struct closedts_error *error);

// For change feeds and backups: `closedts_timestamps_next` gives the lowest timestamp that the ranges
// can serve, each time that it rises. Check after this call which keys they hold. It fails with
// `CLOSEDTS_RANGE_CHANGED` before it gives a timestamp for any others.
//
// Any thread. The caller releases `timestamps`.
closedts_code closedts_node_watch(closedts_handle node,
                                  const uint64_t *ranges,
                                  size_t count,
                                  bool ignore_locks,
                                  closedts_handle *timestamps,
                                  struct closedts_error *error);

// Waits for the next timestamp of a wait or a watch.
//
// Any thread. It keeps no argument.
closedts_code closedts_timestamps_next(closedts_handle timestamps,
                                       const struct closedts_waiting *waiting,
                                       uint64_t *timestamp,
                                       struct closedts_error *error);

// For a bounded-staleness read: the newest timestamp that all the ranges can serve here, if it is not
// older than `oldest`.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_negotiate(closedts_handle node,
                                      const uint64_t *ranges,
                                      size_t count,
                                      uint64_t oldest,
                                      bool ignore_locks,
                                      uint64_t *timestamp,
                                      struct closedts_error *error);

// For routing: a timestamp that healthy followers can be expected to serve under a policy, or 0 unless
// the transport is ticking that.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_expected_closed(closedts_handle node,
                                            const char *policy,
                                            uint64_t *timestamp,
                                            struct closedts_error *error);

// The answer of `closedts explain`. It asks the transport, and blocks for up to 3 s if a sidecar
// hangs.
//
// Any thread. It keeps no argument.
closedts_code closedts_range_explain(const struct closedts_range *range,
                                     struct closedts_explanation *explanation,
                                     struct closedts_error *error);

// For a transaction, from its first timestamp. Keep it across retries.
//
// Any thread. It keeps no argument.
closedts_code closedts_uncertainty_of_transaction(uint64_t first,
                                                  uint64_t max_offset_nanos,
                                                  struct closedts_uncertainty *uncertainty,
                                                  struct closedts_error *error);

// For any other request that a node stamped with its clock, from the first stamp.
//
// Any thread. It keeps no argument.
closedts_code closedts_uncertainty_of_stamp(uint64_t node,
                                            uint64_t stamp,
                                            uint64_t max_offset_nanos,
                                            struct closedts_uncertainty *uncertainty,
                                            struct closedts_error *error);

// Adds a reading of a node's clock that was taken after the request began.
//
// Any thread, while no other uses what it changes. It keeps no argument.
closedts_code closedts_uncertainty_observe(struct closedts_uncertainty *uncertainty,
                                           uint64_t node,
                                           uint64_t reading,
                                           struct closedts_error *error);

// The request's read at a timestamp.
//
// Any thread. It keeps no argument.
closedts_code closedts_uncertainty_read_at(const struct closedts_uncertainty *uncertainty,
                                           uint64_t timestamp,
                                           struct closedts_read *read,
                                           struct closedts_error *error);

// The limits on the leaseholder, given its permit, or on a follower, given null.
//
// Any thread. It keeps no argument.
closedts_code closedts_uncertainty_limits(const struct closedts_uncertainty *uncertainty,
                                          const struct closedts_permit *permit,
                                          struct closedts_limits *limits,
                                          struct closedts_error *error);

// If a value is uncertain to a read, the timestamp to retry the read at, and otherwise 0. `written` is
// the local timestamp that is stored with the value.
//
// Any thread. It keeps no argument.
uint64_t closedts_limits_retry(struct closedts_limits limits,
                               uint64_t read,
                               uint64_t value,
                               uint64_t written);

// Has the read's timestamp closed in each of the ranges that cannot serve it yet.
//
// Any thread. The caller releases `request`.
closedts_code closedts_node_request(closedts_handle node,
                                    const uint64_t *ranges,
                                    size_t count,
                                    const struct closedts_read *read,
                                    closedts_handle *request,
                                    struct closedts_error *error);

// The same for a read of the present, whose timestamp comes from the leaseholders' clocks.
//
// Any thread. The caller releases `request`.
closedts_code closedts_node_request_present(closedts_handle node,
                                            const uint64_t *ranges,
                                            size_t count,
                                            bool ignore_locks,
                                            closedts_handle *request,
                                            struct closedts_error *error);

// Waits until this node can serve the read, and gives the timestamp to read at. Take the storage
// snapshot next, and confirm each range in it. After a failure, or a wait that is too long, send the
// read to the error's `node`.
//
// Any thread. It keeps no argument.
closedts_code closedts_request_ready(closedts_handle request,
                                     const struct closedts_waiting *waiting,
                                     uint64_t *timestamp,
                                     struct closedts_error *error);

// Checks that a range's state, as the storage snapshot has it, is of the generation that was asked
// about. It gives the read's uncertainty limits there.
//
// Any thread. It keeps no argument.
closedts_code closedts_request_confirm(closedts_handle request,
                                       const struct closedts_state *state,
                                       struct closedts_limits *limits,
                                       struct closedts_error *error);

// The same for a store with its own log format, which gives the index of the range's last split or
// merge.
//
// Any thread. It keeps no argument.
closedts_code closedts_request_confirm_own(closedts_handle request,
                                           uint64_t range,
                                           uint64_t reshaped,
                                           struct closedts_limits *limits,
                                           struct closedts_error *error);

// Asks again at the timestamp that `closedts_limits_retry` gave. Wait for the request again, and once
// it is served, for the clock to reach it.
//
// Any thread. It keeps no argument.
closedts_code closedts_request_retry(closedts_handle request,
                                     uint64_t timestamp,
                                     struct closedts_error *error);

// Has the node's follower reads go by the resolved timestamp. Call it before opening any replica. Each
// then resolves nothing until it is given its locks.
//
// Any thread. The caller releases `locks`.
closedts_code closedts_locks_new(closedts_handle node,
                                 closedts_handle *locks,
                                 struct closedts_error *error);

// Takes the place of `closedts_range_applied`, with what the commands did to locks. After
// `CLOSEDTS_LOCKS_UNKNOWN`, call `closedts_locks_set` with the same state.
//
// Any thread. It keeps no argument.
closedts_code closedts_locks_applied(closedts_handle locks,
                                     const struct closedts_range *range,
                                     const struct closedts_state *state,
                                     const struct closedts_lock *changes,
                                     size_t count,
                                     struct closedts_error *error);

// Gives a replica all of its locks, as they are in `state`: after it is opened, and after a snapshot.
//
// Any thread. It keeps no argument.
closedts_code closedts_locks_set(closedts_handle locks,
                                 const struct closedts_range *range,
                                 const struct closedts_state *state,
                                 const struct closedts_lock *all,
                                 size_t count,
                                 struct closedts_error *error);

// `closedts_locks_applied`, in place of `closedts_own_applied`.
//
// Any thread. It keeps no argument.
closedts_code closedts_locks_applied_own(closedts_handle locks,
                                         const struct closedts_own_range *range,
                                         uint64_t index,
                                         const struct closedts_lock *changes,
                                         size_t count,
                                         struct closedts_error *error);

// `closedts_locks_set`, for a store with its own log format. Call it after a split, a freeze, a thaw
// and a merge too.
//
// Any thread. It keeps no argument.
closedts_code closedts_locks_set_own(closedts_handle locks,
                                     const struct closedts_own_range *range,
                                     uint64_t index,
                                     const struct closedts_lock *all,
                                     size_t count,
                                     struct closedts_error *error);

// The record of a node that has never had a shared lease.
//
// Any thread. It keeps no argument.
closedts_code closedts_lease_record_new(uint64_t holder,
                                        struct closedts_lease_record *record,
                                        struct closedts_error *error);

// Applies a request to its record. Commit that, and then have every node observe it.
//
// Any thread, while no other uses what it changes. It keeps no argument.
closedts_code closedts_lease_record_apply(struct closedts_lease_record *record,
                                          const struct closedts_lease_request *request,
                                          struct closedts_error *error);

// Encodes a lease record, as every language does.
//
// Any thread. It keeps no argument.
closedts_code closedts_lease_record_encode(const struct closedts_lease_record *record,
                                           struct closedts_bytes *bytes,
                                           struct closedts_error *error);

// Reads a lease record that this release or an earlier one encoded.
//
// Any thread. It keeps no argument.
closedts_code closedts_lease_record_decode(const uint8_t *bytes,
                                           size_t length,
                                           struct closedts_lease_record *record,
                                           struct closedts_error *error);

// Whose record a request changes.
//
// Any thread. It keeps no argument.
closedts_code closedts_lease_request_holder(const struct closedts_lease_request *request,
                                            uint64_t *holder,
                                            struct closedts_error *error);

// Encodes a lease request, as every language does.
//
// Any thread. It keeps no argument.
closedts_code closedts_lease_request_encode(const struct closedts_lease_request *request,
                                            struct closedts_bytes *bytes,
                                            struct closedts_error *error);

// Reads a lease request that this release or an earlier one encoded.
//
// Any thread. It keeps no argument.
closedts_code closedts_lease_request_decode(const uint8_t *bytes,
                                            size_t length,
                                            struct closedts_lease_request *request,
                                            struct closedts_error *error);

// Encodes a lease, as every language does.
//
// Any thread. It keeps no argument.
closedts_code closedts_lease_encode(const struct closedts_lease *lease,
                                    struct closedts_bytes *bytes,
                                    struct closedts_error *error);

// Reads a lease that this release or an earlier one encoded.
//
// Any thread. It keeps no argument.
closedts_code closedts_lease_decode(const uint8_t *bytes,
                                    size_t length,
                                    struct closedts_lease *lease,
                                    struct closedts_error *error);

// Learns of any node's shared lease, once its record is committed. At each start, observe every record
// on disk.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_observe(closedts_handle node,
                                    const struct closedts_lease_record *record,
                                    struct closedts_error *error);

// A node's shared lease, if it is valid now.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_shared_lease(closedts_handle node,
                                         uint64_t holder,
                                         struct closedts_lease *lease,
                                         struct closedts_error *error);

// A lease of this node's for one range. Just after the transport starts, it blocks for up to 1.5 s while
// peers check the clock.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_range_lease(closedts_handle node,
                                        uint64_t duration_nanos,
                                        struct closedts_lease *lease,
                                        struct closedts_error *error);

// Opens a replica. A lease in the state is never resumed. Use a keeper or these calls on a node, and
// not both.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_open_own(closedts_handle node,
                                     const struct closedts_own_state *state,
                                     uint64_t id,
                                     const struct closedts_settings *settings,
                                     struct closedts_own_range *range,
                                     struct closedts_error *error);

// Says that this run's epoch lasts until then, once the store has committed that.
//
// Any thread. It keeps no argument.
closedts_code closedts_node_renew_epoch(closedts_handle node,
                                        uint64_t epoch,
                                        uint64_t expiration,
                                        struct closedts_error *error);

// Passes a write that applied to the transport's auditor. Splits need no such call.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_audit(const struct closedts_own_range *range,
                                 uint64_t index,
                                 uint64_t timestamp,
                                 struct closedts_error *error);

// Reports entries that changed neither the lease nor the range's keys. Like each report, it must wait
// until a storage snapshot would see the index.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_applied(const struct closedts_own_range *range,
                                   uint64_t index,
                                   struct closedts_error *error);

// Reports a new lease. `floor` is the range's, with the one that this entry carried, or for a takeover
// the last lease's final expiration.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_leased(const struct closedts_own_range *range,
                                  uint64_t index,
                                  const struct closedts_own_lease *lease,
                                  uint64_t floor,
                                  struct closedts_error *error);

// Reports a later expiration for the latest lease.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_renewed(const struct closedts_own_range *range,
                                   uint64_t index,
                                   uint64_t expiration,
                                   struct closedts_error *error);

// Reports a split, with the floor that its entry carried. The right side's log starts at
// `right_index`.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_split_off(const struct closedts_own_range *range,
                                     uint64_t index,
                                     uint64_t right_id,
                                     uint64_t right_index,
                                     uint64_t floor,
                                     struct closedts_own_range *right,
                                     struct closedts_error *error);

// Reports a freeze, with the floor that its entry carried.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_frozen(const struct closedts_own_range *range,
                                  uint64_t index,
                                  uint64_t floor,
                                  struct closedts_error *error);

// Reports the end of a freeze, once its merge can no longer apply.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_thawed(const struct closedts_own_range *range,
                                  uint64_t index,
                                  struct closedts_error *error);

// Reports a merge, with the right side's floor as of its freeze. That replica must have applied all of
// its log, and is removed.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_merged(const struct closedts_own_range *range,
                                  uint64_t index,
                                  const struct closedts_own_range *right,
                                  uint64_t floor,
                                  struct closedts_error *error);

// The last index that has been reported. A store with locks reads it before it asks about a read, and
// serves that only from a storage snapshot with no later merge.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_index(const struct closedts_own_range *range,
                                 uint64_t *index,
                                 struct closedts_error *error);

// Call this before a snapshot starts to replace the replica's data.
//
// Any thread. The caller finishes or releases `snapshot`.
closedts_code closedts_own_begin_snapshot(const struct closedts_own_range *range,
                                          closedts_handle *snapshot,
                                          struct closedts_error *error);

// Call this once the snapshot's data is visible.
//
// Any thread. It releases `snapshot`.
closedts_code closedts_own_snapshot_finish(closedts_handle snapshot,
                                           const struct closedts_own_state *state,
                                           struct closedts_error *error);

// As `closedts_range_write`.
//
// Any thread. The caller submits or releases `write`.
closedts_code closedts_own_write(const struct closedts_own_range *range,
                                 uint64_t timestamp,
                                 struct closedts_write *write,
                                 struct closedts_error *error);

// Call this before the write's entry is proposed. Entries may then reach the log in any order.
//
// Any thread. It releases `write`, and the caller places `entry`.
closedts_code closedts_write_submit(const struct closedts_write *write,
                                    struct closedts_submitted *entry,
                                    struct closedts_error *error);

// Stops closing and serving under this lease for good. The entry that starts the next lease must carry
// the floor.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_transfer(const struct closedts_own_range *range,
                                    uint64_t *floor,
                                    struct closedts_error *error);

// Call this before a split's entry is proposed.
//
// Any thread. The caller places `entry`.
closedts_code closedts_own_split(const struct closedts_own_range *range,
                                 struct closedts_submitted *entry,
                                 struct closedts_error *error);

// Call this on a merge's right side, before the freeze's entry is proposed.
//
// Any thread. The caller places `entry`.
closedts_code closedts_own_freeze(const struct closedts_own_range *range,
                                  struct closedts_submitted *entry,
                                  struct closedts_error *error);

// Call this on a merge's left side, before the merge's entry is proposed.
//
// Any thread. The caller places `entry`.
closedts_code closedts_own_merge(const struct closedts_own_range *range,
                                 struct closedts_submitted *entry,
                                 struct closedts_error *error);

// Call this before an entry that commits, aborts or raises locks is proposed. It applies only under
// the lease whose sequence this gives.
//
// Any thread. It keeps no argument.
closedts_code closedts_own_resolve_locks(const struct closedts_own_range *range,
                                         uint64_t *lease_sequence,
                                         struct closedts_error *error);

// Places the entry: it applies at this index or not at all.
//
// Any thread. It releases `entry`.
closedts_code closedts_submitted_at_index(closedts_handle entry,
                                          uint64_t index,
                                          struct closedts_error *error);

// Places the entry: it never reached the log, and never will. A timeout does not show that.
//
// Any thread. It releases `entry`.
closedts_code closedts_submitted_refused(closedts_handle entry, struct closedts_error *error);

// A router. It needs no node.
//
// Any thread. The caller releases `router`.
closedts_code closedts_router_new(closedts_handle *router, struct closedts_error *error);

// Says how far a node is.
//
// Any thread. It keeps no argument.
closedts_code closedts_router_set_round_trip(closedts_handle router,
                                             uint64_t node,
                                             uint64_t nanos,
                                             struct closedts_error *error);

// The node to try first: the nearest follower that is expected to serve the read, or else the
// leaseholder. Try the leaseholder next.
//
// Any thread. It keeps no argument.
closedts_code closedts_router_route(closedts_handle router,
                                    const struct closedts_placement *placement,
                                    const struct closedts_read *read,
                                    uint64_t *node,
                                    struct closedts_error *error);

// Says whether a follower served a read. One that keeps refusing is avoided for a while.
//
// Any thread. It keeps no argument.
closedts_code closedts_router_report(closedts_handle router,
                                     uint64_t node,
                                     uint64_t range,
                                     bool served,
                                     struct closedts_error *error);

// Nodes with ids from 1, and no file, port, thread or certificate. Time stands still until the test
// moves it. The policy "regional" lags by 3 s, and "global" leads.
//
// Any thread. The caller releases `cluster`.
closedts_code closedts_cluster_new(uint64_t nodes,
                                   closedts_handle *cluster,
                                   struct closedts_error *error);

// The current run of a node, or with `restart` a new one that has no replicas.
//
// Any thread. The caller releases `node`.
closedts_code closedts_cluster_node(closedts_handle cluster,
                                    uint64_t id,
                                    bool restart,
                                    closedts_handle *node,
                                    struct closedts_error *error);

// The true time.
//
// Any thread. It keeps no argument.
closedts_code closedts_cluster_now(closedts_handle cluster,
                                   uint64_t *now,
                                   struct closedts_error *error);

// Moves every clock on, with a tick at each 50 ms on the way. With 0, it only delivers the messages
// between nodes.
//
// Any thread. It keeps no argument.
closedts_code closedts_cluster_advance(closedts_handle cluster,
                                       uint64_t nanos,
                                       struct closedts_error *error);

// Every node closes what it can now, and all of that is delivered.
//
// Any thread. It keeps no argument.
closedts_code closedts_cluster_tick(closedts_handle cluster, struct closedts_error *error);

// Cuts these nodes off from the rest, in place of any earlier partition. With none, it heals.
//
// Any thread. It keeps no argument.
closedts_code closedts_cluster_partition(closedts_handle cluster,
                                         const uint64_t *side,
                                         size_t count,
                                         struct closedts_error *error);

// Whether both nodes are running, and on the same side of any partition.
//
// Any thread. It keeps no argument.
closedts_code closedts_cluster_is_connected(closedts_handle cluster,
                                            uint64_t one,
                                            uint64_t other,
                                            bool *is_connected,
                                            struct closedts_error *error);

// Stops a node's transport without a word.
//
// Any thread. It keeps no argument.
closedts_code closedts_cluster_crash(closedts_handle cluster,
                                     uint64_t id,
                                     struct closedts_error *error);

// Moves one node's clocks ahead of the others'.
//
// Any thread. It keeps no argument.
closedts_code closedts_cluster_drift_clock(closedts_handle cluster,
                                           uint64_t id,
                                           uint64_t nanos,
                                           struct closedts_error *error);

// Adds or changes a policy, which leads the clock if the offset is positive and otherwise lags.
//
// Any thread. It keeps no argument.
closedts_code closedts_cluster_set_policy(closedts_handle cluster,
                                          const char *name,
                                          int64_t offset_nanos,
                                          struct closedts_error *error);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* CLOSEDTS_H */
