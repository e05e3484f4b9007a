//! Files from the operator's disk that go into a cluster, under the names that Flink's own client gives them. A native
//! JobManager finds them in its pod, and mounts the same objects into its TaskManagers.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::Blueprint;
use crate::{api::Strings, config::Conf};

pub const KEYTAB: &str = "security.kerberos.login.keytab";
pub const KRB5: &str = "security.kerberos.krb5-conf.path";
pub const KERBEROS_MOUNT: &str = "kubernetes.decorator.kerberos-mount.enabled";
pub const HADOOP_FOLDER: &str = "env.hadoop.conf.dir";
pub const HADOOP_MAP: &str = "kubernetes.hadoop.conf.config-map.name";
/// The common template's key. A process's own ends in a dot and its name.
pub const TEMPLATE_FILE: &str = "kubernetes.pod-template-file";

const KEYTAB_FOLDER: &str = "/opt/kerberos/kerberos-keytab";
const KEYTAB_FILE: &str = "keytab";
const KRB5_FILE: &str = "krb5.conf";

/// It may hold credentials, so it has no `Debug`.
#[derive(Default)]
pub struct Shipped {
    /// By the names in [`LOG_FILES`](super::LOG_FILES).
    pub logging: Strings,
    /// For each process, the template that it has if its spec gives none.
    pub templates: [Value; 2],
    pub keytab: Option<Vec<u8>>,
    pub krb5: Option<String>,
    pub hadoop: Strings,
}

impl Shipped {
    /// Replaces the paths on the operator's disk by those in the pods.
    pub(super) fn relocate(&self, file: &mut Conf, cluster: &str) {
        file.retain(|key| !key.starts_with(TEMPLATE_FILE) && key != HADOOP_FOLDER);
        file.set_if_some(KEYTAB, self.keytab.as_ref().map(|_| format!("{KEYTAB_FOLDER}/{KEYTAB_FILE}")));
        file.set_if_some(KRB5, self.krb5.as_ref().map(|_| format!("/etc/{KRB5_FILE}")));
        file.set_if_some(HADOOP_MAP, (!self.hadoop.is_empty()).then(|| format!("hadoop-config-{cluster}")));
    }
}

impl Blueprint<'_> {
    fn kerberos_name(&self, what: &str) -> String {
        format!("kerberos-{what}-{}", self.conf.cluster)
    }

    pub(super) fn keytab_secret(&self) -> Option<Value> {
        let data = json!({KEYTAB_FILE: BASE64_STANDARD.encode(self.shipped.keytab.as_ref()?)});
        let metadata = json!({"name": self.kerberos_name("keytab"), "labels": self.common_labels()});
        Some(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data}))
    }

    /// The name and data of each ConfigMap.
    pub(super) fn shipped_maps(&self) -> impl Iterator<Item = (String, Value)> {
        let Shipped { krb5, hadoop, .. } = self.shipped;
        let krb5 = krb5.as_ref().map(|text| (self.kerberos_name("krb5conf"), json!({KRB5_FILE: text})));
        let hadoop =
            self.file.text(HADOOP_MAP).filter(|_| !hadoop.is_empty()).map(|it| (it.into(), json!(hadoop)));
        krb5.into_iter().chain(hadoop)
    }

    /// Each mount, and its volume.
    pub(super) fn kerberos_volumes(&self) -> impl Iterator<Item = (Value, Value)> {
        let keytab = self.shipped.keytab.as_ref().map(|_| {
            let volume = json!({"secret": {"secretName": self.kerberos_name("keytab")}});
            (json!({"name": "kerberos-keytab-volume", "mountPath": KEYTAB_FOLDER}), volume)
        });
        let krb5 = self.shipped.krb5.as_ref().map(|_| {
            let mount = json!({"name": "kerberos-krb5conf-volume", "mountPath": self.file.text(KRB5), "subPath": KRB5_FILE});
            (mount, json!({"configMap": {"name": self.kerberos_name("krb5conf")}}))
        });
        keytab.into_iter().chain(krb5)
    }
}
