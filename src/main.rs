fn main() -> std::process::ExitCode {
    lease::cli::main()
}
