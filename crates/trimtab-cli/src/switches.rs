//! Every switch takes a value after `=`, as kubectl's do: `--watch`, `--watch=true` and `--watch=false`.
//!
//! To clap, `--watch=false` is a flag that is present. So a command checks its switches' conflicts itself, by value.

use std::any::TypeId;

use clap::{Arg, ArgAction, Command, builder::BoolishValueParser};

/// Changes the switches of a command and of all its subcommands.
pub fn accept_values(command: Command) -> Command {
    command.mut_args(accept_value).mut_subcommands(accept_values)
}

fn accept_value(flag: Arg) -> Arg {
    let flag = match flag.get_action() {
        ArgAction::SetTrue => flag
            .action(ArgAction::Set)
            .value_name("BOOL")
            .num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .default_value("false")
            .hide_default_value(true),
        _ if flag.get_value_parser().type_id() == TypeId::of::<bool>() => flag,
        _ => return flag,
    };
    // The last of several wins.
    let id = flag.get_id().clone();
    flag.value_parser(BoolishValueParser::new()).hide_possible_values(true).overrides_with(id)
}
