//! The `trueup` binary. All of it is in the library.

fn main() -> std::process::ExitCode {
    trueup::run()
}
