//! What every call does around its work: it stops a panic, and turns a failure into a code.

use std::{
    any::Any,
    ffi::c_char,
    panic::{AssertUnwindSafe, catch_unwind},
};

use closedts_bindings::{Code, Failure};

use crate::pointers::{Out, Text, fixed_text, given};

/// Why a call failed. It is written only then.
#[repr(C)]
pub struct closedts_error {
    /// What the call returned.
    pub code: Code,
    /// Whether `range` is set.
    pub has_range: bool,
    /// Whether `node` is set.
    pub has_node: bool,
    /// The range that is in the way, in a call about several.
    pub range: u64,
    /// The leaseholder.
    pub node: u64,
    /// The newest timestamp that the replica can serve, if the code says so.
    pub timestamp: u64,
    /// A LAI that will suffice, if the code says so.
    pub lai: u64,
    /// For a person, in UTF-8.
    pub message: [c_char; 344],
}

#[inline(always)]
pub(crate) fn call(
    error: Out<'_, closedts_error>,
    work: impl FnOnce() -> Result<(), Failure>,
) -> Code {
    // No lock of the library's is poisoned, and a handle that was in use is given back while unwinding.
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => Code::Ok,
        Ok(Err(failure)) => report(failure, error),
        Err(panic) => report(panicked(panic), error),
    }
}

/// For a call with one result. Its pointer is checked first, so that no result is lost.
#[inline(always)]
pub(crate) fn give<T>(
    out: Out<'_, T>,
    error: Out<'_, closedts_error>,
    work: impl FnOnce() -> Result<T, Failure>,
) -> Code {
    call(error, || {
        given(out)?.write(work()?);
        Ok(())
    })
}

#[cold]
#[inline(never)]
fn report(failure: Failure, error: Out<'_, closedts_error>) -> Code {
    let Failure { code, message, range, node, timestamp, lai } = failure;
    if let Some(error) = error {
        error.write(closedts_error {
            code,
            has_range: range.is_some(),
            has_node: node.is_some(),
            range: range.unwrap_or_default().0,
            node: node.unwrap_or_default().0,
            timestamp: timestamp.0,
            lai: lai.0,
            message: fixed_text(&message),
        });
    }
    code
}

#[cold]
fn panicked(panic: Box<dyn Any + Send>) -> Failure {
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or(panic.downcast_ref::<&str>().copied());
    Failure::new(Code::Panic, message.unwrap_or("the library panicked"))
}

/// Has the library log to standard error from now on. `filter` is a level, such as "warn". It logs
/// nothing otherwise.
///
/// Any thread, once in a process. It keeps no argument.
#[unsafe(no_mangle)]
pub extern "C" fn closedts_log_to_stderr(filter: Text, error: Out<'_, closedts_error>) -> Code {
    call(error, || closedts_bindings::log_to_stderr(filter.str()?))
}
