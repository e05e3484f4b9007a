//! Everything that the `trimtab` binary asks of a component: flags, installation, start, `check`, `why` and pages.

use std::{any::Any, sync::Arc};

use anyhow::Result;
use async_trait::async_trait;
use clap::{ArgMatches, Args, Command};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use trimtab::{Cluster, Key, Manager, ManagerBuilder, MissingPermission, install::Needs};
use trimtab_api::limit::Limit;

use crate::{
    check::Checker,
    page::{Backend, Section},
    why::{Application, ConsoleClient, Explanation, Hold, Inquiry, Kind},
};

/// The binary's service account, and the prefix of the names of roles and Leases.
pub const PROGRAM: &str = "trimtab";

/// A component, with the values of its flags. `namespace` is always the one that the binary runs in.
#[async_trait(?Send)]
#[expect(unused_variables, reason = "the defaults do nothing")]
pub trait Registration: Any {
    /// Its name and other fixed facts.
    fn descriptor(&self) -> Descriptor;

    /// The field that holds its flags of one group.
    fn flags(&mut self, group: FlagGroup) -> Option<&mut dyn Flags> {
        None
    }

    /// Rejects flags that cannot work, without touching a cluster.
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    /// What `install` applies.
    fn needs(&self, namespace: &str) -> Needs;

    /// What `run` requires, whichever flags `install` was given.
    fn least_needs(&self, namespace: &str) -> Needs {
        self.needs(namespace)
    }

    /// What must follow `trimtab install --components` to meet those needs.
    fn install_arguments(&self, namespace: &str) -> String {
        self.descriptor().name.into()
    }

    /// All its CRDs, optional ones included.
    fn crds(&self) -> Vec<CustomResourceDefinition> {
        self.needs(PROGRAM).crds
    }

    /// Removes what would block the cluster once the component is gone, and says what was done.
    async fn uninstall(&self, cluster: &Cluster, namespace: &str) -> Result<&'static str>;

    /// Applies its settings that concern the whole process.
    async fn configure(&self, builder: ManagerBuilder, process: &Process) -> Result<ManagerBuilder> {
        Ok(builder)
    }

    /// Adds it to the manager, under the descriptor's name. Returns the data behind its pages, if it has any.
    async fn start(&self, manager: &Manager, process: &Process) -> Result<Option<Arc<dyn Backend>>>;

    /// Sends a dry run that its webhooks must refuse, by which `up` knows that the API server calls them.
    async fn probe_webhooks(&self, cluster: &Cluster, namespace: &str) -> Option<trimtab::Result<()>> {
        None
    }

    /// Advice for a run that has ended because the API server denied a permission.
    fn remedy(&self, missing: &MissingPermission, process: &Process) -> Option<&'static str> {
        None
    }

    /// Its rules for `check`.
    async fn checker(&self) -> Result<Option<Box<dyn Checker>>> {
        Ok(None)
    }

    /// Explains an object of one of the descriptor's kinds.
    async fn explain(&self, inquiry: &Inquiry<'_>) -> Result<Explanation> {
        anyhow::bail!("cannot explain {}", inquiry.target)
    }

    /// Fills in where one of its limits is declared, and who uses it.
    async fn trace(
        &self,
        inquiry: &Inquiry<'_>,
        leader: Option<&(dyn ConsoleClient + 'static)>,
        limit: &mut Limit,
    ) {
    }

    /// Fills in what it knows of a hold on a [waiting](Hold::waiting) pod.
    async fn trace_wait(
        &self,
        inquiry: &Inquiry<'_>,
        leader: Option<&(dyn ConsoleClient + 'static)>,
        hold: &mut Hold,
    ) {
    }

    /// Asks its leader for the application of a [pod](crate::why::Subject::Pod).
    async fn application(
        &self,
        leader: &(dyn ConsoleClient + 'static),
        pod: &Key,
        uid: &str,
    ) -> Result<Option<Application>> {
        Ok(None)
    }
}

/// The fixed facts of a component.
#[derive(Clone, Copy, Default)]
pub struct Descriptor {
    /// As in `--components`.
    pub name: &'static str,
    /// Whether it serves webhooks, or `None` if it has none to serve.
    pub webhooks: Option<bool>,
    /// Whether `up` starts it only when it is named.
    pub opt_in: bool,
    /// Whether one thread is enough when it runs alone.
    pub single_threaded: bool,
    /// Whether it leaves no webhooks or finalizers, so that uninstalling only has to stop it.
    pub leaves_nothing: bool,
    /// Where its leader may be recorded besides the Lease `trimtab-NAME`.
    pub other_lease: Option<OtherLease>,
    /// The kinds that it explains.
    pub kinds: &'static [Kind],
    /// Its pages and routes.
    pub console: Section,
}

impl Descriptor {
    /// The name of its roles, their bindings and its Lease.
    pub fn full_name(&self) -> String {
        format!("{PROGRAM}-{}", self.name)
    }
}

/// A Lease that a component shares with the program that it replaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherLease {
    /// Its configuration may name any Lease in our namespace.
    Configured,
    /// The namespace and name of its default Lease.
    At(&'static str, &'static str),
}

/// The process that a component runs in.
pub struct Process {
    /// The names of all its components.
    pub components: Vec<&'static str>,
    /// Whether replicas elect leaders.
    pub leader_elect: bool,
}

/// The commands that take a group of flags. `up` takes all but those of `check`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FlagGroup {
    /// `install`, `uninstall` and `run`, which must be given the same values.
    Shared,
    /// `install`.
    Install,
    /// `run`.
    Run,
    /// `check`.
    Check,
}

/// Any struct that derives [`Args`]. Give it `#[group(skip)]`, so that its name cannot collide with another's.
pub trait Flags {
    /// Adds the flags to a command.
    fn add_to(&self, command: Command) -> Command;
    /// Takes their values from a command line.
    fn read(&mut self, matches: &ArgMatches) -> Result<(), clap::Error>;
}

impl<T: Args> Flags for T {
    fn add_to(&self, command: Command) -> Command {
        T::augment_args(command)
    }

    fn read(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        T::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

/// Parses a flag that names a namespace.
pub fn dns_label(name: &str) -> Result<String, &'static str> {
    if trimtab::names::is_dns_label(name) {
        return Ok(name.into());
    }
    Err("a namespace's name is up to 63 lower-case letters, digits and inner dashes")
}
