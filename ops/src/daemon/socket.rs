//! The API's Unix socket.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io,
    os::unix::{
        fs::{FileTypeExt, OpenOptionsExt, PermissionsExt},
        net::UnixStream,
    },
    path::{Path, PathBuf},
};

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::UnixListener;

const MODE: u32 = 0o660;
const BACKLOG: i32 = 1024;

/// Owns the socket's path, and removes the socket when dropped.
pub struct ApiSocket {
    path: PathBuf,
    _lock: File,
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("{} is in use; is another sidecar running?", .0.display())]
    InUse(PathBuf),
    #[error("{} exists and is not a socket; move it, or choose another path", .0.display())]
    NotASocket(PathBuf),
    #[error("cannot bind {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
}

impl ApiSocket {
    pub fn bind(path: &Path) -> Result<(Self, UnixListener), BindError> {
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
        Ok((Self { path: path.into(), _lock: lock }, listen(path).map_err(failed)?))
    }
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
        _ = fs::remove_file(&self.path);
    }
}
