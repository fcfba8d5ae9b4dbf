//! Failures as exceptions, and Python's numbers as durations.

use std::time::Duration;

use closedts_bindings::Failure;
use pyo3::{prelude::*, sync::PyOnceLock};

/// Any of the library's errors converts to this, and this to an exception.
pub(crate) struct Raised(pub(crate) Box<Failure>);

pub(crate) type Result<T> = std::result::Result<T, Raised>;

impl<E: Into<Failure>> From<E> for Raised {
    fn from(error: E) -> Self {
        Self(Box::new(error.into()))
    }
}

impl From<Raised> for PyErr {
    fn from(Raised(failure): Raised) -> Self {
        static NEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let Failure { code, message, range, node, timestamp, lai } = *failure;
        let details =
            (code as i32, message, range.map(|id| id.0), node.map(|id| id.0), timestamp.0, lai.0);
        Python::attach(|py| {
            let error =
                NEW.import(py, "closedts.errors", "_new").and_then(|new| new.call1(details));
            error.map_or_else(|failed| failed, Self::from_value)
        })
    }
}

pub(crate) fn duration(seconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(seconds)
        .map_err(|_| Failure::invalid(format!("{seconds} is not a number of seconds")).into())
}

/// For an object that a call has used up.
pub(crate) fn used_up(what: &str) -> Raised {
    Failure::invalid(format!("the {what} has already been ended")).into()
}
