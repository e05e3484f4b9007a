//! Builds Go programs from the modules that pin them, into the cache folder.
//!
//! That folder gets the programs in `bin`, and in `modules` a link into Go's module cache for each module whose
//! CRDs are needed.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    cache,
    command::{link, make_folder, output, read, remove_folder, write},
};

const OPERATORS_MODULE: &str = "tests/latest/go/operators";
const VOLCANO_MODULE: &str = "bench/peers/volcano";

pub struct Program {
    name: &'static str,
    /// The folder of our `go.mod`, from the workspace's root.
    module: &'static str,
    package: &'static str,
    /// Other names that it runs under.
    pub aliases: &'static [&'static str],
}

pub const KUBERNETES: Program = Program {
    name: "kubernetes",
    module: "tests/latest/go/kubernetes",
    package: ".",
    aliases: &["kube-apiserver", "kube-controller-manager", "kube-scheduler"],
};
pub const JOBSET: Program =
    Program { name: "jobset", module: OPERATORS_MODULE, package: "sigs.k8s.io/jobset", aliases: &[] };
pub const KUBERAY: Program = Program {
    name: "kuberay",
    module: OPERATORS_MODULE,
    package: "github.com/ray-project/kuberay/ray-operator",
    aliases: &[],
};
pub const VOLCANO: Program = Program {
    name: "volcano",
    module: VOLCANO_MODULE,
    package: "volcano.sh/volcano/cmd/scheduler",
    aliases: &[],
};
#[cfg(target_os = "linux")]
pub const GPU_DRIVER: Program =
    Program { name: "gpu-driver", module: "tests/real-node/driver", package: ".", aliases: &[] };
const FOLDER: &str = "go-programs";

/// The link's name, our module, and its dependency that the link leads to.
const SOURCES: [(&str, &str, &str); 4] = [
    ("jobset", OPERATORS_MODULE, JOBSET.package),
    ("kuberay", OPERATORS_MODULE, KUBERAY.package),
    ("scheduler-plugins", OPERATORS_MODULE, "sigs.k8s.io/scheduler-plugins"),
    ("volcano", VOLCANO_MODULE, "volcano.sh/volcano"),
];

/// Builds those of `programs` that are missing or out of date, and returns the folder.
pub fn install(programs: &[Program]) -> Result<PathBuf> {
    let folder = cache::folder(FOLDER)?;
    let _lock = cache::lock(&folder)?;
    make_folder(folder.join("bin"))?;
    make_folder(folder.join("modules"))?;
    for program in programs {
        program.build(&folder)?;
    }
    for (name, module, dependency) in SOURCES {
        relink(&folder.join("modules").join(name), &download(module, dependency, "Dir")?)?;
    }
    Ok(folder)
}

impl Program {
    /// Builds it alone if it is missing or out of date, and returns its path.
    #[cfg(target_os = "linux")]
    pub fn install(&self) -> Result<PathBuf> {
        let folder = cache::folder(FOLDER)?;
        let _lock = cache::lock(&folder)?;
        make_folder(folder.join("bin"))?;
        self.build(&folder)?;
        Ok(folder.join("bin").join(self.name))
    }

    fn build(&self, folder: &Path) -> Result<()> {
        let (program, stamp) =
            (folder.join("bin").join(self.name), folder.join(self.name).with_extension("inputs"));
        let flags = self.linker_flags()?;
        // Go trims its build cache after some days, and would then compile everything again.
        let inputs = [self.package, &flags, &self.sources()?].join("\n");
        if program.exists() && read(&stamp).is_ok_and(|built| built == inputs) {
            return Ok(());
        }
        eprintln!("building {} with go; the first time takes minutes", self.name);
        let start = Instant::now();
        write(&stamp, "")?;
        let mut build = go(self.module);
        build.args(["build", "-trimpath", "-ldflags", &flags, "-o"]).arg(&program).arg(self.package);
        output(build.stderr(Stdio::inherit()))?;
        for alias in self.aliases {
            relink(&program.with_file_name(alias), self.name)?;
        }
        eprintln!("built {} in {:.0?}", self.name, start.elapsed());
        write(stamp, inputs)
    }

    /// Kubernetes learns its version from the linker, and derives its default APIs and feature gates from it.
    fn linker_flags(&self) -> Result<String> {
        if self.name != KUBERNETES.name {
            return Ok("-s -w".into());
        }
        let version = download(self.module, "k8s.io/kubernetes", "Version")?;
        let minor = version.split('.').nth(1).with_context(|| format!("{version} has no minor version"))?;
        let set = "-X k8s.io/component-base/version";
        Ok(format!("-s -w {set}.gitVersion={version} {set}.gitMajor=1 {set}.gitMinor={minor}"))
    }

    /// The text of every file in its module.
    fn sources(&self) -> Result<String> {
        let folder = in_workspace(self.module);
        let entries = fs::read_dir(&folder).with_context(|| format!("cannot list {}", folder.display()))?;
        let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        files.sort();
        files.iter().map(read).collect()
    }
}

fn in_workspace(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

fn go(module: &str) -> Command {
    let mut go = Command::new("go");
    go.current_dir(in_workspace(module)).env("CGO_ENABLED", "0").env("GOWORK", "off");
    go
}

/// Puts a dependency of `module` into Go's module cache, and returns one field of Go's description of it.
fn download(module: &str, dependency: &str, field: &str) -> Result<String> {
    let described: Value =
        serde_json::from_str(&output(go(module).args(["mod", "download", "-json", dependency]))?)?;
    Ok(described[field].as_str().with_context(|| format!("go gives no {field} for {dependency}"))?.into())
}

/// Leaves a correct link alone, since another run may be using it.
fn relink(path: &Path, target: &str) -> Result<()> {
    if fs::read_link(path).is_ok_and(|current| current == Path::new(target)) {
        return Ok(());
    }
    // This removes a link, and not what it leads to.
    remove_folder(path)?;
    link(path, target)
}
