//! `trimtab why`: has the kind's component explain an object, and adds Events, usage and the leader's [`history`].

mod answer;
mod history;

use anyhow::{Context, Result};
use clap::Args;
use jiff::Timestamp;
use trimtab_console::why::{self, ConsoleClient, Inquiry, Kind, Target};

use self::{answer::Answer, history::Leaders};
use crate::{
    components::Components,
    connection::Connection,
    flags::dns_label,
    leader::{self, ConsoleFlags},
    terminal::Output,
};

/// The most limits that one answer follows.
const MAX_LIMITS: usize = 6;

#[derive(Args)]
pub struct Why {
    /// The object, as kubectl names it: pod/web-1, hrq/team, quota/cap, subns/child, flinkdep/orders, seed/east, ctrlreg/dns
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The name, if the first word is only the kind
    name: Option<String>,
    /// The object's namespace [default: the context's]
    #[arg(short, long, value_parser = dns_label)]
    namespace: Option<String>,
    /// How to print the answer
    #[arg(short, long, env = "TRIMTAB_OUTPUT", value_enum, default_value_t, value_name = "FORMAT")]
    output: Output,
    /// The namespace that Trimtab runs in
    #[arg(long, env = "TRIMTAB_NAMESPACE", default_value = "trimtab-system", value_parser = dns_label)]
    #[arg(value_name = "NAME")]
    trimtab_namespace: String,
    #[command(flatten)]
    console: ConsoleFlags,
    #[command(flatten)]
    connection: Connection,
}

fn kinds(components: &Components) -> Vec<Kind> {
    components.descriptors().iter().flat_map(|it| it.kinds).copied().collect()
}

impl Why {
    pub async fn execute(self) -> Result<()> {
        let components = Components::new();
        let (kind, name) = why::parse(&kinds(&components), &self.object, self.name.as_deref())?;
        let reader = self.connection.open_reader().await?;
        let config = reader.cluster().config();
        let target = Target::new(kind, self.namespace.as_ref().unwrap_or(&config.default_namespace), name);

        let owner = components.all().into_iter().find(|it| it.descriptor().kinds.contains(&kind));
        let owner = owner.context("no component has that kind")?;
        let inquiry = Inquiry { reader: &reader, target: &target, component: owner.descriptor().name };
        let (mut finding, subject) = owner.explain(&inquiry).await?;
        let warnings = why::warnings(&reader, &target, &finding).await;
        let saw_everything = !reader.has_gaps();

        let (console, namespace) = (&self.console, self.trimtab_namespace.as_str());
        let explaining: Vec<_> =
            components.descriptors().into_iter().filter(|it| !it.kinds.is_empty()).collect();
        // `None` too for a caller without permission to list the Leases.
        let found = match subject {
            None => None,
            Some(_) if console.given().is_some() => Some(Vec::new()),
            Some(_) => leader::find(&reader, namespace, &explaining).await,
        };
        let leaders = found.map(|found| Leaders { console, config, namespace, found });
        let limits = finding.holds.iter_mut().flat_map(|hold| &mut hold.limits);
        for limit in limits.take(MAX_LIMITS).filter(|_| kind.namespaced) {
            let name = limit.owner.component();
            let client = leaders.as_ref().and_then(|it| it.client_for(name).ok());
            for component in components.select(Some(name))? {
                component.trace(&inquiry, client.as_ref().map(|it| it as &dyn ConsoleClient), limit).await;
            }
        }
        let controller = match leaders.zip(subject) {
            Some((leaders, subject)) => Some(leaders.history(owner, &subject).await),
            None => None,
        };
        let answer = Answer::new(&target, finding, saw_everything, warnings, controller, reader.take_gaps());
        self.output.show(&answer, || answer.lines(Timestamp::now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn parse<'a>(first: &'a str, second: Option<&'a str>) -> Result<(Kind, &'a str)> {
        why::parse(&kinds(&Components::new()), first, second)
    }

    #[test]
    fn every_name_in_the_installed_definitions_is_taken() {
        let components = Components::new();
        let crds: Vec<_> = components.all().iter().flat_map(|it| it.crds()).collect();
        for kind in kinds(&components).into_iter().filter(|kind| !kind.group.is_empty()) {
            let spec = crds.iter().find(|it| it.spec.names.kind == kind.name).unwrap().spec.clone();
            let full = format!("{}.{}.{}", spec.names.plural, spec.versions[0].name, spec.group);
            let short = spec.names.short_names.unwrap_or_default();
            for name in [spec.names.kind, spec.names.plural, full].into_iter().chain(short) {
                assert_eq!(parse(&format!("{name}/a"), None).unwrap(), (kind, "a"));
            }
        }
        assert_eq!(
            parse("po", Some("a.b")).unwrap(),
            (Kind::of::<k8s_openapi::api::core::v1::Pod>("po"), "a.b")
        );
    }

    #[test]
    fn what_names_no_object_is_refused() {
        for bad in ["pod", "pod/", "/a", "pod/a/b", "pod/..", "seed.other.example/a", "deploy/a"] {
            assert!(parse(bad, None).is_err(), "{bad}");
        }
    }
}
