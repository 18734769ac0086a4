fn main() -> std::process::ExitCode {
    opcheck::main()
}
