//! Rust values that the caller stores, and may copy: they own nothing, and need no release.

use std::mem::{MaybeUninit, needs_drop};

use closedts_bindings::Failure;
use closedts_node::{
    Command, Lease, LeaseRecord, LeaseRequest, Permit, Range, RangeState, Uncertainty,
    own::OwnRange,
};

use crate::{
    handles::{self, closedts_handle},
    pointers::given,
};

/// A range's replicated state. Keep it with the data, and send it in snapshots, in its encoding.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct closedts_state {
    /// Private.
    pub opaque: [MaybeUninit<u64>; 22],
}

/// The library's part of one entry in a range's log.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct closedts_command {
    /// Private.
    pub opaque: [MaybeUninit<u64>; 14],
}

/// A lease, to acquire or to transfer to.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct closedts_lease {
    /// Private.
    pub opaque: [MaybeUninit<u64>; 5],
}

/// One node's shared lease, which the store replicates.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct closedts_lease_record {
    /// Private.
    pub opaque: [MaybeUninit<u64>; 48],
}

/// A change to a lease record.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct closedts_lease_request {
    /// Private.
    pub opaque: [MaybeUninit<u64>; 7],
}

/// How far above its timestamp a request may find values that were written before it began.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct closedts_uncertainty {
    /// Private.
    pub opaque: [MaybeUninit<u64>; 6],
}

/// Proof that the leaseholder may serve a read.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct closedts_permit {
    /// Private.
    pub opaque: [MaybeUninit<u64>; 3],
}

/// This node's replica of a range. It refuses everything once the replica is removed or the node is released.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct closedts_range {
    /// Its node. Do not change it.
    pub node: closedts_handle,
    /// Private.
    pub opaque: [MaybeUninit<u64>; 3],
}

/// The same, for a store with leases and a log format of its own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct closedts_own_range {
    /// For its reads, its settings and its removal. Do not change it.
    pub range: closedts_range,
    /// Private.
    pub opaque: [MaybeUninit<u64>; 3],
}

/// A C struct whose first word is a tag, so that one that was zeroed or is of another type is refused.
pub(crate) trait Value: Sized {
    type Inner;

    fn new(inner: Self::Inner) -> Self;
    fn get(value: Option<&Self>) -> Result<&Self::Inner, Failure>;
    fn get_mut(value: Option<&mut Self>) -> Result<&mut Self::Inner, Failure>;
}

macro_rules! values {
    ($($outer:ident($inner:ty) = $tag:literal;)*) => {$(
        const _: () = assert!(!needs_drop::<$inner>(), "a copy of its bytes is a clone");

        impl Value for $outer {
            type Inner = $inner;

            #[inline(always)]
            fn new(inner: $inner) -> Self {
                Self { opaque: words(Tagged(TAG + $tag, inner)) }
            }

            #[inline(always)]
            fn get(value: Option<&Self>) -> Result<&$inner, Failure> {
                let words = &given(value)?.opaque;
                check_tag(words[0], TAG + $tag, stringify!($outer))?;
                // SAFETY: the tag shows that `new` wrote these words, which the caller may only copy.
                Ok(unsafe { &(*words.as_ptr().cast::<Tagged<$inner>>()).1 })
            }

            #[inline(always)]
            fn get_mut(value: Option<&mut Self>) -> Result<&mut $inner, Failure> {
                let words = &mut given(value)?.opaque;
                check_tag(words[0], TAG + $tag, stringify!($outer))?;
                // SAFETY: as in `get`.
                Ok(unsafe { &mut (*words.as_mut_ptr().cast::<Tagged<$inner>>()).1 })
            }
        }
    )*};
}

values! {
    closedts_state(RangeState) = 1;
    closedts_command(Command) = 2;
    closedts_lease(Lease) = 3;
    closedts_lease_record(LeaseRecord) = 4;
    closedts_lease_request(LeaseRequest) = 5;
    closedts_uncertainty(Uncertainty) = 6;
    closedts_permit(Permit) = 7;
}

const TAG: u64 = 0xC105_ED75_7A66_ED00;

#[repr(C)]
struct Tagged<T>(u64, T);

/// The value's bytes. It is never dropped.
#[inline(always)]
fn words<T, const N: usize>(value: T) -> [MaybeUninit<u64>; N] {
    const { assert!(size_of::<T>() <= 8 * N && align_of::<T>() <= 8, "the C struct is too small") };
    let mut words = [MaybeUninit::uninit(); N];
    // SAFETY: it fits and is aligned, as asserted above.
    unsafe { words.as_mut_ptr().cast::<T>().write(value) };
    words
}

#[inline(always)]
fn check_tag(word: MaybeUninit<u64>, tag: u64, name: &str) -> Result<(), Failure> {
    // SAFETY: the header binds the caller to pass a value that is initialised, if only with zeros.
    if unsafe { word.assume_init() } == tag { Ok(()) } else { Err(not_made(name)) }
}

#[cold]
fn not_made(name: &str) -> Failure {
    Failure::invalid(format!("the {name} was not made by the library"))
}

/// A `Range` owns nothing but a count of its node's state. These structs hold its bytes without that
/// count, and the node's handle stands in for it. So they need no release, and a check costs no count.
impl closedts_range {
    /// `range` must be of the node that the handle names.
    pub(crate) fn new(node: closedts_handle, range: &Range) -> Self {
        Self { node, opaque: uncounted(range) }
    }

    #[inline(always)]
    pub(crate) fn with<T>(
        range: Option<&Self>,
        act: impl FnOnce(&Range) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Self { node, opaque } = given(range)?;
        // SAFETY: a live node's handle shows that `new` wrote these words, and keeps what they point to alive.
        handles::with_node(*node, |_| act(unsafe { &*opaque.as_ptr().cast() }))
    }
}

impl closedts_own_range {
    pub(crate) fn new(node: closedts_handle, own: &OwnRange) -> Result<Self, Failure> {
        let removed = || Failure::from(closedts_node::Unavailable::NoReplica);
        let range = handles::with_node(node, |host| host.node.range(own.id()).ok_or_else(removed))?;
        Ok(Self { range: closedts_range::new(node, &range), opaque: uncounted(own) })
    }

    #[inline(always)]
    pub(crate) fn with<T>(
        own: Option<&Self>,
        act: impl FnOnce(&OwnRange) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let Self { range, opaque } = given(own)?;
        // SAFETY: as for `closedts_range`.
        handles::with_node(range.node, |_| act(unsafe { &*opaque.as_ptr().cast() }))
    }
}

fn uncounted<T>(handle: &T) -> [MaybeUninit<u64>; 3] {
    // SAFETY: the copy is never dropped, and is used only by reference.
    words(unsafe { std::ptr::read(handle) })
}
