//! The `trimtab` and `kubectl-hns` commands. This is a library only so that the two binaries share code.

mod check;
mod check_webhooks;
mod components;
mod connection;
mod flags;
mod fleet;
mod hns;
mod install;
mod leader;
mod manifest;
mod permissions;
mod problem;
mod queues;
mod run;
mod status;
mod switches;
mod terminal;
mod up;
mod usage;
mod why;

use std::{path::Path, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use tokio::runtime::{Builder, Runtime};

/// Runs a shared Kubernetes cluster. Start with `trimtab up`.
#[derive(Parser)]
#[command(name = "trimtab", version)]
enum Trimtab {
    /// Start a local cluster with simulated nodes, run the components on it, and load a demo
    Up(up::Up),
    /// Apply the components' namespace, CRDs and roles
    Install(install::Install),
    /// Remove the components' webhooks and finalizers, and no user data
    Uninstall(install::Uninstall),
    /// Run the components on a cluster
    Run(Box<run::Run>),
    /// Validate queue files and manifests, without a cluster
    Check(check::Check),
    /// Test whether the API server can reach webhooks at an address
    CheckWebhooks(check_webhooks::CheckWebhooks),
    /// Explain what blocks a pod, a quota, an anchor, a Flink job or a Seed
    Why(why::Why),
    /// Show who leads each component, each watch's age and each controller's queue
    Status(status::Status),
    /// Show each queue's guarantee, use and waiting work, or what a changed queue file or quota would do
    Queues(queues::Queues),
    /// Report CPU-hours and GPU-hours by team, queue and user
    Usage(usage::Usage),
    /// Arrange namespaces in trees, and see their quotas
    Hns(hns::Hns),
    /// Invite clusters to a fleet, join one, and list its members
    Fleet(fleet::Fleet),
    /// Print the script that completes commands and flags in a shell
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
}

/// Arranges namespaces in trees, and shows their quotas.
#[derive(Parser)]
#[command(name = "kubectl-hns", bin_name = "kubectl hns", version = concat!("version ", env!("CARGO_PKG_VERSION")))]
struct Plugin {
    #[command(flatten)]
    hns: hns::Hns,
}

/// Runs `trimtab`, or the plug-in if it was started through a link named `kubectl-hns`.
pub fn trimtab() -> ExitCode {
    if std::env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("kubectl-hns")) {
        return kubectl_hns();
    }
    let is_single_threaded =
        |command: &Trimtab| matches!(command, Trimtab::Run(run) if run.is_single_threaded());
    execute(is_single_threaded, async |command| match command {
        Trimtab::Up(up) => Box::pin(up.execute()).await,
        Trimtab::Install(install) => install.execute().await,
        Trimtab::Uninstall(uninstall) => uninstall.execute().await,
        Trimtab::Run(run) => run.execute().await,
        Trimtab::Check(check) => check.execute().await,
        Trimtab::CheckWebhooks(check) => check.execute().await,
        Trimtab::Hns(hns) => hns.execute().await,
        Trimtab::Fleet(fleet) => fleet.execute().await,
        Trimtab::Why(why) => Box::pin(why.execute()).await,
        Trimtab::Status(status) => status.execute().await,
        Trimtab::Queues(queues) => queues.execute().await,
        Trimtab::Usage(usage) => usage.execute().await,
        Trimtab::Completions { shell } => completions(shell),
    })
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    // The generator panics when its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Trimtab::command(), "trimtab", &mut script);
    terminal::write(&String::from_utf8(script)?)
}

/// Runs the kubectl plug-in.
pub fn kubectl_hns() -> ExitCode {
    execute(|_| true, async |plugin: Plugin| plugin.hns.execute().await)
}

/// Every failure exits with 1, a mistyped flag too, as with kubectl.
fn execute<P: Parser>(
    is_single_threaded: fn(&P) -> bool,
    command: impl AsyncFnOnce(P) -> Result<()>,
) -> ExitCode {
    let mut definition = switches::accept_values(P::command());
    let parsed = definition.try_get_matches_from_mut(std::env::args_os());
    let arguments = match parsed
        .and_then(|mut it| P::from_arg_matches_mut(&mut it))
        .map_err(|it| it.format(&mut definition))
    {
        Ok(arguments) => arguments,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    let outcome = runtime(is_single_threaded(&arguments)).map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command(arguments));
        // A name lookup that hangs cannot be cancelled, and must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(|error| problem::report(&error), |()| ExitCode::SUCCESS)
}

/// The allocator keeps a heap for each thread, so a command that mostly waits gets one, and none gets many.
fn runtime(is_single_threaded: bool) -> std::io::Result<Runtime> {
    const MAX_THREADS: usize = 4;
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let mut builder =
        if is_single_threaded { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(threads).enable_all().build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_do_not_collide() {
        switches::accept_values(Trimtab::command()).debug_assert();
        switches::accept_values(Plugin::command()).debug_assert();
    }

    /// Each command and flag, with the variable that it reads and its default.
    fn listing(command: &clap::Command, path: &str) -> Vec<String> {
        let flags = command.get_arguments().map(|flag| {
            let words = [
                flag.get_long().map(|long| format!("--{long}")),
                flag.get_short().map(|short| format!("-{short}")),
                flag.is_positional().then(|| flag.get_id().as_str().to_uppercase()),
                flag.get_env().map(|name| format!("${}", name.display())),
                flag.get_default_values().first().map(|value| format!("={}", value.display())),
            ];
            words.into_iter().flatten().fold(path.to_owned(), |line, word| format!("{line} {word}"))
        });
        let inner =
            command.get_subcommands().flat_map(|it| listing(it, &format!("{path} {}", it.get_name())));
        [path.to_owned()].into_iter().chain(flags).chain(inner).collect()
    }

    #[test]
    fn the_commands_and_flags_are_those_of_the_listing() {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../api/commands.txt");
        let now = listing(&Trimtab::command(), "trimtab");
        if std::env::var_os("TRIMTAB_WRITE_LISTING").is_some() {
            std::fs::write(&file, now.join("\n") + "\n").unwrap();
        }
        let listed: Vec<_> = std::fs::read_to_string(file).unwrap().lines().map(String::from).collect();
        let only_in = |one: &[String], other: &[String]| {
            one.iter().filter(|it| !other.contains(it)).cloned().collect::<Vec<_>>()
        };
        let (gone, new) = (only_in(&listed, &now), only_in(&now, &listed));
        assert!(
            gone.is_empty() && new.is_empty(),
            "gone: {gone:#?}, new: {new:#?}; CONTRIBUTING.md says what to do"
        );
    }

    #[test]
    fn every_flag_of_the_main_commands_reads_the_variable_of_its_name() {
        for command in Trimtab::command().get_subcommands().filter(|command| command.get_name() != "hns") {
            for flag in command.get_arguments().filter(|flag| !flag.is_hide_set() && !flag.is_positional()) {
                let name = match (command.get_name(), flag.get_long().unwrap()) {
                    // `TRIMTAB_NAMESPACE` always means ours, and this is the object's.
                    ("why", "namespace") => None,
                    (_, long) => Some(long.trim_start_matches("trimtab-")),
                };
                let variable = name.map(|name| format!("TRIMTAB_{}", name.to_uppercase().replace('-', "_")));
                assert_eq!(flag.get_env().and_then(|name| name.to_str()), variable.as_deref());
            }
        }
    }
}
