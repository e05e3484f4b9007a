//! A kept folder as releases have laid it out. Add samples, and never edit one.

use std::fs;

use super::{ControlPlane, folder};
use crate::pki::Authority;

#[tokio::test]
async fn a_folder_of_the_first_format_opens_with_its_keys_and_data() {
    let root = tempfile::tempdir().unwrap();
    let identity = Authority::generate().unwrap();
    let (certificate, key) = (identity.certificate.as_str(), identity.key.as_str());
    let files = [
        ("trimtab-format", "1\n"),
        ("etcd/data/member/snap/db", "state"),
        ("pki/apiserver.crt", certificate),
        ("pki/apiserver.key", key),
        ("pki/ca.crt", certificate),
        ("pki/ca.key", key),
        ("pki/service-accounts.crt", certificate),
        ("pki/service-accounts.key", key),
    ];
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    let (dir, _claim) = folder::persistent(root.path()).await.unwrap();
    folder::prepare(&dir).unwrap();
    folder::begin_first_start(&dir).unwrap();
    for (name, text) in files {
        assert_eq!(fs::read_to_string(dir.join(name)).unwrap(), text, "{name}");
    }
    assert_eq!(fs::read_dir(dir.join("pki")).unwrap().count(), 6, "keys were made under new names");
}

/// With another folder for its data, etcd would start empty. Stored Services have addresses in this range.
#[test]
fn the_programs_are_pointed_at_what_was_stored() {
    let builder = ControlPlane::builder();
    let args = [builder.etcd_args(), builder.apiserver_args(6443)].concat();
    for flag in ["--data-dir=data", "--service-cluster-ip-range=127.1.0.0/16"] {
        assert!(args.iter().any(|arg| arg == flag), "{flag}");
    }
}
