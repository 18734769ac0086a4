//! JAX and Triton.

use crate::support::{Ran, Scratch};

#[test]
fn jaxs_own_ops_pass() {
    let specs = "%/specs/maxpool.yaml %/specs/unary.yaml %/examples/candle";
    let ran = Scratch::new().report(&format!(
        "run {specs} -b jax --filter 'layers|negative|exp'"
    ));
    assert_eq!(
        ran.exits(0).tensor("layers/conv", "grad.weight")["status"],
        "pass"
    );
}

#[test]
fn a_jax_function_has_its_gradients_from_vjp() {
    let wrong = "
import jax
def softmax(x, dim):
    e = jax.numpy.exp(x)
    return e / jax.lax.stop_gradient(e.sum(dim, keepdims=True))
";
    let scratch = Scratch::with(&[("wrong.py", wrong)]);
    scratch
        .run("run %/examples/jax -b jax@%/examples/jax/kernels.py --deny weak")
        .exits(0);
    let ran = scratch
        .report("run %/examples/jax -b jax@wrong.py --filter float32")
        .exits(1);
    let status = |name| ran.tensor("softmax[dim=0,dtype=float32]", name)["status"].clone();
    assert_eq!([status("output"), status("grad.input")], ["pass", "fail"]);
}

#[test]
fn a_triton_kernel_runs_under_the_interpreter() {
    let scratch = Scratch::new();
    let mut command = scratch.command("run . --deny weak --golden");
    command
        .arg(scratch.path("golden"))
        .current_dir(crate::support::repo("examples/triton"));
    Ran::of(&mut command)
        .exits(0)
        .says("grad.input")
        .says("4 cases: 4 pass");
}
