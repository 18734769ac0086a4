//! relu and square on the worker library, with gradients.

use std::process::ExitCode;

use opcheck::worker::{Call, Error, Results, Tensor, Worker};

fn kernels(call: &Call) -> Result<Results, Error> {
    let value_and_slope: fn(f32) -> (f32, f32) = match call.op() {
        "relu" => |x| (x.max(0.0), f32::from(x > 0.0)),
        "square" => |x| (x * x, 2.0 * x),
        other => return Err(Error::unsupported(format!("there is no {other}"))),
    };
    let input = call.tensor("input")?;
    let (values, slopes): (Vec<_>, Vec<_>) =
        input.to_f32()?.into_iter().map(value_and_slope).unzip();
    let results = Results::new([Tensor::from_f32(input.shape(), &values)]);
    let Some(upstream) = call.upstream(0) else {
        return Ok(results);
    };
    let grad: Vec<_> = upstream
        .to_f32()?
        .iter()
        .zip(slopes)
        .map(|(g, slope)| g * slope)
        .collect();
    Ok(results.with_grad("input", Tensor::from_f32(input.shape(), &grad)))
}

fn main() -> ExitCode {
    Worker::new("tiny", "1").with_gradients().serve(kernels)
}
