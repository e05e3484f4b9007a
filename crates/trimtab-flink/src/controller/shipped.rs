//! Reads the files that the operator's own configuration names, at each start of a cluster.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use serde_json::Value;
use trimtab::util::read_at_most;

use crate::{
    api::Strings,
    config::{Conf, file::yaml, memory::Process},
    objects::{
        LOG_FILES,
        shipped::{HADOOP_FOLDER, HADOOP_MAP, KERBEROS_MOUNT, KEYTAB, KRB5, Shipped, TEMPLATE_FILE},
    },
};

/// What a ConfigMap or a Secret can hold.
const MAX_BYTES: usize = 1 << 20;
const HADOOP_FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];

fn bytes(path: &Path) -> Result<Vec<u8>, String> {
    let read = File::open(path).and_then(|file| read_at_most(file, MAX_BYTES));
    let read = read.map_err(|error| format!("the operator's file {}: {error}", path.display()))?;
    read.ok_or_else(|| format!("the operator's file {} is larger than 1 MiB", path.display()))
}

fn text(path: &Path) -> Result<String, String> {
    let text = String::from_utf8(bytes(path)?);
    let text = text.map_err(|_| format!("the operator's file {} is not UTF-8", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Those of these files that exist. Later folders win.
fn present(folders: &[PathBuf], names: [&str; 2]) -> Result<Strings, String> {
    let paths = folders.iter().flat_map(|folder| names.map(|name| (name, folder.join(name))));
    paths.filter(|it| it.1.exists()).map(|(name, path)| Ok((name.into(), text(&path)?))).collect()
}

fn template(path: &Path) -> Result<Value, String> {
    let pod =
        yaml(&text(path)?).map_err(|cause| format!("the operator's file {}: {cause}", path.display()))?;
    let not_a_pod = || format!("the operator's file {} is not a pod", path.display());
    Some(pod).filter(Value::is_object).ok_or_else(not_a_pod)
}

/// Paths are taken only from `defaults`, which no tenant can set. `conf` may switch a file off.
pub fn read(folders: &[PathBuf], defaults: &Conf, conf: &Conf) -> Result<Shipped, String> {
    let path = |key: &str| defaults.text(key).filter(|it| conf.text(key) == Some(it)).map(Path::new);
    let kerberos = |key: &str| path(key).filter(|_| conf.parsed(KERBEROS_MOUNT) != Some(false));
    let [manager, worker] = Process::BOTH.map(|process| {
        let keys = [process.name(), "default"].map(|it| format!("{TEMPLATE_FILE}.{it}"));
        keys.iter().find_map(|key| path(key)).or_else(|| path(TEMPLATE_FILE)).map(template).transpose()
    });
    let mut hadoop = Strings::new();
    if let Some(folder) = path(HADOOP_FOLDER).filter(|_| conf.text(HADOOP_MAP).is_none()) {
        hadoop = present(&[folder.into()], HADOOP_FILES)?;
        if hadoop.is_empty() {
            return Err(format!(
                "the operator's folder {} has no {}",
                folder.display(),
                HADOOP_FILES.join(" or ")
            ));
        }
    }
    Ok(Shipped {
        logging: present(folders, LOG_FILES)?,
        templates: [manager?.unwrap_or_default(), worker?.unwrap_or_default()],
        keytab: kerberos(KEYTAB).map(bytes).transpose()?,
        krb5: kerberos(KRB5).map(text).transpose()?,
        hadoop,
    })
}
