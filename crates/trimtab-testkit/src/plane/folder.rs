//! The folder of a control plane: claiming it, its format stamp, its keys, and removing a temporary one.

use std::{
    fs::{self, DirBuilder, Permissions},
    io::{self, ErrorKind},
    os::{
        fd::OwnedFd,
        unix::fs::{DirBuilderExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use crate::{
    Error,
    kubeconfig::write_private,
    pki::{Authority, Identity},
    process::{self, Group, Watchdog},
};

/// The folder's marker file and its content. A new layout raises the number, and migrates older folders.
const STAMP: &str = "trimtab-format";
const FORMAT: &str = "1";
const LOCK: &str = "trimtab-lock";
/// Exists from before etcd makes its data until an API server has first served from it.
const FIRST_START: &str = "etcd/first-start";

/// The children of an owner that was just killed hold the lock a moment longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The right to run processes from a folder. Dropping it kills them, then frees or removes the folder.
pub(super) struct Claim {
    pub(super) group: Group,
    _sweeper: Option<Watchdog>,
}

pub(super) fn temporary() -> Result<(PathBuf, Claim), Error> {
    let mut builder = tempfile::Builder::new();
    let made = builder.prefix("trimtab-").permissions(Permissions::from_mode(0o700)).tempdir();
    let dir = made.map_err(Error::io("make a folder in", std::env::temp_dir()))?;
    // We and every child hold the writing end, so the sweeper runs only once nothing can write to the folder.
    let (reader, writer) = io::pipe().map_err(Error::io("make a pipe for", dir.path()))?;
    let sweeper = Watchdog::spawn(r#"rm -rf -- "$1""#, dir.path().as_os_str(), reader.into())?;
    let claim = Claim { group: Group::new(writer.into())?, _sweeper: Some(sweeper) };
    Ok((dir.keep(), claim))
}

pub(super) async fn persistent(dir: &Path) -> Result<(PathBuf, Claim), Error> {
    make_private(dir)?;
    let dir = dir.canonicalize().map_err(Error::io("open", dir))?;
    let refuse = |reason| Err(Error::Folder { path: dir.clone(), reason });
    match read_optional(&dir.join(STAMP))?.as_deref().map(str::trim) {
        Some(FORMAT) => {}
        Some(other) => {
            return refuse(format!("its {STAMP} is {other:.20?}, and this version reads {FORMAT:?}"));
        }
        None => {
            let ours = ["etcd", "pki", "logs", "kubeconfig", "port"];
            if let Some(name) = ours.iter().find(|name| dir.join(name).symlink_metadata().is_ok()) {
                return refuse(format!("it has a {name:?} that is not ours; choose an empty folder"));
            }
            write_private(&dir.join(STAMP), &format!("{FORMAT}\n"))?;
        }
    }
    let lock = process::lock(&dir.join(LOCK), LOCK_TIMEOUT).await?;
    let lock = lock.ok_or_else(|| Error::FolderInUse(dir.clone()))?;
    Ok((dir, Claim { group: Group::new(OwnedFd::from(lock))?, _sweeper: None }))
}

/// Lays the folder out, keeping the keys that it has, and returns its certificate authority.
pub(super) fn prepare(dir: &Path) -> Result<Authority, Error> {
    for name in ["etcd", "pki", "logs"] {
        make_private(&dir.join(name))?;
    }
    // One generation of logs is kept, so that a folder does not grow with every start.
    for log in ["etcd", "kube-apiserver", "kube-controller-manager"] {
        let log = dir.join("logs").join(log);
        let _ = fs::rename(log.with_extension("log"), log.with_extension("previous.log"));
    }
    let pki = dir.join("pki");
    let authority = Authority::load(&kept(&pki.join("ca"), Authority::generate)?).map_err(|error| {
        Error::Folder { path: dir.into(), reason: format!("pki/ca.crt or pki/ca.key is damaged ({error})") }
    })?;
    kept(&pki.join("apiserver"), || authority.serving())?;
    // Tokens are signed with the key and checked against the certificate, which has no other use.
    kept(&pki.join("service-accounts"), Authority::generate)?;
    Ok(authority)
}

/// Discards what an interrupted first start left. An etcd that is killed while it founds its cluster may
/// never serve from that data, and nobody has had the chance to store anything in it.
pub(super) fn begin_first_start(dir: &Path) -> Result<(), Error> {
    let (marker, data) = (dir.join(FIRST_START), dir.join("etcd/data"));
    match (data.try_exists().map_err(Error::io("open", &data))?, marker.exists()) {
        (false, _) => write_private(&marker, ""),
        (true, true) => fs::remove_dir_all(&data).map_err(Error::io("remove", &data)),
        (true, false) => Ok(()),
    }
}

/// From here on the data is kept, so the marker's removal must survive a power cut.
pub(super) fn end_first_start(dir: &Path) -> Result<(), Error> {
    let marker = dir.join(FIRST_START);
    match fs::remove_file(&marker) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed
            .and_then(|()| fs::File::open(dir.join("etcd"))?.sync_all())
            .map_err(Error::io("remove", marker)),
    }
}

/// The pair `stem.crt` and `stem.key`, made if the certificate, which is written last, is absent.
fn kept(stem: &Path, make: impl FnOnce() -> Result<Identity, Error>) -> Result<Identity, Error> {
    let (certificate_path, key_path) = (stem.with_extension("crt"), stem.with_extension("key"));
    if let Some(certificate) = read_optional(&certificate_path)? {
        let key = fs::read_to_string(&key_path).map_err(Error::io("read", key_path))?;
        return Ok(Identity { certificate, key });
    }
    let identity = make()?;
    write_private(&key_path, &identity.key)?;
    write_private(&certificate_path, &identity.certificate)?;
    Ok(identity)
}

pub(super) fn read_optional(path: &Path) -> Result<Option<String>, Error> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(Error::io("read", path)),
    }
}

fn make_private(dir: &Path) -> Result<(), Error> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(Error::io("make the folder", dir))
}
