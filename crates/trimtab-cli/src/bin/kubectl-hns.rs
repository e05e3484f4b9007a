//! `trimtab hns` as a kubectl plug-in.

fn main() -> std::process::ExitCode {
    trimtab_cli::kubectl_hns()
}
