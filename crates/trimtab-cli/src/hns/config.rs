//! `hns config`: which resources are copied down trees.

use anyhow::{Result, bail};
use clap::Subcommand;
use trimtab::Key;
use trimtab_api::hnc::{HncConfiguration, Mode, ResourceSpec, names};

use super::{Session, edit::rewrite, forest::condition_line};

#[derive(Subcommand)]
pub enum Command {
    /// Show each resource's mode, and what is wrong
    Describe,
    /// Set a resource's mode
    SetResource {
        /// Its plural name, such as secrets
        resource: String,
        /// Its API group [default: the core group]
        #[arg(long, default_value = "", hide_default_value = true)]
        group: String,
        #[arg(long, value_parser = mode, help = "Propagate, AllowPropagate, Remove or Ignore, in any letter case")]
        mode: Mode,
        /// Start copying a resource that is ignored, though objects below may have the same names
        #[arg(short, long)]
        force: bool,
    },
    /// Drop a resource's entry, so that it is ignored
    DeleteType {
        /// Its plural name, such as secrets
        #[arg(long)]
        resource: String,
        /// Its API group [default: the core group]
        #[arg(long, default_value = "", hide_default_value = true)]
        group: String,
    },
}

fn mode(text: &str) -> Result<Mode, &'static str> {
    let modes = [Mode::Propagate, Mode::AllowPropagate, Mode::Remove, Mode::Ignore];
    let named = modes.into_iter().find(|mode| mode.to_string().eq_ignore_ascii_case(text));
    named.ok_or("the modes are Propagate, AllowPropagate, Remove and Ignore")
}

impl Command {
    pub(super) async fn execute(&self, session: &Session) -> Result<()> {
        let read = async || {
            let stored =
                session.cluster.select::<HncConfiguration>().get(&Key::cluster_scoped(names::CONFIG)).await?;
            Ok(stored.unwrap_or_else(|| HncConfiguration::new(Vec::new())))
        };
        let action = "update the HNC Configuration";
        let (config, lines) = rewrite(&session.cluster, action, read, |config| self.apply(config)).await?;
        session.output.show(&config, || lines)
    }

    /// Changes `config`, and gives the lines to print.
    fn apply(&self, config: &mut HncConfiguration) -> Result<Vec<String>> {
        let entries = &mut config.spec.resources;
        match self {
            Self::Describe => Ok(describe(config)),
            Self::SetResource { resource, group, mode, force } => {
                match entries.iter_mut().find(|it| (&it.group, &it.resource) == (group, resource)) {
                    Some(entry) if entry.mode == Some(Mode::Ignore) && mode.copies() && !force => bail!(
                        "going from Ignore to {mode} may conflict with {resource} in descendant namespaces; \
                         set the mode Remove first to have conflicts found, or pass --force"
                    ),
                    Some(entry) => entry.mode = Some(*mode),
                    None => entries.push(ResourceSpec::new(group, resource, *mode)),
                }
                Ok(Vec::new())
            }
            Self::DeleteType { resource, group } => {
                let dropped =
                    entries.extract_if(.., |it| (&it.group, &it.resource) == (group, resource)).count();
                let which = format!("type with group: {group}, resource: {resource}");
                Ok(vec![match dropped {
                    0 => format!("Nothing to delete; No configuration for {which}"),
                    _ => format!("Configuration for {which} is deleted"),
                }])
            }
        }
    }
}

fn describe(config: &HncConfiguration) -> Vec<String> {
    let mut lines = vec!["Synchronized resources:".to_owned()];
    for it in &config.status.resources {
        let action = match it.mode {
            Some(Mode::Propagate) => "Propagating",
            Some(Mode::AllowPropagate) => "AllowPropagate",
            Some(Mode::Remove) => "Removing",
            _ => "Ignoring",
        };
        lines.push(format!("* {action}: {} ({}/{})", it.resource, it.group, it.version));
    }
    lines.extend([String::new(), "Conditions:".into()]);
    lines.extend(config.status.conditions.iter().map(condition_line));
    lines
}
