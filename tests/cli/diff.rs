//! `opcheck diff`, and the files of tensors that it and specs read.

use crate::support::Scratch;

const FILES: &str = r#"
import os, ml_dtypes, numpy as np, torch
from safetensors.torch import save_file
x = torch.randn(6, 40, generator=torch.Generator().manual_seed(0))
narrow = x.bfloat16()
np.save("x.npy", x.numpy())
x.numpy().tofile("x.bin")
torch.save(x.t().contiguous().t(), "x.pt")
torch.save(narrow, "narrow.pt", pickle_protocol=4)
np.save("narrow.npy", narrow.float().numpy().astype(ml_dtypes.bfloat16))
for name in ("float8_e4m3fn", "float8_e5m2"):
    torch.save(x.to(getattr(torch, name)), f"{name}.pt")
    np.save(f"{name}.npy", x.numpy().astype(getattr(ml_dtypes, name)))
both = {"a": x, "b": torch.arange(5)}
save_file(both, "both.safetensors")
torch.save({**both, "a": torch.nn.Parameter(x), "step": 3}, "both.pt")
np.savez_compressed("both.npz", a=x.numpy(), b=np.arange(5, dtype="int32"))
wrong = x.clone()
wrong[:, -1] *= 1.5
for folder, a in (("got", wrong), ("want", x)):
    os.makedirs(f"{folder}/deep")
    np.save(f"{folder}/a.npy", a.numpy())
    np.save(f"{folder}/{folder}.npy", x.numpy())
    save_file(both, f"{folder}/deep/both.safetensors")
for name, byte in (("pair", 0x12), ("other_pair", 0x72)):
    pair = torch.tensor([byte], dtype=torch.uint8)
    torch.save(pair.view(torch.float4_e2m1fn_x2), f"{name}.pt")
    pair.numpy().tofile(f"{name}.bin")
class Code:
    def __reduce__(self):
        return os.mkdir, ("ran",)
torch.save({"a": Code()}, "code.pt")
torch.save(torch.zeros(1).expand(2**45), "huge.pt")
for name in ("x.npy", "x.bin", "x.pt", "both.npz", "both.safetensors"):
    open(f"short.{name}", "wb").write(open(name, "rb").read()[:-24])
"#;

fn with_files() -> Scratch {
    let scratch = Scratch::new();
    scratch.python(&["-c", FILES]).exits(0);
    scratch
}

#[test]
fn every_kind_of_file_reads_as_the_same_tensors() {
    let scratch = with_files();
    for line in [
        "x.pt x.npy",
        "x.bin x.npy",
        "x.npy x.bin",
        "x.bin x.bin --dtype float32 --shape 6,40",
        "narrow.npy narrow.pt",
        "narrow.pt x.npy",
        "float8_e4m3fn.npy float8_e4m3fn.pt",
        "float8_e5m2.pt float8_e5m2.npy",
        "both.npz both.safetensors",
        "both.pt both.npz",
        "both.pt:a x.npy",
    ] {
        scratch
            .run(&format!("diff {line} --tolerance exact"))
            .exits(0);
    }
    scratch.write(
        "spec.yaml",
        "op: neg
cases:
  - inputs: {input: {file: x.npy}}
  - inputs: {input: {file: x.pt}}
  - inputs: {input: {file: 'both.safetensors:a'}}
  - inputs: {input: {file: x.bin, dtype: float32, shape: [6, 40]}}",
    );
    let ran = scratch.report("run spec.yaml").exits(0);
    assert!(
        ran.cases()
            .iter()
            .all(|case| case["inputs"] == ran.cases()[0]["inputs"])
    );
}

#[test]
fn folders_are_matched_by_name_and_errors_are_sized_in_roundings() {
    let scratch = with_files();
    let ran = scratch.report("diff got want").exits(1);
    let ran = ran
        .says("the right ones × 1.5")
        .says("the rule is `torch`")
        .statuses(&[
            ("a", "fail"),
            ("deep/both/b", "pass"),
            ("got", "unchecked"),
            ("want", "fail"),
        ]);
    assert!(ran.tensor("a", "got")["picture"]["maps"].is_array());

    let ran = scratch.report("diff narrow.pt x.npy").exits(0);
    let largest = ran.tensor("narrow.pt", "got")["roundings"]["largest"].as_f64();
    assert!(largest > Some(0.5) && largest <= Some(1.0), "{largest:?}");
    scratch.run("diff narrow.pt x.npy --rtol 1e-4").exits(1);
    scratch
        .run("diff x.npy x.npy --atol 100 --deny weak")
        .exits(1);
}

#[test]
fn a_file_that_cannot_be_read_gets_a_clear_error() {
    let scratch = with_files();
    for (line, message) in [
        ("short.x.npy x.npy", "it is cut short"),
        (
            "short.x.bin x.npy",
            "it has 936 bytes, and float32 [6, 40] takes 960",
        ),
        ("short.x.pt x.npy", "it is damaged"),
        ("short.both.npz both.npz", "it is damaged"),
        ("short.both.safetensors both.npz", "it is damaged"),
        (
            "code.pt x.npy",
            "pickled `posix.mkdir`, which opcheck never loads",
        ),
        ("huge.pt x.npy", "more memory than is free"),
        ("pair.pt other_pair.pt", "as uint8"),
        ("pair.bin other_pair.bin --dtype int4", "as uint8"),
        ("x.bin x.bin", "--dtype"),
        ("x.npy float8_e4m3fn.npy", "--dtype"),
        ("both.npz x.npy", "FILE:NAME"),
        ("both.npz:c x.npy", "no tensor `c`, but `a` and `b`"),
        ("x.npy x.npy --tolerance auto", "need an op"),
    ] {
        scratch.run(&format!("diff {line}")).exits(2).says(message);
    }
    assert!(!scratch.path("ran").exists());
}
