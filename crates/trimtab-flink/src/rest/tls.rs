//! The certificates for JobManagers that speak TLS: Java key stores, PKCS #12, or PEM.

use p12_keystore::{KeyStoreEntry, Pkcs12ImportPolicy};
use reqwest::{Certificate, ClientBuilder, Identity};
use trimtab::util::read_at_most;

const MAX_SIZE: usize = 1 << 20;
const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

pub fn from_environment(mut builder: ClientBuilder) -> Result<ClientBuilder, String> {
    let password = std::env::var("OPERATOR_KEYSTORE_PASSWORD").unwrap_or_default();
    let load = |variable: &str| {
        let read = |path: String| {
            let pem = match std::fs::File::open(&path).and_then(|file| read_at_most(file, MAX_SIZE)) {
                Ok(Some(store)) => to_pem(&store, &password),
                Ok(None) => Err(format!("it is larger than {} MiB", MAX_SIZE >> 20)),
                Err(error) => Err(error.to_string()),
            };
            pem.map_err(|cause| format!("{variable} is {path}: {cause}"))
        };
        std::env::var(variable).ok().map(read).transpose()
    };
    if let Some(pem) = load("OPERATOR_TRUSTSTORE_PATH")? {
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(&pem).map_err(super::describe)?);
    }
    if let Some(pem) = load("OPERATOR_KEYSTORE_PATH")? {
        builder = builder.identity(Identity::from_pem(&pem).map_err(super::describe)?);
    }
    Ok(builder)
}

/// Every key and certificate of a store.
fn to_pem(store: &[u8], password: &str) -> Result<Vec<u8>, String> {
    let block = |label: &str, der: &[u8]| pem::encode(&pem::Pem::new(label, der));
    let (key, certificate) = (|der: &[u8]| block("PRIVATE KEY", der), |der: &[u8]| block("CERTIFICATE", der));
    let mut pem = String::new();
    if store.windows(10).any(|it| it == b"-----BEGIN") {
        return Ok(store.into());
    } else if store.starts_with(&JKS_MAGIC) {
        let mut java = jks::KeyStore::new();
        java.load(store, password.as_bytes()).map_err(|error| error.to_string())?;
        for alias in java.aliases() {
            if let Ok(trusted) = java.get_trusted_certificate_entry(&alias) {
                pem += &certificate(&trusted.certificate.content);
            } else {
                let entry = java
                    .get_private_key_entry(&alias, password.as_bytes())
                    .map_err(|error| error.to_string())?;
                pem += &key(&entry.private_key);
                pem.extend(entry.certificate_chain.iter().map(|it| certificate(&it.content)));
            }
        }
    } else {
        let store = p12_keystore::KeyStore::from_pkcs12(store, password, Pkcs12ImportPolicy::Relaxed);
        for (_, entry) in store
            .map_err(|error| format!("it is not PEM, JKS or PKCS #12 with this password: {error}"))?
            .entries()
        {
            match entry {
                KeyStoreEntry::PrivateKeyChain(chain) => {
                    pem += &key(chain.key().as_der());
                    pem.extend(chain.certs().iter().map(|it| certificate(it.as_der())));
                }
                KeyStoreEntry::Certificate(trusted) => pem += &certificate(trusted.as_der()),
                KeyStoreEntry::Secret(_) => {}
            }
        }
    }
    Ok(pem.into())
}
