//! A write to a socket whose peer has gone raises SIGPIPE. A Rust program ignores that, but it ends
//! one in C or Go, and a sidecar's death must never take the store with it.

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

/// The threads that `start` starts, and theirs in turn, inherit a mask that blocks SIGPIPE.
pub(crate) fn with_sigpipe_blocked<T>(start: impl FnOnce() -> T) -> T {
    let before = SigSet::from(Signal::SIGPIPE).thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let started = start();
    before.and_then(|before| before.thread_set_mask()).expect("the arguments are valid");
    started
}
