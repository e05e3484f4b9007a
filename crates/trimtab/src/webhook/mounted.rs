//! Following a certificate that is mounted as files. It needs no API server, so an outage does not stop it.

use std::{path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{
    certificate,
    router::{Identities, Reads},
};
use crate::{Failure, reload};

/// How often the files are read.
const POLL: Duration = Duration::from_secs(2);

/// The `ca.crt` beside the pair that is served, which is empty if there is none. `None` before a good pair.
pub(super) type Bundle = Option<Vec<u8>>;

/// Serves the folder's pair for every host. A bad one leaves the last good one in place.
pub(super) async fn follow(
    folder: PathBuf,
    identities: Arc<Identities>,
    reads: Reads,
    bundle: watch::Sender<Bundle>,
) -> Result<(), Failure> {
    let read = |name: &'static str| {
        let path = folder.join(name);
        async move { reload::read(&path).await.map_err(|cause| format!("{name}: {cause}")) }
    };
    let mut last_error = None;
    loop {
        let pair = async { certificate::key_pair(&read("tls.crt").await?, &read("tls.key").await?) }.await;
        reads.count(&pair);
        match &pair {
            Ok(pair) => {
                let ca = Some(read("ca.crt").await.unwrap_or_default());
                identities.0.iter().for_each(|identity| *identity.pair.write() = Some(pair.clone()));
                bundle.send_if_modified(|bundle| std::mem::replace(bundle, ca) != *bundle);
            }
            Err(error) if last_error.as_ref() == Some(error) => {}
            Err(error) => {
                tracing::warn!(folder = %folder.display(), error, "the mounted certificate is not used");
            }
        }
        last_error = pair.err();
        tokio::time::sleep(POLL).await;
    }
}
