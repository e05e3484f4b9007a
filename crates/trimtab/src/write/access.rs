//! Self-subject and subject access reviews.

use k8s_openapi::api::{
    authentication::v1::{SelfSubjectReview, UserInfo},
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SubjectAccessReview},
};
use serde_json::{Value, json};

use crate::{Cluster, Error, ErrorKind, Result};

impl Cluster {
    /// The username that the server authenticates us as.
    pub async fn username(&self) -> Result<String> {
        let reviews = self.writer_without_lease().of::<SelfSubjectReview>();
        let review = reviews.create(&SelfSubjectReview::default()).await?;
        review.status.and_then(|status| status.user_info?.username).ok_or_else(|| {
            let operation = format!("get the current user in cluster {}", self.name());
            Error::new(operation, ErrorKind::Invalid("the SelfSubjectReview has no username".to_owned()))
        })
    }

    /// Whether we have a permission, by a `SelfSubjectAccessReview`.
    pub async fn allows_us(&self, right: &ResourceAttributes) -> Result<bool> {
        let review = json!({"metadata": {}, "spec": {"resourceAttributes": right}});
        let review = self.writer_without_lease().of::<SelfSubjectAccessReview>().create(&review).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }

    /// Whether `user` has a permission. This needs permission to create `subjectaccessreviews`.
    pub async fn allows(&self, user: &UserInfo, right: &ResourceAttributes) -> Result<bool> {
        self.review_access(user, "resourceAttributes", json!(right)).await
    }

    /// Creates a `SubjectAccessReview` whose spec has `attributes` in `field`.
    pub(crate) async fn review_access(
        &self,
        user: &UserInfo,
        field: &str,
        attributes: Value,
    ) -> Result<bool> {
        let UserInfo { username, uid, groups, extra } = user;
        let spec = json!({"user": username, "uid": uid, "groups": groups, "extra": extra, field: attributes});
        let reviews = self.writer_without_lease().of::<SubjectAccessReview>();
        let review = reviews.create(&json!({"metadata": {}, "spec": spec})).await?;
        Ok(review.status.is_some_and(|status| status.allowed))
    }
}
