//! How any wait is waited for: not at all, on this thread, or on an event loop.

use std::{
    ffi::c_int,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use closedts_bindings::{Code, Failure, Poller, block};

use crate::{
    call::{closedts_error, give},
    handles::{closedts_handle, insert_shared, with_shared},
    pointers::{Out, Room},
};

/// How to wait. A call that is given null only looks. Whichever it is, the call gives
/// `CLOSEDTS_PENDING` if what it awaits has not happened, and may be made again.
#[repr(C)]
pub struct closedts_waiting {
    /// If not 0, the call does not block, and this poller gives `token` when it is worth making again.
    pub poller: closedts_handle,
    /// Any number of the caller's.
    pub token: u64,
    /// Without a poller, the call blocks for at most this long.
    pub timeout_nanos: u64,
}

/// None while it is pending. `poll` fails by itself only for a bad handle, and holds none while this sleeps.
pub(crate) fn wait<T>(
    waiting: Option<&closedts_waiting>,
    mut poll: impl FnMut(&mut Context<'_>) -> Result<Poll<Result<T, Failure>>, Failure>,
) -> Result<Option<T>, Failure> {
    let mut poll = |context: &mut Context<'_>| {
        poll(context).unwrap_or_else(|failure| Poll::Ready(Err(failure)))
    };
    let polled = match waiting {
        None => poll(&mut Context::from_waker(Waker::noop())),
        Some(&closedts_waiting { poller: 0, timeout_nanos, .. }) => {
            block(Duration::from_nanos(timeout_nanos), poll)
        }
        Some(&closedts_waiting { poller, token, .. }) => {
            let waker = with_shared(poller, |poller: &Arc<Poller>| Ok(poller.waker(token)))?;
            poll(&mut Context::from_waker(&waker))
        }
    };
    match polled {
        Poll::Ready(outcome) => outcome.map(Some),
        Poll::Pending => Ok(None),
    }
}

/// Something for an event loop to wait on, for any number of waits.
///
/// Any thread. The caller releases `poller`.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_poller_new(
    poller: Out<'_, closedts_handle>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(poller, error, || insert_shared(Poller::new()?))
}

/// A file descriptor that is readable while the poller has tokens.
///
/// Any thread. The descriptor stays the poller's: neither read nor close it.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_poller_descriptor(
    poller: closedts_handle,
    descriptor: Out<'_, c_int>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(descriptor, error, || with_shared(poller, |poller: &Arc<Poller>| Ok(poller.descriptor())))
}

/// Takes up to `capacity` of the tokens whose calls are worth making again. It does not block.
///
/// Any thread. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_poller_take(
    poller: closedts_handle,
    mut tokens: Room<u64>,
    capacity: usize,
    count: Out<'_, usize>,
    error: Out<'_, closedts_error>,
) -> Code {
    give(count, error, || {
        let room = tokens.slice(capacity)?;
        let taken = with_shared(poller, |poller: &Arc<Poller>| Ok(poller.take(capacity)))?;
        room.iter_mut().zip(&taken).for_each(|(place, &token)| _ = place.write(token));
        Ok(taken.len())
    })
}
