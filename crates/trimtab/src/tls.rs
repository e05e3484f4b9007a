//! The cryptography behind every TLS connection.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

/// The provider that the program has installed, or else ring, which is then installed for it:
/// kube's TLS panics in a program that links two providers and has chosen neither.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| {
        #[allow(
            deprecated,
            reason = "ring is kube's default; a program that wants post-quantum keys installs aws-lc"
        )]
        let ring = rustls::crypto::ring::default_provider();
        let _ = ring.clone().install_default();
        Arc::new(ring)
    })
}
