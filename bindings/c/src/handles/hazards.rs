//! Hazard pointers: each thread says which shared objects it is using, and a release waits until none is.
//!
//! Saying so must be ordered before the thread's look at the object. A fence there would keep the
//! processor from overlapping one check's cache misses with the next one's, and make checks of a large
//! table five times slower. So the release, which is rare, has the kernel run the fence on every thread.

use std::{
    cell::Cell,
    sync::{
        LazyLock,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release, SeqCst},
            compiler_fence, fence,
        },
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::thread::{MembarrierCommand, membarrier};

/// The most shared objects that one call uses at a time, such as a keeper and a range's node.
const DEPTH: usize = 3;

/// Every thread's. They are never freed, and a thread that ends leaves its own for the next.
static ALL: Mutex<Vec<&'static Hazards>> = Mutex::new(Vec::new());
static UNUSED: Mutex<Vec<&'static Hazards>> = Mutex::new(Vec::new());
static KERNEL_FENCES: LazyLock<bool> =
    LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());

thread_local! {
    /// It has no destructor, so reading it is one load.
    static OWN: Cell<Option<&'static Hazards>> = const { Cell::new(None) };
    static GIVE_BACK: GiveBack = const { GiveBack };
}

#[repr(align(128))] // Or two threads' checks would share a cache line.
struct Hazards {
    /// 0 where there is none.
    handles: [AtomicU64; DEPTH],
    kernel_fences: bool,
}

pub(super) struct Hazard(&'static AtomicU64);

struct GiveBack;

#[inline(always)]
pub(super) fn protect(handle: u64) -> Hazard {
    let own = OWN.get().unwrap_or_else(enrol);
    let free =
        own.handles.iter().find(|hazard| hazard.load(Relaxed) == 0).expect("no call uses more");
    free.store(handle, Relaxed);
    if own.kernel_fences {
        compiler_fence(SeqCst)
    } else {
        fence(SeqCst)
    }
    Hazard(free)
}

/// Call this once the handle is refused to new calls.
pub(super) fn wait_for(handle: u64) {
    fence(SeqCst);
    if *KERNEL_FENCES {
        membarrier(MembarrierCommand::PrivateExpedited).expect("the process has registered for it");
    }
    let all = ALL.lock().clone();
    for hazard in all.iter().flat_map(|hazards| &hazards.handles) {
        while hazard.load(Acquire) == handle {
            thread::sleep(Duration::from_micros(50));
        }
    }
}

#[cold]
fn enrol() -> &'static Hazards {
    let unused = UNUSED.lock().pop();
    let own = unused.unwrap_or_else(|| {
        let new: &Hazards = Box::leak(Box::new(Hazards {
            handles: Default::default(),
            kernel_fences: *KERNEL_FENCES,
        }));
        ALL.lock().push(new);
        new
    });
    OWN.set(Some(own));
    // It fails in a thread that is already ending, whose hazards are then not used again.
    _ = GIVE_BACK.try_with(|_| ());
    own
}

impl Drop for Hazard {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

impl Drop for GiveBack {
    fn drop(&mut self) {
        UNUSED.lock().extend(OWN.take());
    }
}
