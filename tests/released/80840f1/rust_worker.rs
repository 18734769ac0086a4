//! A worker that uses every item of the public API. Its kernels take vectors, and its `abs` is
//! wrong on purpose. Given any argument, the program is opcheck itself.

use std::fmt::{Debug, Display};
use std::process::ExitCode;

use opcheck::worker::{Call, Error, Results, Tensor, Worker};

/// `function` gives the op's value and slope at a point.
fn elementwise(call: &Call, function: impl Fn(f32) -> (f32, f32)) -> Result<Results, Error> {
    let input = call.tensor("input")?;
    let (values, slopes): (Vec<f32>, Vec<f32>) = input.to_f32()?.into_iter().map(function).unzip();
    let results = Results::new([Tensor::from_f32(input.shape(), &values)]);
    if call.wrt() != ["input"] {
        return Ok(results);
    }
    let upstream = call
        .upstream(0)
        .ok_or_else(|| Error::failed("there is no upstream gradient"))?
        .to_f32()?;
    let grad: Vec<f32> = upstream.iter().zip(slopes).map(|(g, s)| g * s).collect();
    Ok(results.with_grad("input", Tensor::from_f32(input.shape(), &grad)))
}

fn leaky_relu(call: &Call) -> Result<Results, Error> {
    let leak = call.float("negative_slope")? as f32;
    elementwise(call, |x| if x > 0.0 { (x, 1.0) } else { (x * leak, leak) })
}

fn gelu(call: &Call) -> Result<Results, Error> {
    let form: &str = call.text("approximate")?;
    Err(Error::failed(format!("the {form} form is broken")))
}

fn sum(call: &Call) -> Result<Results, Error> {
    let input = call.tensor("input")?;
    if input.shape().len() != 1 || call.has("dtype") {
        return Err(Error::unsupported("this sum takes a vector, and no dtype"));
    }
    // `?` has to take a foreign error, which a negative `dim` causes.
    let dim = usize::try_from(call.int("dim")?)?;
    let mut shape = input.shape().to_vec();
    if call.flag("keepdim")? {
        shape[dim] = 1;
    } else {
        shape.remove(dim);
    }
    let total: f32 = input.to_f32()?.iter().sum();
    Ok(Results::new(vec![Tensor::from_f32(&shape, &[total])]))
}

fn flip(call: &Call) -> Result<Results, Error> {
    let input = call.tensor("input")?;
    let dims: Vec<i64> = call.ints("dims")?;
    if input.dtype() != "bool" || dims != [0] {
        return Err(Error::unsupported(String::from("this flip takes masks")));
    }
    let bytes: Vec<u8> = input.bytes().iter().rev().copied().collect();
    Ok(Results::new([Tensor::new("bool", input.shape(), bytes)]))
}

fn cat(call: &Call) -> Result<Results, Error> {
    let mut values = Vec::new();
    let names = (0..).map(|index| format!("tensors.{index}"));
    for name in names.take_while(|name| call.has(name)) {
        values.extend(call.tensor(&name)?.to_f32()?);
    }
    Ok(Results::new([Tensor::from_f32(&[values.len()], &values)]))
}

fn kernels(call: &Call) -> Result<Results, Error> {
    match call.op() {
        "leaky_relu" => leaky_relu(call),
        "square" => elementwise(call, |x| (x * x, 2.0 * x)),
        "abs" => elementwise(call, |x| (x, 1.0)),
        "gelu" => gelu(call),
        "sum" => sum(call),
        "flip" => flip(call),
        "cat" => cat(call),
        other => Err(Error::unsupported(format!("this worker has no {other}"))),
    }
}

/// The traits that the types implement are part of the API too.
fn require_traits()
where
    Tensor: Debug + Clone + PartialEq + Send + Sync,
    Call: Debug + Clone + Default + Send + Sync,
    Results: Debug + Clone + Send + Sync,
    Worker: Debug + Send + Sync,
    Error: Debug + Display + From<std::io::Error> + Send + Sync,
{
}

fn main() -> ExitCode {
    require_traits();
    if std::env::args_os().len() > 1 {
        return opcheck::main();
    }
    // The function may be a closure that changes its state.
    let mut calls = 0;
    Worker::new("released", "1.0")
        .device("abacus")
        .with_gradients()
        .serve(|call| {
            calls += 1;
            println!("call {calls} must not reach the channel");
            kernels(call)
        })
}
