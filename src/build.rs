//! Lists the Python worker's modules for embedding, and compiles the libtorch worker's C++ shim.

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    list_modules();
    #[cfg(feature = "libtorch")]
    build_shim();
}

fn list_modules() {
    const PACKAGE: &str = "python/opcheck_worker";
    println!("cargo::rerun-if-changed={PACKAGE}");
    let mut entries = Vec::new();
    for file in fs::read_dir(PACKAGE).expect("the worker's sources are in the package") {
        let name = file.expect("the worker's folder is readable").file_name();
        if let Some(stem) = name.to_string_lossy().strip_suffix(".py") {
            let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/{PACKAGE}/{stem}.py")"#);
            entries.push(format!("({stem:?}, include_str!({path})),"));
        }
    }
    entries.sort();
    let out = Path::new(&env::var("OUT_DIR").expect("cargo sets OUT_DIR")).join("modules.rs");
    fs::write(out, format!("&[{}]", entries.concat())).expect("OUT_DIR is writable");
}

#[cfg(feature = "libtorch")]
fn build_shim() {
    const SHIM: &str = "src/bin/opcheck-libtorch/shim.cpp";
    const LINK_ARG: &str = "cargo::rustc-link-arg-bin=opcheck-libtorch";

    let lib = env::var("DEP_TCH_LIBTORCH_LIB").expect("torch-sys says where libtorch is");
    let out = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let abi = env::var("LIBTORCH_CXX11_ABI").unwrap_or_else(|_| "1".into());
    println!("cargo::rerun-if-changed={SHIM}");
    println!("cargo::rerun-if-env-changed=LIBTORCH_CXX11_ABI");

    cc::Build::new()
        .cpp(true)
        .std("c++20")
        .opt_level(0)
        .warnings(false)
        .define("_GLIBCXX_USE_CXX11_ABI", abi.as_str())
        .include(Path::new(&lib).with_file_name("include"))
        .file(SHIM)
        // cc would link the shim into every target. The worker asks for it with `#[link]` instead.
        .cargo_metadata(false)
        .compile("opcheck_shim");
    println!("cargo::rustc-link-search=native={out}");

    println!("{LINK_ARG}=-Wl,-rpath,{lib}");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // RPATH rather than RUNPATH, so that another libtorch on LD_LIBRARY_PATH cannot win.
        println!("{LINK_ARG}=-Wl,--disable-new-dtags");
    }
}
