fn main() -> std::process::ExitCode {
    hpa_guard::run()
}
