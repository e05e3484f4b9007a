//! The components of this binary, and their flags.

use std::any::Any;

use anyhow::{Context, Result, bail};
use clap::{ArgMatches, Args, Command, FromArgMatches};
use trimtab::MissingPermission;
pub use trimtab_console::registration::PROGRAM;
use trimtab_console::registration::{Descriptor, FlagGroup, Process, Registration};

pub type Component<'a> = &'a dyn Registration;

/// Every component, with the flags that it was given.
pub struct Components(Vec<Box<dyn Registration>>);

impl Components {
    /// In the order in which they are installed, started and listed.
    pub fn new() -> Self {
        Self(vec![
            Box::<trimtab_tenancy::TenancyRegistration>::default(),
            Box::<trimtab_scheduler::SchedulerRegistration>::default(),
            Box::<trimtab_flink::FlinkRegistration>::default(),
            Box::<trimtab_fleet::HubRegistration>::default(),
            Box::<trimtab_fleet::AgentRegistration>::default(),
        ])
    }

    pub fn with<const GROUP: usize>(mut self, flags: &ComponentFlags<GROUP>) -> Result<Self> {
        for group in self.0.iter_mut().filter_map(|it| it.flags(GROUPS[GROUP])) {
            group.read(&flags.0)?;
        }
        Ok(self)
    }

    pub fn all(&self) -> Vec<Component<'_>> {
        self.0.iter().map(Box::as_ref).collect()
    }

    pub fn descriptors(&self) -> Vec<Descriptor> {
        self.0.iter().map(|it| it.descriptor()).collect()
    }

    /// The components in a list with commas, each once. No list means all of them.
    pub fn select(&self, list: Option<&str>) -> Result<Vec<Component<'_>>> {
        let Some(list) = list else { return Ok(self.all()) };
        let (wanted, known): (Vec<_>, _) = (list.split(',').map(str::trim).collect(), names(&self.all()));
        if let Some(unknown) = wanted.iter().find(|name| !known.contains(name)) {
            bail!("there is no component {unknown:?}; --components takes: {}", known.join(", "));
        }
        Ok(self.all().into_iter().filter(|it| wanted.contains(&it.descriptor().name)).collect())
    }

    pub fn get<T: Registration>(&self) -> Result<&T> {
        self.0
            .iter()
            .find_map(|it| (it.as_ref() as &dyn Any).downcast_ref())
            .context("a component is not registered")
    }

    pub fn get_mut<T: Registration>(&mut self) -> Result<&mut T> {
        self.0
            .iter_mut()
            .find_map(|it| (it.as_mut() as &mut dyn Any).downcast_mut())
            .context("a component is not registered")
    }

    /// Rejects flags that cannot work, even those of a component that will not run.
    pub fn validate(&self) -> Result<()> {
        self.0.iter().try_for_each(|it| it.validate())
    }
}

pub fn names(components: &[Component<'_>]) -> Vec<&'static str> {
    components.iter().map(|it| it.descriptor().name).collect()
}

/// The help of `--components`.
pub fn help(verb: &str) -> String {
    format!(
        "The components to {verb}, with commas between them: {}",
        names(&Components::new().all()).join(", ")
    )
}

/// Advice for a run of `components` that has ended for lack of a permission.
pub fn remedy_for(components: &[Component<'_>], missing: &MissingPermission) -> Option<&'static str> {
    let process = Process { components: names(components), leader_elect: false };
    components.iter().find_map(|it| it.remedy(missing, &process))
}

const GROUPS: [FlagGroup; 4] = [FlagGroup::Shared, FlagGroup::Install, FlagGroup::Run, FlagGroup::Check];
pub type SharedFlags = ComponentFlags<0>;
pub type InstallFlags = ComponentFlags<1>;
pub type RunFlags = ComponentFlags<2>;
pub type CheckFlags = ComponentFlags<3>;

/// All components' flags of one of the [`GROUPS`], to flatten into a command.
pub struct ComponentFlags<const GROUP: usize>(ArgMatches);

impl<const GROUP: usize> Args for ComponentFlags<GROUP> {
    fn augment_args(command: Command) -> Command {
        let Components(mut all) = Components::new();
        all.iter_mut()
            .filter_map(|it| it.flags(GROUPS[GROUP]))
            .fold(command, |command, it| it.add_to(command))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const GROUP: usize> FromArgMatches for ComponentFlags<GROUP> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(matches.clone()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.clone_from(matches);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused(resource: &str, group: &str, namespace: Option<&str>) -> MissingPermission {
        let namespace = namespace.map(Into::into);
        MissingPermission { verb: "list".into(), group: group.into(), resource: resource.into(), namespace }
    }

    #[test]
    fn flink_is_told_of_its_watched_namespaces_when_it_may_not_watch_all() {
        let all = Components::new();
        let [alone, both, other] =
            ["flink", "tenancy,flink", "scheduler"].map(|it| all.select(Some(it)).unwrap());
        let snapshots = refused("flinkstatesnapshots", "flink.apache.org", None);
        let maps = refused("configmaps", "", None);
        for remedy in
            [remedy_for(&alone, &snapshots), remedy_for(&both, &snapshots), remedy_for(&alone, &maps)]
        {
            let remedy = remedy.unwrap();
            assert!(remedy.contains("kubernetes.operator.watched.namespaces"), "{remedy}");
            assert!(remedy.contains("--flink-conf-dir"), "{remedy}");
        }

        let in_one = refused("flinkdeployments", "flink.apache.org", Some("team"));
        assert_eq!(remedy_for(&alone, &in_one), None);
        assert_eq!(remedy_for(&both, &maps), None);
        assert_eq!(remedy_for(&other, &maps), None);
    }
}
