//! The Flink images, from Flink's Python packages and the system's JDK. They are kept until their sources change.
//!
//! CPU limits the tests that use them, so they hold only what a `DataStream` job needs, and start their JVMs cheaply.

mod base;
pub mod operator;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    folders::Folders,
    image::{Image, Layer},
    images::reference,
    parts::once,
};
use crate::command::{make_folder, output, read, remove_folder, words, write};

pub struct Flink {
    pub name: &'static str,
    version: &'static str,
}

pub const OLDER: Flink = Flink { name: "flink-1.20", version: "1.20.5" };
pub const NEWER: Flink = Flink { name: "flink-2.2", version: "2.2.1" };
pub const ALL: [Flink; 2] = [OLDER, NEWER];

const JOBS: [(&str, &str); 3] = [
    ("Backlog.java", include_str!("../../../inputs/jobs/Backlog.java")),
    ("Counter.java", include_str!("../../../inputs/jobs/Counter.java")),
    ("Lagging.java", include_str!("../../../inputs/jobs/Lagging.java")),
];
const WARMUP: &str = include_str!("Warmup.java");
const ENTRYPOINT: &str = include_str!("entrypoint.sh");
/// A change to the recipe makes the image anew.
const RECIPE: [&str; 3] = [include_str!("mod.rs"), include_str!("base.rs"), include_str!("../image.rs")];

impl Flink {
    pub fn archive(&self, folders: &Folders) -> PathBuf {
        folders.kept(self.name).join("image.tar")
    }

    /// A copy of the image's `/opt/flink/examples/jobs.jar`.
    pub fn jobs(&self, folders: &Folders) -> PathBuf {
        folders.kept(self.name).join("jobs.jar")
    }

    pub fn install(&self, folders: &Folders) -> Result<()> {
        let packages = folders.kept(&format!("{}-packages", self.name));
        once(&packages, &[self.version], |folder| self.download(folder))?;
        let inputs = [&[self.version, WARMUP, ENTRYPOINT][..], &JOBS.map(|(_, text)| text), &RECIPE].concat();
        once(&folders.kept(self.name), &inputs, |work| self.build(folders, &packages.join("flink"), work))
            .with_context(|| format!("cannot build the image {}", self.name))
    }

    /// Merges the two packages into `flink`, as far as the image needs them.
    fn download(&self, folder: &Path) -> Result<()> {
        make_folder(folder.join("flink"))?;
        let (here, version) = (|line: &str| output(words(line).current_dir(folder)), self.version);
        here(&format!(
            "python3 -m pip download --quiet --no-deps --dest pypi --only-binary apache-flink \
             apache-flink=={version} apache-flink-libraries=={version}"
        ))?;
        here("unzip -q pypi/apache_flink-*.whl pyflink/bin/* pyflink/conf/*")?;
        let wanted = |top: &str| format!("{top}/bin/*.jar {top}/lib/flink-dist* {top}/lib/log4j*");
        let sources = format!("pypi/apache_flink_libraries-{version}.tar.gz");
        if folder.join(&sources).exists() {
            let wanted = wanted("*/deps");
            here(&format!("tar -xzf {sources} -C pyflink --strip-components 2 --wildcards {wanted}"))?;
        } else {
            here(&format!("unzip -q -o pypi/apache_flink_libraries-*.whl {}", wanted("pyflink")))?;
        }
        here("mv pyflink/bin pyflink/conf pyflink/lib flink")?;
        // More than half of the jar is state backends' libraries for other platforms.
        let ours = if cfg!(target_arch = "aarch64") { "linux-aarch64" } else { "linux64" };
        here(&format!("zip -q -d flink/lib/flink-dist-{version}.jar lib*jni-* -x *jni-{ours}.so"))?;
        ["pypi", "pyflink"].iter().try_for_each(|used| remove_folder(&folder.join(used)))
    }

