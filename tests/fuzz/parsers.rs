//! `cargo xtask fuzz` builds and runs this.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| opcheck::fuzz::parsers(bytes));
