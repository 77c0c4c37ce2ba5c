fn main() -> std::process::ExitCode {
    trueup::run()
}
