//! The `nodescope` command.

fn main() -> std::process::ExitCode {
    nodescope::main()
}
