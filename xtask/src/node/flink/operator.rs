//! Installs the Java Flink Kubernetes Operator from Maven Central, as a peer for tests and benchmarks.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use anyhow::Result;

use crate::{
    command::{make_folder, output, words, write},
    node::{folders::Folders, parts::once},
};

const POM: &str = include_str!("../../../inputs/pom.xml");
const LAUNCHER: &str = include_str!("operator.sh");

/// Leaves its jars in `lib`, its CRDs in `crds`, and the script `run`.
pub fn install(folders: &Folders) -> Result<()> {
    once(&folders.java_operator(), &[POM, LAUNCHER], |folder| {
        make_folder(folder)?;
        write(folder.join("pom.xml"), POM)?;
        let here = |line: &str| output(words(line).current_dir(folder));
        here("mvn --batch-mode --quiet dependency:copy-dependencies -DoutputDirectory=lib")?;
        here("unzip -q -j lib/flink-kubernetes-operator-api-*.jar META-INF/fabric8/*-v1.yml -d crds")?;
        write(folder.join("run"), LAUNCHER)?;
        Ok(fs::set_permissions(folder.join("run"), Permissions::from_mode(0o755))?)
    })
}
