//! What the Flink images have beneath Flink: a user, a Java runtime, and the host's programs that its scripts call.

use std::path::Path;

use anyhow::{Context, Result};

use crate::{
    command::{output, words},
    node::image::Layer,
};

const PROGRAMS: &str = "awk basename bash cat chmod cp cut date dirname env expr find grep head hostname id ln ls \
    mkdir mv readlink rev rm sed setpriv sh sleep sort tail touch tr uname wc";
const MODULES: &str = "java.se,jdk.crypto.ec,jdk.management,jdk.security.auth,jdk.unsupported,jdk.zipfs";
/// Without the optimising compiler and a concurrent collector, a JVM starts on much less CPU.
const JVM_OPTIONS: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData";

pub fn fill(layer: &Layer) -> Result<()> {
    layer.folder("/tmp", 0o1777)?;
    layer.write("/etc/passwd", "root:x:0:0::/:/bin/sh\nflink:x:9999:9999::/opt/flink:/bin/sh\n", 0o644)?;
    layer.write("/etc/group", "root:x:0:\nflink:x:9999:\n", 0o644)?;
    layer.write("/etc/nsswitch.conf", "hosts: files dns\n", 0o644)?;
    // Without it, Java cannot take an argument or a file name that is not ASCII.
    layer.copy(Path::new("/usr/lib/locale/C.utf8"), "/usr/lib/locale/C.utf8")?;
    for folder in ["bin", "lib", "lib64"] {
        layer.folder(&format!("/usr/{folder}"), 0o755)?;
        layer.link(&format!("/{folder}"), &format!("usr/{folder}"))?;
    }

    let java = layer.path("/opt/java")?;
    let mut jlink = words("jlink -J-XX:TieredStopAtLevel=1 --no-header-files --no-man-pages --add-modules");
    output(jlink.args([MODULES, &format!("--add-options={JVM_OPTIONS}"), "--output"]).arg(&java))?;

    let mut programs = vec![java.join("bin/java"), java.join("lib/server/libjvm.so")];
    for name in PROGRAMS.split_whitespace() {
        let path = format!("/usr/bin/{name}");
        layer.copy(Path::new(&path), &path).with_context(|| format!("the host has no {name}"))?;
        programs.push(path.into());
    }
    layer.copy_libraries(&programs)
}
