//! Objects that the library stores. A handle names a slot and that slot's generation, so one that has
//! been released is refused, even while another thread is releasing it.
//!
//! An *exclusive* object is used by one call at a time, which marks its slot busy. A *shared* one is used
//! by any number, which write nothing that other threads read often.

mod hazards;

use std::{
    any::Any,
    cell::{RefCell, UnsafeCell},
    sync::{
        LazyLock,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    thread,
};

use closedts_bindings::{Code, Failure, Host};
use closedts_node::Write;
use closedts_wire::{Arena, limits};
use parking_lot::Mutex;

use crate::{
    call::{call, closedts_error},
    pointers::Out,
};

/// Names an object of the library's, until it is released. 0 names none.
pub type closedts_handle = u64;

// | generation: 36 bits | is shared | is busy, in a slot only | slot: 26 bits |
const SLOT_MASK: u64 = limits::TABLE_RANGES as u64 - 1;
const BUSY: u64 = SLOT_MASK + 1;
const SHARED: u64 = BUSY << 1;
const GENERATION: u64 = SHARED << 1;
/// Free slots that a thread keeps to itself.
const CACHED: usize = 64;

static SLOTS: LazyLock<Arena<Slot>> = LazyLock::new(Arena::default);
static FREE: Mutex<Free> = Mutex::new(Free { handles: Vec::new(), used: 0 });

thread_local!(static CACHE: RefCell<Cache> = const { RefCell::new(Cache(Vec::new())) });

pub(crate) enum Object {
    /// Apart from the rest, so that a write allocates nothing.
    Write(Write<'static>),
    Exclusive(Box<dyn Any + Send>),
    /// Apart from the rest, so that a read pays for no downcast.
    Node(Box<Host>),
    Shared(Box<dyn Any + Send + Sync>),
}

#[derive(Default)]
#[repr(align(128))] // Or two threads' writes would share a cache line.
struct Slot {
    /// The object's handle, perhaps with `BUSY`, or 0 while there is none.
    handle: AtomicU64,
    object: UnsafeCell<Option<Object>>,
}

// SAFETY: `handle` and the hazards order every use of `object`, and only `Sync` ones are shared.
unsafe impl Sync for Slot {}

/// Free slots, each as its last handle.
struct Free {
    handles: Vec<u64>,
    /// How many slots have ever been used.
    used: u64,
}

struct Cache(Vec<u64>);

/// The sole use of an object. Dropping it gives the object back, or frees its slot if it has been taken.
struct Claim(&'static Slot, closedts_handle);

#[inline(always)]
pub(crate) fn insert(object: Object) -> Result<closedts_handle, Failure> {
    let cached = CACHE.try_with(|cache| cache.borrow_mut().0.pop()).ok().flatten();
    let last = cached.map_or_else(take_free, Ok)?;
    let is_shared = matches!(object, Object::Node(_) | Object::Shared(_));
    let handle = ((last & !SHARED) + GENERATION) | if is_shared { SHARED } else { 0 };
    let slot = SLOTS.get((handle & SLOT_MASK) as u32);
    // SAFETY: the slot is free, so no call gets past its handle until the store below.
    unsafe { slot.object.get().write(Some(object)) };
    slot.handle.store(handle, Release);
    Ok(handle)
}

pub(crate) fn insert_exclusive(object: impl Any + Send) -> Result<closedts_handle, Failure> {
    insert(Object::Exclusive(Box::new(object)))
}

pub(crate) fn insert_shared(object: impl Any + Send + Sync) -> Result<closedts_handle, Failure> {
    insert(Object::Shared(Box::new(object)))
}

/// `act` may take the object, which releases the handle.
#[inline(always)]
pub(crate) fn with_object<T>(
    handle: closedts_handle,
    act: impl FnOnce(&mut Option<Object>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let claim = (handle & SHARED == 0).then(|| Claim::of(handle)).flatten().ok_or_else(unknown)?;
    // SAFETY: the claim is the only one, and an exclusive object is reached in no other way.
    act(unsafe { &mut *claim.0.object.get() })
}

pub(crate) fn with_exclusive<O: Any, T>(
    handle: closedts_handle,
    act: impl FnOnce(&mut O) -> Result<T, Failure>,
) -> Result<T, Failure> {
    with_object(handle, |object| match object {
        Some(Object::Exclusive(object)) => act(object.downcast_mut().ok_or_else(unknown)?),
        _ => Err(unknown()),
    })
}

/// Releases the handle, if it is of that type.
pub(crate) fn take<O: Any>(handle: closedts_handle) -> Result<O, Failure> {
    with_object(handle, |object| {
        match object.take_if(|object| matches!(object, Object::Exclusive(any) if any.is::<O>())) {
            Some(Object::Exclusive(object)) => {
                object.downcast().map(|object| *object).map_err(|_| unknown())
            }
            _ => Err(unknown()),
        }
    })
}

#[inline(always)]
pub(crate) fn with_node<T>(
    handle: closedts_handle,
    act: impl FnOnce(&Host) -> Result<T, Failure>,
) -> Result<T, Failure> {
    look_at(
        handle,
        |object| if let Object::Node(host) = object { act(host) } else { Err(unknown()) },
    )
}

#[inline]
pub(crate) fn with_shared<O: Any, T>(
    handle: closedts_handle,
    act: impl FnOnce(&O) -> Result<T, Failure>,
) -> Result<T, Failure> {
    look_at(handle, |object| match object {
        Object::Shared(object) => act(object.downcast_ref().ok_or_else(unknown)?),
        _ => Err(unknown()),
    })
}

#[inline(always)]
fn look_at<T>(
    handle: closedts_handle,
    act: impl FnOnce(&Object) -> Result<T, Failure>,
) -> Result<T, Failure> {
    // Before the slot is read: a release either is seen here, or sees the hazard and waits.
    let _hazard = hazards::protect(handle);
    let slot = slot_of(handle)
        .filter(|slot| handle & (SHARED | BUSY) == SHARED && slot.handle.load(Acquire) == handle);
    // SAFETY: a shared object is never changed, and is not taken while the hazard lasts.
    act(slot.and_then(|slot| unsafe { &*slot.object.get() }.as_ref()).ok_or_else(unknown)?)
}

/// Releases any handle, once the calls that are using it have returned. A second release is an error.
/// Releasing a write gives it up, and releasing a node stops its transport.
///
/// Any thread. The handle is no longer the caller's.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_release(
    handle: closedts_handle,
    error: Out<'_, closedts_error>,
) -> Code {
    call(error, || {
        let claim = Claim::of(handle).ok_or_else(unknown)?;
        if handle & SHARED != 0 {
            hazards::wait_for(handle);
        }
        // SAFETY: the claim is the only one, and it has turned away every call that the wait did not outlast.
        drop(unsafe { &mut *claim.0.object.get() }.take());
        Ok(())
    })
}

impl Claim {
    #[inline(always)]
    fn of(handle: closedts_handle) -> Option<Self> {
        let slot = slot_of(handle).filter(|_| handle != 0 && handle & BUSY == 0)?;
        loop {
            match slot.handle.compare_exchange(handle, handle | BUSY, Acquire, Relaxed) {
                Ok(_) => return Some(Self(slot, handle)),
                // No call keeps a claim while it waits.
                Err(found) if found == handle | BUSY => thread::yield_now(),
                Err(_) => return None,
            }
        }
    }
}

impl Drop for Claim {
    #[inline(always)]
    fn drop(&mut self) {
        let Self(slot, handle) = *self;
        // SAFETY: only the claim's holder changes the object, and it is done.
        let is_taken = unsafe { &*slot.object.get() }.is_none();
        slot.handle.store(if is_taken { 0 } else { handle }, Release);
        // A slot is retired before its generation could wrap and revive an old handle.
        if is_taken && handle.checked_add(GENERATION).is_some() {
            let keep = |cache: &RefCell<Cache>| {
                let Cache(handles) = &mut *cache.borrow_mut();
                (handles.len() < CACHED).then(|| handles.push(handle))
            };
            if CACHE.try_with(keep).ok().flatten().is_none() {
                FREE.lock().handles.push(handle);
            }
        }
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        FREE.lock().handles.append(&mut self.0);
    }
}

#[inline(always)]
fn slot_of(handle: closedts_handle) -> Option<&'static Slot> {
    SLOTS.peek((handle & SLOT_MASK) as u32)
}

#[cold]
fn take_free() -> Result<u64, Failure> {
    let Free { handles, used } = &mut *FREE.lock();
    let fresh = || (*used <= SLOT_MASK).then(|| std::mem::replace(used, *used + 1));
    let full = || Failure::new(Code::Busy, format!("{} handles are open", limits::TABLE_RANGES));
    handles.pop().or_else(fresh).ok_or_else(full)
}

#[cold]
pub(crate) fn unknown() -> Failure {
    Failure::invalid("the handle has been released, or is not of the kind that the call needs")
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier, atomic::AtomicBool};

    use super::*;

    struct Watched(Arc<AtomicBool>);

    impl Drop for Watched {
        fn drop(&mut self) {
            assert!(!self.0.swap(true, Relaxed), "it was dropped twice");
        }
    }

    #[test]
    fn a_release_races_uses_and_other_releases_and_wins_once() {
        for round in 0..2000 {
            let (dropped, start) = (Arc::<AtomicBool>::default(), Barrier::new(3));
            let object = Watched(dropped.clone());
            let handle =
                if round % 2 == 0 { insert_shared(object) } else { insert_exclusive(object) }
                    .unwrap();
            let is_alive = || {
                thread::yield_now();
                Ok(assert!(!dropped.load(Relaxed), "it was dropped while in use"))
            };
            let released = thread::scope(|scope| {
                let releases = [(); 2]
                    .map(|()| scope.spawn(|| (start.wait(), closedts_release(handle, None)).1));
                start.wait();
                while with_shared(handle, |_: &Watched| is_alive())
                    .or_else(|_| with_exclusive(handle, |_: &mut Watched| is_alive()))
                    .is_ok()
                {}
                releases.map(|release| release.join().unwrap())
            });
            assert!(
                released.contains(&Code::Ok)
                    && released.contains(&Code::InvalidArgument)
                    && dropped.load(Relaxed)
            );
        }
    }
}
