//! The `weir` command.

mod allocator;

fn main() -> std::process::ExitCode {
    weir::shell::main()
}
