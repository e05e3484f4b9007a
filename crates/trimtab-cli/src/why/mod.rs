//! `trimtab why`: what holds an object up.
//!
//! [`gather`] reads the object and what it waits for, and [`explain`] names the holds in that. A hold may name a
//! [`limit`], which [`trace`] follows to its declaration and its users. [`history`] asks the leader, and [`answer`]
//! puts it all in words. Only `gather`, `trace` and `history` read anything.

mod answer;
mod explain;
mod gather;
mod history;
mod limit;
mod target;
mod trace;
mod usage;

use anyhow::Result;
use clap::Args;
use jiff::Timestamp;

use self::{answer::Answer, history::Witness, target::Target};
use crate::{connection::Connection, flags::dns_label, leader::Reach, terminal::Output};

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
    reach: Reach,
    #[command(flatten)]
    connection: Connection,
}

impl Why {
    pub async fn execute(self) -> Result<()> {
        let (kind, name) = target::parse(&self.object, self.name.as_deref())?;
        let (reader, config) = self.connection.open_reader().await?;
        let target = Target::new(kind, self.namespace.as_ref().unwrap_or(&config.default_namespace), name);

        let (mut finding, governor) = Box::pin(gather::examine(&reader, &target)).await?;
        let warnings = gather::warnings(&reader, &target, &finding).await;
        let saw_everything = !reader.has_gaps();
        let witness = match governor {
            Some(governor) => {
                Witness::find(&reader, &self.reach.dialer(config), &self.trimtab_namespace, governor).await
            }
            None => None,
        };
        if let Some(namespace) = target.key.namespace() {
            let scheduler = witness.as_ref().and_then(Witness::scheduler);
            Box::pin(trace::complete(&reader, namespace, scheduler, &mut finding)).await;
        }
        let controller = match witness {
            Some(witness) => Some(witness.history().await),
            None => None,
        };
        let answer = Answer::new(&target, finding, saw_everything, warnings, controller, reader.take_gaps());
        self.output.show(&answer, || answer.lines(Timestamp::now()))
    }
}