    fn build(&self, folders: &Folders, distribution: &Path, work: &Path) -> Result<()> {
        let mut image = Image::new(work.join("layers"));
        let layer = image.layer()?;
        base::fill(&layer)?;
        layer.write("/docker-entrypoint.sh", ENTRYPOINT, 0o755)?;
        layer.copy(distribution, "/opt/flink")?;
        for empty in ["log", "opt", "plugins"] {
            layer.folder(&format!("/opt/flink/{empty}"), 0o755)?;
        }
        let configuration = layer.path("/opt/flink/conf/config.yaml")?;
        write(&configuration, listening_everywhere(&read(&configuration)?))?;

        let home = layer.path("/opt/flink")?;
        let jobs = compile(&home, &work.join("jobs"), &JOBS)?;
        let mut jar = words("jar --create --main-class Counter --file");
        output(jar.arg(self.jobs(folders)).arg("-C").arg(jobs).arg("."))?;
        layer.copy(&self.jobs(folders), "/opt/flink/examples/jobs.jar")?;
        self.share_classes(&layer, work)?;
        output(words("chown --recursive 9999:9999").arg(home))?;

        image.configure(json!({
            "Entrypoint": ["/docker-entrypoint.sh"],
            "User": "flink",
            "WorkingDir": "/opt/flink",
            "Env": [
                "PATH=/opt/flink/bin:/opt/java/bin:/usr/bin",
                "FLINK_HOME=/opt/flink",
                "JAVA_HOME=/opt/java",
                "LANG=C.UTF-8",
                // The scripts' short-lived JVMs take the first, and the server then overrides it.
                "JAVA_TOOL_OPTIONS=-XX:SharedArchiveFile=/opt/java/scripts.jsa",
                "JVM_ARGS=-XX:SharedArchiveFile=/opt/java/server.jsa",
            ],
        }));
        image.pack(&reference(self.name), &self.archive(folders))
    }

    /// Makes class-data archives. A JVM uses one only if its class path starts with the same files, so these are in
    /// the order that Flink's scripts give, and relative to the image's working folder.
    fn share_classes(&self, layer: &Layer, work: &Path) -> Result<()> {
        let home = layer.path("/opt/flink")?;
        let dist = format!("lib/flink-dist-{}.jar", self.version);
        let mut jars = Vec::new();
        for entry in home.join("lib").read_dir()? {
            jars.push(format!("lib/{}", entry?.file_name().display()));
        }
        jars.sort_by_key(|jar| (*jar == dist, jar.clone()));
        let warmup = compile(&home, &work.join("warmup"), &[("Warmup.java", WARMUP)])?;
        let utility =
            "org.apache.flink.runtime.util.bash.BashJavaUtils GET_JM_RESOURCE_PARAMS --configDir conf";

        for (name, class_path, program) in [
            ("scripts", format!("bin/bash-java-utils.jar:{dist}"), utility),
            ("server", jars.join(":"), "Warmup"),
        ] {
            let java = || {
                let mut java = std::process::Command::new(home.join("../java/bin/java"));
                java.current_dir(&home).env_clear();
                java
            };
            let list = work.join(format!("{name}.classes")).display().to_string();
            let mut run = java();
            run.arg(format!("-XX:DumpLoadedClassList={list}"));
            output(
                run.args(["-cp", &format!("{class_path}:{}", warmup.display())]).args(program.split(' ')),
            )?;
            let mut dump = java();
            dump.args(["-Xshare:dump", "-cp", &class_path, &format!("-XX:SharedClassListFile={list}")]);
            output(dump.arg(format!("-XX:SharedArchiveFile=../java/{name}.jsa")))?;
        }
        Ok(())
    }
}

/// Compiles `sources` in `folder`, against the Flink in `home`, and returns the folder of their classes.
fn compile(home: &Path, folder: &Path, sources: &[(&str, &str)]) -> Result<PathBuf> {
    make_folder(folder)?;
    let mut javac = words("javac -J-XX:TieredStopAtLevel=1 -Xlint:all -Werror -proc:none -d classes -cp");
    javac.arg(home.join("lib/*")).current_dir(folder);
    for (name, text) in sources {
        write(folder.join(name), text)?;
        javac.arg(name);
    }
    output(&mut javac)?;
    Ok(folder.join("classes"))
}

/// The distribution's configuration is for one machine.
fn listening_everywhere(configuration: &str) -> String {
    configuration.replace("\n  host: localhost", "").replace(": localhost", ": 0.0.0.0")
}
