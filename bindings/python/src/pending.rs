//! Every wait, as one class that a thread or asyncio can wait for.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use closedts_bindings::{Code, Failure, block};
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*};

use crate::error::{Raised, Result, duration};

/// How long a blocked thread may take to notice Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// A result, which becomes a Python object once the interpreter is held again.
type Outcome = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;
type Polled<T> = Poll<std::result::Result<T, Failure>>;
type Poller = dyn FnMut(&mut Context<'_>) -> Polled<Outcome> + Send;
type Late = dyn Fn() -> std::result::Result<u64, Failure> + Send + Sync;

/// Something that has yet to happen. Call `wait`, or await it, from one thread or task. It gives its
/// result once, and one that happens many times is iterated.
#[pyclass(frozen, generic, module = "closedts")]
pub(crate) struct Pending {
    poll: Mutex<Box<Poller>>,
    /// What a wait that has timed out gives.
    late: Box<Late>,
}

#[pyclass(frozen, name = "_Poller", module = "closedts")]
pub(crate) struct LoopPoller(Arc<closedts_bindings::Poller>);

impl Pending {
    pub(crate) fn new<T: for<'py> IntoPyObject<'py> + Send + 'static>(
        mut poll: impl FnMut(&mut Context<'_>) -> Polled<T> + Send + 'static,
    ) -> Self {
        let outcome = |result: T| Box::new(|py: Python<'_>| result.into_py_any(py)) as Outcome;
        Self {
            poll: Mutex::new(Box::new(move |context| poll(context).map_ok(outcome))),
            late: Box::new(|| Err(Failure::pending())),
        }
    }

    pub(crate) fn or_when_late(
        self,
        late: impl Fn() -> std::result::Result<u64, Failure> + Send + Sync + 'static,
    ) -> Self {
        Self { late: Box::new(late), ..self }
    }

    /// None if it timed out.
    fn block(
        &self,
        py: Python<'_>,
        timeout: Duration,
    ) -> PyResult<Option<std::result::Result<Outcome, Failure>>> {
        let start = Instant::now();
        loop {
            let slice = timeout.saturating_sub(start.elapsed()).min(SIGNAL_CHECK);
            match py.detach(|| block(slice, |context| self.poll.lock()(context))) {
                Poll::Ready(outcome) => return Ok(Some(outcome)),
                Poll::Pending if start.elapsed() >= timeout => return Ok(None),
                Poll::Pending => py.check_signals()?,
            }
        }
    }
}

#[pymethods]
impl Pending {
    /// Blocks for at most so many seconds, with the interpreter released. It may be called again after a timeout.
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        match self.block(py, timeout.map_or(Ok(Duration::MAX), duration)?)? {
            Some(outcome) => outcome.map_err(Raised::from)?(py),
            None => (self.late)().map_err(Raised::from)?.into_py_any(py),
        }
    }

    /// The same, on asyncio.
    #[pyo3(signature = (timeout = None))]
    fn wait_async<'py>(
        this: &Bound<'py, Self>,
        timeout: Option<f64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("closedts._asyncio")?.call_method1("wait", (this, timeout))
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        Self::wait_async(this, None)?.call_method0("__await__")
    }

    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        match self.block(py, Duration::MAX)? {
            Some(Err(failure)) if failure.code == Code::Ended => Ok(None),
            outcome => outcome.map(|outcome| outcome.map_err(Raised::from)?(py)).transpose(),
        }
    }

    fn __aiter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __anext__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("closedts._asyncio")?.call_method1("wait_for_item", (this,))
    }

    fn _poll(
        &self,
        py: Python<'_>,
        poller: &LoopPoller,
        token: u64,
    ) -> PyResult<Option<(Py<PyAny>,)>> {
        let polled = self.poll.lock()(&mut Context::from_waker(&poller.0.waker(token)));
        let Poll::Ready(outcome) = polled else { return Ok(None) };
        Ok(Some((outcome.map_err(Raised::from)?(py)?,)))
    }
}

#[pymethods]
impl LoopPoller {
    #[new]
    fn new() -> Result<Self> {
        Ok(Self(closedts_bindings::Poller::new()?))
    }

    fn fileno(&self) -> i32 {
        self.0.descriptor()
    }

    fn take(&self) -> Vec<u64> {
        self.0.take(usize::MAX)
    }
}
