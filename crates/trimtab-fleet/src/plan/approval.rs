//! Whether a request for a client certificate is a member's own.

use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec;
use x509_parser::{certification_request::X509CertificationRequest, pem::parse_x509_pem, prelude::FromDer};

use crate::api::names::{self, AGENTS, INVITED, USER_PREFIX};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The request is not a member's, and is left to other approvers.
    NotOurs,
    Deny(String),
    /// Approved if the requester also passes a `SubjectAccessReview`.
    Approve,
}

/// The name that the requester's token was issued for.
pub(crate) fn invited_as(groups: &[String]) -> Option<&str> {
    groups.iter().find_map(|group| group.strip_prefix(INVITED)?.strip_prefix(':'))
}

pub(crate) fn judge(spec: &CertificateSigningRequestSpec) -> Verdict {
    let pem = parse_x509_pem(&spec.request.0).map(|(_, pem)| pem.contents).unwrap_or_default();
    let Ok((_, request)) = X509CertificationRequest::from_der(&pem) else { return Verdict::NotOurs };
    let subject = &request.certification_request_info.subject;
    let common_name =
        subject.iter_common_name().find_map(|name| name.as_str().ok()?.strip_prefix(USER_PREFIX));
    let Some(seed) = common_name.filter(|_| spec.signer_name == names::SIGNER) else {
        return Verdict::NotOurs;
    };

    let groups: Vec<_> = subject.iter_organization().map(|group| group.as_str().ok()).collect();
    let mut usages = spec.usages.clone().unwrap_or_default();
    usages.sort();
    let requester = spec.username.as_deref().unwrap_or_default();
    let is_entitled = requester == names::user(seed)
        || invited_as(spec.groups.as_deref().unwrap_or_default()) == Some(seed);
    let rules = [
        (names::is_seed_name(seed), format!("{seed:?} is not a valid Seed name")),
        (
            groups == [Some(AGENTS)] && subject.iter_attributes().count() == 2,
            format!("the subject must be one common name and the organization {AGENTS}"),
        ),
        (
            request.certification_request_info.attributes().is_empty(),
            "the request must have no subject alternative names or other extensions".into(),
        ),
        (usages == names::USAGES, format!("the usages must be {}", names::USAGES.join(", "))),
        (is_entitled, format!("{requester} is neither the member {seed} nor invited as it")),
    ];
    rules.into_iter().find(|(holds, _)| !holds).map_or(Verdict::Approve, |(_, rule)| Verdict::Deny(rule))
}
