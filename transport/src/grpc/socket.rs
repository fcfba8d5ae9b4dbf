//! The API's Unix socket.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io,
    os::unix::{
        fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use axum::serve::Listener;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::{
    net::{UnixListener, unix::SocketAddr},
    sync::watch,
    time::{Interval, MissedTickBehavior, interval},
};
use tracing::{error, warn};

const MODE: u32 = 0o660;
const BACKLOG: i32 = 1024;
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// Listens on the socket's path, and binds it again if someone deletes the file. Dropping it
/// removes the file.
pub(crate) struct ApiSocket {
    listener: UnixListener,
    /// Given up while binding again, since this process's own lock would stand in the way.
    lock: Option<File>,
    file: SocketFile,
    looks: Interval,
}

/// The path, and the device and inode of the socket that this process has bound there.
#[derive(Clone)]
pub(crate) struct SocketFile(Arc<Path>, watch::Sender<Option<(u64, u64)>>);

#[derive(Debug, thiserror::Error)]
pub(crate) enum BindError {
    #[error("{} is in use; is another sidecar running?", .0.display())]
    InUse(PathBuf),
    #[error("{} exists and is not a socket; move it, or choose another path", .0.display())]
    NotASocket(PathBuf),
    #[error("cannot bind {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

impl ApiSocket {
    pub(crate) fn bind(path: &Path) -> Result<Self, BindError> {
        let (listener, lock) = claim(path)?;
        let mut looks = interval(LOOK_EVERY);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let file = SocketFile(path.into(), watch::Sender::new(inode(path)));
        Ok(Self { listener, lock: Some(lock), file, looks })
    }

    pub(crate) fn file(&self) -> SocketFile {
        self.file.clone()
    }

    fn bind_again(&mut self) {
        let (SocketFile(path, bound), is_news) = (&self.file, self.lock.take().is_some());
        match claim(path) {
            Ok((listener, lock)) => {
                (self.listener, self.lock) = (listener, Some(lock));
                bound.send_replace(inode(path));
                warn!(path = %path.display(), "the socket's file was gone, and is bound again");
            }
            Err(error) if is_news => {
                error!(%error, "the socket's file is gone; no store can attach")
            }
            Err(_) => {}
        }
    }
}

impl Listener for ApiSocket {
    type Io = tokio::net::UnixStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            tokio::select! {
                accepted = Listener::accept(&mut self.listener) => return accepted,
                _ = self.looks.tick() => if !self.file.is_in_place() {
                    self.bind_again();
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<Self::Addr> {
        self.listener.local_addr()
    }
}

impl SocketFile {
    /// Whether the path still leads to this process. The open socket keeps its inode from being reused.
    pub(crate) fn is_in_place(&self) -> bool {
        inode(&self.0).is_some_and(|found| Some(found) == *self.1.borrow())
    }

    /// Removes the file, unless it is another sidecar's by now.
    pub(crate) fn remove(&self) {
        if self.is_in_place() {
            _ = fs::remove_file(&self.0);
        }
    }
}

fn inode(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn claim(path: &Path) -> Result<(UnixListener, File), BindError> {
    let failed = |error| BindError::Io(path.into(), error);
    let existing = path.symlink_metadata().ok();
    if existing.is_some_and(|file| !file.file_type().is_socket()) {
        return Err(BindError::NotASocket(path.into()));
    }
    // Without the lock, two sidecars could both find the socket stale, and one unlink the other's.
    let lock = File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path.with_added_extension("lock"));
    let lock = lock.map_err(failed)?;
    match lock.try_lock() {
        Ok(()) if UnixStream::connect(path).is_err() => _ = fs::remove_file(path),
        Ok(()) | Err(TryLockError::WouldBlock) => return Err(BindError::InUse(path.into())),
        Err(TryLockError::Error(error)) => return Err(failed(error)),
    }
    Ok((listen(path).map_err(failed)?, lock))
}

/// No one can connect before `listen`, so the umask never decides who gets in.
fn listen(path: &Path) -> io::Result<UnixListener> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    fs::set_permissions(path, Permissions::from_mode(MODE))?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    UnixListener::from_std(socket.into())
}

impl Drop for ApiSocket {
    fn drop(&mut self) {
        self.file.remove();
    }
}
