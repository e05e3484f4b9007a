//! The images that pods on the node can run. Each is built on the host, and imported when it is asked for.

use std::{
    fs::File,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    flink::{self, Flink},
    folders::Folders,
    image::Image,
};
use crate::command::{link, output, words, write};

type Recipe = fn(&mut Image, &Folders) -> Result<()>;

const RECIPES: &[(&str, Recipe)] = &[("pause", pause), ("busybox", busybox), ("trimtab", trimtab)];
/// Those that are small enough to import without being asked.
pub const AT_START: [&str; 2] = ["pause", "busybox"];

/// Holds a pod's namespaces, and does nothing until it is told to end.
fn pause(image: &mut Image, folders: &Folders) -> Result<()> {
    image.layer()?.copy(&folders.debian().join("usr/bin/catatonit"), "/pause")?;
    image.configure(json!({"Entrypoint": ["/pause", "-P"], "User": "65535:65535"}));
    Ok(())
}

fn busybox(image: &mut Image, folders: &Folders) -> Result<()> {
    let base = image.layer()?;
    base.folder("/tmp", 0o1777)?;
    base.write("/etc/passwd", "root:x:0:0::/:/bin/sh\n", 0o644)?;
    let programs = image.layer()?;
    programs.copy(&folders.busybox(), "/bin/busybox")?;
    let names = output(Command::new(folders.busybox()).arg("--list"))?;
    for name in names.lines().filter(|name| *name != "busybox") {
        programs.link(&format!("/bin/{name}"), "busybox")?;
    }
    image.configure(json!({"Cmd": ["sh"], "Env": ["PATH=/bin"]}));
    Ok(())
}

/// What the Dockerfile makes, from the debug build and with only the libraries that it needs.
fn trimtab(image: &mut Image, folders: &Folders) -> Result<()> {
    let instruction = |name: &str| {
        let mut lines = include_str!("../../inputs/Dockerfile").lines();
        lines
            .find_map(|line| line.strip_prefix(name))
            .with_context(|| format!("the Dockerfile has no {name}"))
    };
    let entry_point: [String; 1] = serde_json::from_str(instruction("ENTRYPOINT ")?)?;
    let (layer, program) = (image.layer()?, folders.bin().join("trimtab"));
    output(words("strip -o").arg(layer.path(&entry_point[0])?).arg(&program))?;
    layer.copy_libraries(&[program])?;
    layer.copy(&folders.helm().join("bin/helm"), "/usr/local/bin/helm")?;
    let authorities = "/etc/ssl/certs/ca-certificates.crt";
    layer.copy(Path::new(authorities), authorities)?;
    layer.folder("/tmp", 0o1777)?;
    image.configure(
        json!({"Entrypoint": entry_point, "User": instruction("USER ")?, "Env": ["PATH=/usr/local/bin"]}),
    );
    Ok(())
}

/// With a tag other than `latest`, the kubelet does not try to pull an image that it has.
pub fn reference(name: &str) -> String {
    format!("localhost/{name}:1")
}

/// Builds the small images, and offers those of `flinks`, which are installed.
pub fn build_all(folders: &Folders, flinks: &[Flink]) -> Result<()> {
    for (name, recipe) in RECIPES {
        let mut image = Image::new(folders.images().join(name));
        recipe(&mut image, folders)
            .and_then(|()| image.pack(&reference(name), &folders.images().join(format!("{name}.tar"))))
            .with_context(|| format!("cannot build the image {name}"))?;
    }
    let offer =
        |flink: &Flink| link(folders.images().join(format!("{}.tar", flink.name)), flink.archive(folders));
    flinks.iter().try_for_each(offer)
}

/// Gives the image to containerd, unless that has been done, and returns its reference.
pub fn import(folders: &Folders, name: &str) -> Result<String> {
    let archive = archive(folders, name)?;
    let done = archive.with_extension("imported");
    let turn = File::open(&archive).with_context(|| format!("cannot open {}", archive.display()))?;
    turn.lock()?;
    if !done.exists() {
        output(words("ctr --namespace k8s.io images import").arg(&archive))?;
        write(done, "")?;
    }
    Ok(reference(name))
}

/// The jar of jobs that a Flink image holds.
pub fn jar(folders: &Folders, name: &str) -> Result<PathBuf> {
    archive(folders, name)?;
    let flink = flink::ALL.iter().find(|flink| flink.name == name);
    Ok(flink.with_context(|| format!("the image {name} has no jar"))?.jobs(folders))
}

/// Only this run's count, so that no test passes by what another run left in the cache.
fn archive(folders: &Folders, name: &str) -> Result<PathBuf> {
    let names: Vec<_> = RECIPES.iter().map(|(name, _)| *name).chain(flink::ALL.map(|it| it.name)).collect();
    ensure!(names.contains(&name), "there is no image {name:?}, only {}", names.join(", "));
    let archive = folders.images().join(format!("{name}.tar"));
    ensure!(archive.exists(), "the image {name} needs `cargo xtask real-node --all`");
    Ok(archive)
}
