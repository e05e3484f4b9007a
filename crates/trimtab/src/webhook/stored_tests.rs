//! The certificate's Secret and the record of filters, as releases have stored them. Add samples, and never edit one.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use rcgen::{CertificateParams, KeyPair};
use serde_json::json;

use super::{
    certificate::{Data, Issuer, Step, field},
    filters::{Filters, Record},
};

/// A certificate and its key in PEM, made here so that no private key is checked in.
fn pair() -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let params = CertificateParams::new(vec!["a.b.svc".to_owned()]).unwrap();
    (params.self_signed(&key).unwrap().pem(), key.serialize_pem())
}

#[test]
fn a_rotation_goes_on_from_a_stored_secret() {
    let ((served, served_key), (staged, staged_key)) = (pair(), pair());
    let bundle = format!("{served}{staged}");
    let data: Data = [
        ("host", "a.b.svc"),
        ("ca.crt", bundle.as_str()),
        ("tls.ca", served.as_str()),
        ("tls.crt", served.as_str()),
        ("tls.key", served_key.as_str()),
        ("tls.expires", "2027-02-14T08:00:00.123456789Z"),
        ("next.ca", staged.as_str()),
        ("next.crt", staged.as_str()),
        ("next.key", staged_key.as_str()),
        ("next.expires", "2027-04-15T08:00:00Z"),
    ]
    .map(|(name, text)| (name.to_owned(), ByteString(text.into())))
    .into();
    let issuer = Issuer { host: "a.b.svc".to_owned(), lifetime: Duration::from_hours(90 * 24) };
    let now: Timestamp = "2027-01-15T09:00:00Z".parse().unwrap();

    assert_eq!(issuer.plan(&data, now), Step::Promote);
    let promoted = issuer.take(&Step::Promote, data, now).unwrap();
    assert_eq!(field(&promoted, "tls.key"), staged_key.as_bytes());
    assert_eq!(issuer.plan(&promoted, now), Step::Wait(Duration::from_hours(60 * 24 - 1)));
}

#[test]
fn the_filters_that_a_stored_record_names_are_replaced() {
    let record = r#"{"a.example.com":{"namespaceSelector":{"matchExpressions":[{"key":"ours","operator":"Exists"}]},
        "objectSelector":{"matchLabels":{"ours":"yes"}},"matchConditions":["ours"]}}"#;
    let record: Record = serde_json::from_str(record).unwrap();
    let stored = json!({
        "namespaceSelector": {"matchExpressions": [{"key": "ours", "operator": "Exists"}]},
        "objectSelector": {"matchLabels": {"ours": "yes", "theirs": "yes"}},
        "matchConditions": [{"name": "ours", "expression": "true"}],
    });
    let left =
        Filters::default().merged_into(serde_json::from_value(stored).unwrap(), &record["a.example.com"]);
    assert_eq!(
        json!([left.namespace_selector, left.object_selector, left.match_conditions]),
        json!([{}, {"matchLabels": {"theirs": "yes"}}, []])
    );
}
