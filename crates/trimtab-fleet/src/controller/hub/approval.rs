//! Approves or denies members' requests for certificates, and removes a token once it has done its work.

use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use k8s_openapi::{
    api::{
        authentication::v1::UserInfo,
        certificates::v1::{
            CertificateSigningRequest, CertificateSigningRequestCondition, CertificateSigningRequestSpec,
        },
        core::v1::Secret,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use trimtab::{Action, Cluster, Context, Controller, Failure, Informer, Key, ObjectReconciler};

use super::Fleet;
use crate::{
    api::names,
    kubeconfig::Lifetime,
    plan::{
        approval::{self, Verdict},
        permissions::CERTIFICATES,
    },
};

pub(super) fn controller(cluster: &Cluster, fleet: &Arc<Fleet>) -> trimtab::Result<Controller> {
    let requests =
        cluster.select::<CertificateSigningRequest>().field("spec.signerName", names::SIGNER).informer()?;
    let by_seed = requests.index(|it: CertificateSigningRequest| {
        approval::invited_as(&it.spec.groups.unwrap_or_default()).map(String::from)
    });
    let tokens = super::members::tokens(cluster)?;
    let approver = Approver { fleet: fleet.clone(), tokens: tokens.clone() };
    Ok(Controller::for_objects("fleet-approval", &requests, approver)
        .watches(&fleet.seeds, move |seed| by_seed.peek(seed.key().name()).keys().cloned().collect_vec())
        .reads(&tokens))
}

struct Approver {
    fleet: Arc<Fleet>,
    tokens: Informer<Secret>,
}

impl ObjectReconciler for Approver {
    type Object = CertificateSigningRequest;

    async fn reconcile(&self, mut request: Self::Object, context: &Context) -> Result<Action, Failure> {
        let status = request.status.get_or_insert_default();
        if let Some(certificate) = &status.certificate {
            return self.retire_token(&request.spec, Lifetime::of_certificate(&certificate.0), context).await;
        }
        if status.conditions.as_ref().is_some_and(|decided| !decided.is_empty()) {
            return Ok(Action::Done);
        }
        let denial = match approval::judge(&request.spec) {
            Verdict::NotOurs => return Ok(Action::Done),
            Verdict::Deny(why) => Some(why),
            Verdict::Approve if may_ask(&request.spec, context).await? => None,
            Verdict::Approve => {
                Some("the requester may not create certificatesigningrequests/seedclient".into())
            }
        };
        let (type_, reason, message) = match denial {
            Some(why) => ("Denied", "AutoDenied", why),
            None => ("Approved", "AutoApproved", "a member's request for its own identity".into()),
        };
        tracing::info!(
            requester = request.spec.username,
            verdict = type_,
            why = message,
            "a certificate was requested"
        );
        status.conditions = Some(vec![CertificateSigningRequestCondition {
            type_: type_.into(),
            status: "True".into(),
            reason: Some(reason.into()),
            message: Some(message),
            last_update_time: Some(Time(Timestamp::now())),
            last_transition_time: None,
        }]);
        context.write::<Self::Object>().subresource("approval").replace(&request).await?;
        Ok(Action::Done)
    }
}

impl Approver {
    /// An agent reports a certificate's expiry only after it has stored it, so until then it may need the token again.
    async fn retire_token(
        &self,
        request: &CertificateSigningRequestSpec,
        issued: Option<Lifetime>,
        context: &Context,
    ) -> Result<Action, Failure> {
        let id = request.username.as_deref().and_then(|user| user.strip_prefix("system:bootstrap:"));
        let seed = approval::invited_as(request.groups.as_deref().unwrap_or_default());
        let (Some(id), Some(seed), Some(issued)) = (id, seed, issued) else { return Ok(Action::Done) };
        let seed = self.fleet.seeds.get(&Key::cluster_scoped(seed)).await?;
        if seed.and_then(|it| it.status?.client_certificate_expiration_timestamp) == Some(Time(issued.end))
            && let Some(token) = self.tokens.cached(&names::token_secret(id)).await?
        {
            context.write::<Secret>().delete(&token).await?;
        }
        Ok(Action::Done)
    }
}

async fn may_ask(request: &CertificateSigningRequestSpec, context: &Context) -> trimtab::Result<bool> {
    let mut right = trimtab::rbac::permission("create", CERTIFICATES, "certificatesigningrequests");
    right.subresource = Some("seedclient".into());
    let CertificateSigningRequestSpec { username, uid, groups, extra, .. } = request.clone();
    context.cluster().allows(&UserInfo { extra, groups, uid, username }, &right).await
}
