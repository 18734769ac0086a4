//! Reads an input's `quantize`, which turns it into codes and their scales.

use super::node::{Node, Result};
use super::tensor::{self, TensorReader};
use crate::case::InputDraft;
use crate::tensor::generate::Stream;
use crate::tensor::layout::Requested;
use crate::tensor::quantize::{Scaling, Scheme};
use crate::tensor::source::RecipeError;
use crate::tensor::{DType, Recipe, Source, Tensor, numel};

/// The keys of an input that mean something only beside `quantize`.
const DEPENDENT_KEYS: &[&str] = &["block", "scale_dtype"];
/// A tensor is quantised as its spec is read, so this bounds the time and the memory of that.
const MOST_ELEMENTS: usize = 1 << 27;
/// Where the spec gives no values, blocks differ in size by up to this many doublings either way.
const DOUBLINGS: f64 = 2.0;

#[derive(Clone, Copy)]
pub struct Format {
    codes: DType,
    scales: DType,
    scaling: Scaling,
    /// The length of a block along the last axis. Without one, a block is a whole row.
    block: Option<usize>,
}

const fn format(codes: DType, scales: DType, scaling: Scaling, block: Option<usize>) -> Format {
    Format {
        codes,
        scales,
        scaling,
        block,
    }
}

#[rustfmt::skip]
pub const FORMATS: [(&str, Format); 6] = [
    ("mxfp4", format(DType::F4E2M1, DType::F8E8M0, Scaling::PowerOfTwo, Some(32))),
    ("mxfp8", format(DType::F8E4M3, DType::F8E8M0, Scaling::PowerOfTwo, Some(32))),
    ("nvfp4", format(DType::F4E2M1, DType::F8E4M3, Scaling::TwoLevels, Some(16))),
    ("fp8", format(DType::F8E4M3, DType::F32, Scaling::Largest, None)),
    ("int8", format(DType::I8, DType::F32, Scaling::Largest, None)),
    ("int4", format(DType::I4, DType::F32, Scaling::Largest, None)),
];

/// The inputs that take the place of the one that `node` describes, if it is quantised.
pub fn inputs(
    reader: &TensorReader,
    name: &str,
    node: &Node,
    seed: u64,
) -> Result<Option<Vec<(String, InputDraft)>>> {
    let Some(named) = node.get("quantize") else {
        if let Some(stray) = DEPENDENT_KEYS.iter().find_map(|key| node.get(key)) {
            return Err(stray.problem("this input is not quantised", "add `quantize`"));
        }
        return Ok(None);
    };
    node.keys(tensor::KEYS)?;
    if tensor::is_left_out(node)? {
        return Ok(Some(Vec::new()));
    }
    let refused = ["mutate", "buffer", "may_alias"];
    if let Some(other) = refused.iter().find_map(|key| node.get(key)) {
        let fix = "describe the codes and the scales as inputs of their own";
        return Err(other.problem("a quantised input is only read, from its own memory", fix));
    }
    let plain = reader.tensor(node, Some(DType::F32))?;
    if plain.shape.is_empty() || !(1..=MOST_ELEMENTS).contains(&numel(&plain.shape)) {
        let problem = "`quantize` needs a shape with an axis, and from 1 to 2^27 elements";
        return Err(named.problem(problem, "change the shape"));
    }
    let scheme = scheme(node, named.word(&FORMATS)?, &plain.shape)?;
    let values = values(&plain, &scheme, Stream::new(seed, name))
        .map_err(|error| node.problem(error.to_string(), "change the values"))?;
    if values.values().iter().any(|value| !value.is_finite()) {
        return Err(named.problem("only finite values can be quantised", "change the values"));
    }

    let quantized = scheme.quantize(&values);
    let mut inputs = vec![
        (name.to_owned(), given(&quantized.codes, plain.layout)),
        (
            format!("{name}_scale"),
            given(&quantized.scales, Requested::default()),
        ),
    ];
    if let Some(scale) = &quantized.tensor_scale {
        let input = given(scale, Requested::default());
        inputs.push((format!("{name}_tensor_scale"), input));
    }
    Ok(Some(inputs))
}

fn scheme(node: &Node, format: Format, shape: &[usize]) -> Result<Scheme> {
    let mut scheme = Scheme {
        codes: format.codes,
        scales: format.scales,
        scaling: format.scaling,
        block: vec![1; shape.len()],
    };
    if let Some(stated) = node.get("dtype") {
        let is_float8 =
            |dtype: DType| dtype.is_float() && dtype.bits() == 8 && dtype != DType::F8E8M0;
        scheme.codes = tensor::dtype(stated)?;
        if scheme.codes != format.codes && !(is_float8(scheme.codes) && is_float8(format.codes)) {
            let problem = format!("the codes of this format are {}", format.codes);
            return Err(stated.problem(problem, "remove `dtype`"));
        }
    }
    if let Some(stated) = node.get("scale_dtype") {
        scheme.scales = tensor::dtype(stated)?;
        if format.scaling != Scaling::Largest {
            let problem = format!("the scales of this format are {}", format.scales);
            return Err(stated.problem(problem, "remove `scale_dtype`"));
        }
        if !scheme.scales.is_float() || scheme.scales.is_code() {
            return Err(stated.not("a floating dtype of 16 bits or more"));
        }
    }
    let mut trailing = vec![format.block.unwrap_or(shape[shape.len() - 1])];
    if let Some(stated) = node.get("block") {
        let sizes = stated.items().iter().map(Node::natural);
        trailing = sizes.collect::<Result<_>>()?;
        if trailing.is_empty() || trailing.len() > shape.len() || trailing.contains(&0) {
            return Err(stated.not("a size, or one for each of the last axes"));
        }
    }
    scheme.block[shape.len() - trailing.len()..].copy_from_slice(&trailing);
    Ok(scheme)
}

/// The values before they are quantised.
fn values(
    plain: &InputDraft,
    scheme: &Scheme,
    stream: Stream,
) -> std::result::Result<Tensor, RecipeError> {
    let source = Source {
        dtype: DType::F32,
        shape: plain.shape.clone(),
        recipe: plain.recipe.clone().unwrap_or(Recipe::Normal(0.0, 1.0)),
        stream,
        broadcast: Vec::new(),
    };
    source.check()?;
    let values = source.tensor();
    if plain.recipe.is_some() {
        return Ok(values);
    }
    // If the scales were all alike, a kernel could take the wrong one unseen.
    let block_of = scheme.block_numbers(&plain.shape);
    let len = values.len();
    let factor = |index| libm::exp2(DOUBLINGS * stream.signed(len + block_of(index)));
    Ok(values.map(|index, value| value * factor(index)))
}

fn given(tensor: &Tensor, layout: Requested) -> InputDraft {
    InputDraft {
        shape: tensor.shape.clone(),
        dtype: tensor.dtype,
        recipe: Some(Recipe::Data(tensor.bytes().into())),
        layout,
    }
}
