//! Self-issued certificates as pure code: what the Secret should hold, given what it holds and the time.
//!
//! Each certificate has a CA of its own, whose key is thrown away. A new one is first *staged*: its CA
//! joins the bundle, and it is served only once the API server has had time to learn that bundle.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

/// The longest that a staged certificate waits to be served.
const LONGEST_STAGING: Duration = Duration::from_hours(1);
/// Certificates are valid from this long ago, for API servers whose clocks are behind ours.
const CLOCK_SKEW: Duration = Duration::from_hours(24);

/// A Secret's data. Its keys are a stored format: `tls.crt`, `tls.key`, `tls.ca` and `tls.expires` for
/// the served certificate, the same under `next.` for a staged one, `ca.crt` for the bundle, and `host`.
pub(super) type Data = BTreeMap<String, ByteString>;

const FIELDS: [&str; 4] = ["crt", "key", "ca", "expires"];

/// A certificate chain and its key, checked to belong together.
pub(super) fn key_pair(chain: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(chain).collect();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).ok_or("tls.crt holds no certificate in PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "tls.key holds no private key in PEM")?;
    let pair = CertifiedKey::from_der(chain, key, &crate::tls::provider());
    pair.map(Arc::new).map_err(|error| format!("tls.crt and tls.key are not a usable pair: {error}"))
}

pub(super) fn field<'a>(data: &'a Data, name: &str) -> &'a [u8] {
    data.get(name).map_or(&[], |bytes| &bytes.0)
}

/// When the certificate under `prefix` expires, if it is whole.
fn expiry(data: &Data, prefix: &str) -> Option<Timestamp> {
    let [chain, key, ca, expires] = FIELDS.map(|name| field(data, &format!("{prefix}.{name}")));
    let trusted = !ca.is_empty() && field(data, "ca.crt").windows(ca.len()).any(|part| part == ca);
    key_pair(chain, key).ok().filter(|_| trusted)?;
    str::from_utf8(expires).ok()?.parse().ok()
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// There is nothing to serve, so issue a certificate and serve it at once.
    Replace,
    Stage,
    /// Serve the staged certificate, provided that the bundle is registered.
    Promote,
    Wait(Duration),
}

pub(super) struct Issuer {
    pub(super) host: String,
    pub(super) lifetime: Duration,
}

impl Issuer {
    pub(super) fn plan(&self, data: &Data, now: Timestamp) -> Step {
        let left = |prefix| Duration::try_from(expiry(data, prefix)?.duration_since(now)).ok();
        let Some(served) = left("tls").filter(|_| field(data, "host") == self.host.as_bytes()) else {
            return Step::Replace;
        };
        let (wait, step) = match left("next") {
            Some(staged) => {
                let age = self.lifetime.saturating_sub(staged);
                ((self.lifetime / 10).min(LONGEST_STAGING).saturating_sub(age), Step::Promote)
            }
            None => (served.saturating_sub(self.lifetime / 3), Step::Stage),
        };
        if wait.is_zero() { step } else { Step::Wait(wait) }
    }

    /// The data after `step`.
    pub(super) fn take(&self, step: &Step, mut data: Data, now: Timestamp) -> Result<Data, rcgen::Error> {
        match step {
            Step::Replace | Step::Stage => {
                let prefix = if *step == Step::Stage { "next" } else { "tls" };
                let issued = self.issue(now)?;
                // The last CA stays trusted, since other replicas may still be serving under it.
                let bundle = [field(&data, "tls.ca"), issued[2].as_bytes()].concat();
                data.retain(|name, _| !name.starts_with("next."));
                data.extend(
                    FIELDS
                        .iter()
                        .zip(issued)
                        .map(|(name, text)| (format!("{prefix}.{name}"), ByteString(text.into()))),
                );
                data.insert("ca.crt".to_owned(), ByteString(bundle));
                data.insert("host".to_owned(), ByteString(self.host.clone().into()));
            }
            Step::Promote => {
                for name in FIELDS {
                    let staged = data.remove(&format!("next.{name}")).unwrap_or_default();
                    data.insert(format!("tls.{name}"), staged);
                }
            }
            Step::Wait(_) => {}
        }
        Ok(data)
    }

    /// A new certificate's [`FIELDS`].
    fn issue(&self, now: Timestamp) -> Result<[String; 4], rcgen::Error> {
        let expires = now
            .saturating_add(SignedDuration::try_from(self.lifetime).unwrap_or(SignedDuration::MAX))
            .unwrap_or(now);
        let params = |names: Vec<String>, common_name: String| {
            let mut params = CertificateParams::new(names)?;
            params.distinguished_name.push(DnType::CommonName, common_name);
            let issued =
                rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(now.as_second().unsigned_abs());
            (params.not_before, params.not_after) =
                (issued - CLOCK_SKEW, issued + self.lifetime + Duration::from_secs(1));
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority = params(Vec::new(), format!("webhook CA {}", now.as_millisecond()))?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let mut leaf = params(vec![self.host.clone()], "webhook".to_owned())?;
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = KeyPair::generate()?;
        Ok([
            leaf.signed_by(&key, &authority)?.pem(),
            key.serialize_pem(),
            authority.pem(),
            expires.to_string(),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_hours(24);

    fn issuer(host: &str) -> Issuer {
        Issuer { host: host.to_owned(), lifetime: DAY * 90 }
    }

    fn trusts(data: &Data, ca: &[u8]) -> bool {
        field(data, "ca.crt").windows(ca.len()).any(|part| part == ca)
    }

    #[test]
    fn a_new_ca_is_in_the_bundle_an_hour_before_its_certificate_is_served() {
        let (issuer, start) = (issuer("a.b.svc"), Timestamp::now());
        let first = issuer.take(&Step::Replace, Data::new(), start).unwrap();
        assert_eq!(issuer.plan(&first, start), Step::Wait(DAY * 60));

        let later = start + DAY * 60;
        assert_eq!(issuer.plan(&first, later), Step::Stage);
        let staged = issuer.take(&Step::Stage, first.clone(), later).unwrap();
        assert_eq!(staged["tls.crt"], first["tls.crt"]);
        assert!(trusts(&staged, field(&first, "tls.ca")) && trusts(&staged, field(&staged, "next.ca")));
        assert_eq!(issuer.plan(&staged, later), Step::Wait(LONGEST_STAGING));

        assert_eq!(issuer.plan(&staged, later + LONGEST_STAGING), Step::Promote);
        let promoted = issuer.take(&Step::Promote, staged.clone(), later).unwrap();
        assert_eq!((&promoted["tls.crt"], &promoted["ca.crt"]), (&staged["next.crt"], &staged["ca.crt"]));
        assert_eq!(issuer.plan(&promoted, later), Step::Wait(DAY * 60));
    }

    #[test]
    fn what_cannot_be_served_is_replaced_at_once() {
        let now = Timestamp::now();
        let good = issuer("a").take(&Step::Replace, Data::new(), now).unwrap();
        assert_eq!(issuer("other").plan(&good, now), Step::Replace);
        assert_eq!(issuer("a").plan(&good, now + DAY * 91), Step::Replace);
        for name in good.keys() {
            let mut damaged = good.clone();
            damaged.insert(name.clone(), ByteString(b"damaged".into()));
            assert_eq!(issuer("a").plan(&damaged, now), Step::Replace, "{name}");
        }
    }
}
