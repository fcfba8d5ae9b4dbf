//! What the caller passes. The header binds each pointer to be null or valid for the length of the call.
//! Most are therefore taken as `Option<&T>`, which has a pointer's layout.

use std::{
    ffi::{CStr, OsStr, c_char},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use closedts_bindings::Failure;

/// Where the caller wants a result. It need not be initialised.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// A zero-terminated string of the caller's.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text(*const c_char);

/// The first of some items of the caller's, whose count comes beside it.
#[repr(transparent)]
pub struct Items<T>(*const T);

/// The same, for the library to fill.
#[repr(transparent)]
pub struct Room<T>(*mut T);

#[inline(always)]
pub(crate) fn given<T>(pointer: Option<T>) -> Result<T, Failure> {
    pointer.ok_or_else(null)
}

#[cold]
fn null() -> Failure {
    Failure::invalid("a pointer is null")
}

impl Text {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn str(&self) -> Result<&str, Failure> {
        self.c_str()?.to_str().map_err(|_| Failure::invalid("a string is not UTF-8"))
    }

    pub(crate) fn path(&self) -> Result<&Path, Failure> {
        Ok(OsStr::from_bytes(self.c_str()?.to_bytes()).as_ref())
    }

    fn c_str(&self) -> Result<&CStr, Failure> {
        // SAFETY: only a caller makes a `Text`, and it is a terminated string unless it is null.
        given((!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }))
    }
}

impl<T> Items<T> {
    /// `count` must be the one that the caller gave beside it.
    #[inline]
    pub(crate) fn slice(&self, count: usize) -> Result<&[T], Failure> {
        match count {
            0 => Ok(&[]),
            // SAFETY: only a caller makes an `Items`, and it points at that many unless it is null.
            _ => given(
                (!self.0.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.0, count) }),
            ),
        }
    }
}

impl<T> Room<T> {
    /// `count` must be the one that the caller gave beside it.
    #[inline]
    pub(crate) fn slice(&mut self, count: usize) -> Result<&mut [MaybeUninit<T>], Failure> {
        match count {
            0 => Ok(&mut []),
            // SAFETY: as for `Items`. The items may be uninitialised, and the type says so.
            _ => given(
                (!self.0.is_null())
                    .then(|| unsafe { std::slice::from_raw_parts_mut(self.0.cast(), count) }),
            ),
        }
    }
}

/// A terminated copy of as much of the text as fits, cut between two characters.
pub(crate) fn fixed_text<const N: usize>(text: &str) -> [c_char; N] {
    let mut fixed = [0; N];
    copy_text(text, fixed.len(), |at, byte| fixed[at] = byte);
    fixed
}

/// As `snprintf` does: it writes what fits with a terminator, and gives the whole length.
pub(crate) fn write_text(
    text: &str,
    mut buffer: Room<c_char>,
    capacity: usize,
    length: Out<'_, usize>,
) -> Result<(), Failure> {
    let (length, buffer) = (given(length)?, buffer.slice(capacity)?);
    copy_text(text, capacity, |at, byte| _ = buffer[at].write(byte));
    length.write(text.len());
    Ok(())
}

fn copy_text(text: &str, capacity: usize, mut put: impl FnMut(usize, c_char)) {
    let fitting = text[..text.floor_char_boundary(capacity.saturating_sub(1))].bytes().chain([0]);
    fitting.take(capacity).enumerate().for_each(|(at, byte)| put(at, byte as c_char));
}
