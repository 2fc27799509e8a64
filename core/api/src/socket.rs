//! Listens on and connects to Unix sockets, at paths of any length.

use std::{
    fs, io,
    os::{
        fd::AsRawFd,
        unix::{
            fs::{OpenOptionsExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
};

use hyper_util::rt::TokioIo;
use tonic::transport::{Channel, Endpoint};

/// A socket's address holds only about a hundred bytes.
const MAX_ADDRESS_BYTES: usize = 100;

/// Calls `open` with a path that fits in an address. A long path goes through a descriptor of its directory.
fn by_short_path<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match path.parent().zip(path.file_name()) {
        Some((dir, name)) if path.as_os_str().len() > MAX_ADDRESS_BYTES => {
            let dir = fs::File::options().read(true).custom_flags(nix::libc::O_PATH).open(dir)?;
            open(&Path::new(&format!("/proc/self/fd/{}", dir.as_raw_fd())).join(name))
        }
        _ => open(path),
    }
}

/// Listens at `path`, in place of any earlier socket. The caller must hold the directory's lock.
pub fn listen(path: &Path, mode: u32) -> io::Result<UnixListener> {
    // The old socket is replaced by a rename, since a command that finds no socket concludes that
    // there is no cluster.
    let new = path.with_added_extension("new");
    _ = fs::remove_file(&new);
    let listener = by_short_path(&new, |path| UnixListener::bind(path))?;
    fs::set_permissions(&new, PermissionsExt::from_mode(mode))?;
    fs::rename(&new, path)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Listens at `path` for every user's commands, for use with tokio.
pub fn listen_to_all(path: &Path) -> io::Result<tokio::net::UnixListener> {
    tokio::net::UnixListener::from_std(listen(path, 0o666)?)
}

/// Connects to the socket at `path`, for blocking use.
pub fn connect_blocking(path: &Path) -> io::Result<UnixStream> {
    by_short_path(path, |path| UnixStream::connect(path))
}

/// Connects to the socket at `path`, for use with tokio.
pub fn connect(path: &Path) -> io::Result<tokio::net::UnixStream> {
    let stream = connect_blocking(path)?;
    stream.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(stream)
}

/// A gRPC channel to the socket at `path`. The channel connects when used, and again after a failure.
pub fn channel(path: PathBuf) -> Channel {
    channel_with_spare(path, None)
}

/// As [`channel`], with a `spare` socket for when nothing listens at `path`.
pub(crate) fn channel_with_spare(path: PathBuf, spare: Option<PathBuf>) -> Channel {
    let connector = tower::service_fn(move |_| {
        let other = |error| spare.as_deref().and_then(|spare| connect(spare).ok()).ok_or(error);
        std::future::ready(connect(&path).or_else(other).map(TokioIo::new))
    });
    Endpoint::from_static("http://capstan").connect_with_connector_lazy(connector)
}

#[tokio::test]
async fn a_socket_may_lie_deeper_than_an_address_can_say() {
    let top = tempfile::tempdir().unwrap();
    let dir = top.path().join("d".repeat(200));
    fs::create_dir(&dir).unwrap();
    let listener = listen(&dir.join("s"), 0o600).unwrap();
    connect(&dir.join("s")).unwrap();
    assert!(listener.accept().is_ok());
}
