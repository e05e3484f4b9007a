//! A certificate authority, and the serving and client certificates that it issues.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm, SigningKey,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::Error;

/// A certificate and its key, as PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

pub(crate) struct Authority {
    pub(crate) certificate: CertificateDer<'static>,
    key: KeyPair,
}

impl Authority {
    pub(crate) fn generate() -> Result<Identity, Error> {
        let mut params = named("trimtab-local-ca");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let key = new_key()?;
        let certificate = params.self_signed(&key).map_err(Error::certificate)?;
        Ok(Identity { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    pub(crate) fn load(identity: &Identity) -> Result<Self, Error> {
        Ok(Self {
            certificate: CertificateDer::from_pem_slice(identity.certificate.as_bytes())
                .map_err(Error::certificate)?,
            key: KeyPair::from_pem(&identity.key).map_err(Error::certificate)?,
        })
    }

    /// A certificate for a server on loopback.
    pub(crate) fn serving(&self) -> Result<Identity, Error> {
        let names = ["127.0.0.1", "localhost", "kubernetes.default", "kubernetes.default.svc"];
        let mut params = CertificateParams::new(names.map(String::from)).map_err(Error::certificate)?;
        params.distinguished_name = named("localhost").distinguished_name;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.issue(&params, 0)
    }

    /// A certificate that the API server reads as `user` in `groups`.
    pub(crate) fn client(&self, user: &str, groups: &[&str]) -> Result<Identity, Error> {
        if groups.len() > STAND_INS.len() {
            return Err(Error::Certificate(format!("{user} has more than {} groups", STAND_INS.len())));
        }
        let mut params = named(user);
        for (arc, group) in STAND_INS.zip(groups) {
            params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, arc.into()]), *group);
        }
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.issue(&params, groups.len())
    }

    fn issue(&self, params: &CertificateParams, groups: usize) -> Result<Identity, Error> {
        let signer = GroupSigner { key: &self.key, groups };
        let issuer = Issuer::from_ca_cert_der(&self.certificate, signer).map_err(Error::certificate)?;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &issuer).map_err(Error::certificate)?;
        let certificate = certificate_pem(&with_organizations(certificate.der(), groups));
        Ok(Identity { certificate, key: key.serialize_pem() })
    }
}

/// P-256, since the API server checks a client certificate on every request, and P-384 takes it far longer.
fn new_key() -> Result<KeyPair, Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(Error::certificate)
}

fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

pub(crate) fn certificate_pem(der: &[u8]) -> String {
    pem::encode(&pem::Pem::new("CERTIFICATE", der))
}

/// Kubernetes wants one Organization attribute (2.5.4.10) for each group, and rcgen keeps one attribute of
/// each type. So groups are written under these last arcs, which encode to the same length, and renamed both
/// in the bytes that are signed and in the finished certificate.
const STAND_INS: std::ops::Range<u8> = 96..128;

fn with_organizations(der: &[u8], groups: usize) -> Vec<u8> {
    let mut der = der.to_vec();
    for arc in STAND_INS.take(groups) {
        if let Some(at) = der.windows(5).position(|oid| oid == [0x06, 0x03, 0x55, 0x04, arc]) {
            der[at + 4] = 10;
        }
    }
    der
}

struct GroupSigner<'a> {
    key: &'a KeyPair,
    groups: usize,
}

impl PublicKeyData for GroupSigner<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.key.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.key.algorithm()
    }
}

impl SigningKey for GroupSigner<'_> {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.key.sign(&with_organizations(message, self.groups))
    }
}
