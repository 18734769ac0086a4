//! Some of candle's ops as a backend, with their gradients.
//!
//! ```sh
//! cargo install --path examples/candle
//! opcheck run examples/candle -b exec@candle-worker
//! ```

use std::collections::HashMap;
use std::process::ExitCode;

use candle_core::{Device, Tensor, Var};
use opcheck::worker::{self, Call, Error, Results, Worker};

fn import(tensor: &worker::Tensor) -> Result<Tensor, Error> {
    Ok(Tensor::from_vec(
        tensor.to_f32()?,
        tensor.shape(),
        &Device::Cpu,
    )?)
}

fn export(tensor: &Tensor) -> Result<worker::Tensor, Error> {
    Ok(worker::Tensor::from_f32(
        tensor.dims(),
        &tensor.flatten_all()?.to_vec1()?,
    ))
}

fn kernels(call: &Call) -> Result<Results, Error> {
    let mut leaves = HashMap::new();
    let mut input = |name: &'static str| -> Result<Tensor, Error> {
        let leaf = Var::from_tensor(&import(call.tensor(name)?)?)?;
        Ok(leaves.entry(name).or_insert(leaf).as_tensor().clone())
    };
    let size = |name| call.int(name).map(|n| n as usize);
    let output = match call.op() {
        "relu" => input("input")?.relu()?,
        "tanh" => input("input")?.tanh()?,
        "mul" => input("input")?.broadcast_mul(&input("other")?)?,
        "mm" => input("input")?.matmul(&input("mat2")?)?,
        "conv2d" if !call.has("bias") => {
            let (padding, stride) = (size("padding")?, size("stride")?);
            let (dilation, groups) = (size("dilation")?, size("groups")?);
            input("input")?.conv2d(&input("weight")?, padding, stride, dilation, groups)?
        }
        other => {
            return Err(Error::unsupported(format!(
                "this worker has no such {other}"
            )));
        }
    };
    let mut results = Results::new([export(&output)?]);
    if let Some(upstream) = call.upstream(0) {
        let grads = (output * import(upstream)?)?.sum_all()?.backward()?;
        for name in call.wrt() {
            if let Some(grad) = grads.get(&leaves[name.as_str()]) {
                results = results.with_grad(name, export(grad)?);
            }
        }
    }
    Ok(results)
}

fn main() -> ExitCode {
    Worker::new("candle", "0.11")
        .with_gradients()
        .serve(kernels)
}
