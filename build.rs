//! Compiles the libtorch worker's C++ shim. Without the `libtorch` feature it does nothing.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "libtorch")]
    build_shim();
}

#[cfg(feature = "libtorch")]
fn build_shim() {
    use std::env;
    use std::path::Path;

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
