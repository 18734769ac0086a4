//! Lists the Python modules for embedding, and compiles the libtorch worker's C++ shim.

use std::path::Path;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=src/build.rs");
    list_modules("python/opcheck_worker", "modules.rs");
    list_modules("python/opcheck", "api.rs");
    list_modules("python/opcheck/_locate", "locate.rs");
    #[cfg(feature = "libtorch")]
    build_shim();
}

/// Writes the stem and the text of each module of a Python package, as a Rust expression.
fn list_modules(package: &str, list: &str) {
    println!("cargo::rerun-if-changed={package}");
    let mut entries = Vec::new();
    for file in fs::read_dir(package).expect("the Python sources are in the package") {
        let name = file.expect("their folder is readable").file_name();
        if let Some(stem) = name.to_string_lossy().strip_suffix(".py") {
            let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/{package}/{stem}.py")"#);
            entries.push(format!("({stem:?}, include_str!({path})),"));
        }
    }
    entries.sort();
    let out = Path::new(&env::var("OUT_DIR").expect("cargo sets OUT_DIR")).join(list);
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

    // This script runs again after each edit to a Python file, and the shim is slow to compile.
    let source = fs::read_to_string(SHIM).expect("the shim is in the package");
    let inputs = format!("{lib}\n{abi}\n{source}");
    let stamp = Path::new(&out).join("shim.stamp");
    if !fs::read_to_string(&stamp).is_ok_and(|compiled| compiled == inputs) {
        cc::Build::new()
            .cpp(true)
            .std("c++20")
            .opt_level(0)
            .warnings(false)
            .define("_GLIBCXX_USE_CXX11_ABI", abi.as_str())
            .include(Path::new(&lib).with_file_name("include"))
            .file(SHIM)
            // cc would link the shim into every target. The worker asks for it with `#[link]`.
            .cargo_metadata(false)
            .compile("opcheck_shim");
        fs::write(stamp, inputs).expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-link-search=native={out}");

    println!("{LINK_ARG}=-Wl,-rpath,{lib}");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // RPATH rather than RUNPATH, so that another libtorch on LD_LIBRARY_PATH cannot win.
        println!("{LINK_ARG}=-Wl,--disable-new-dtags");
    }
}
