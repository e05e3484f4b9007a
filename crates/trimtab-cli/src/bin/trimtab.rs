//! The `trimtab` command.

fn main() -> std::process::ExitCode {
    trimtab_cli::trimtab()
}
