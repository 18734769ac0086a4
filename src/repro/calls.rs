//! A case's call, as a Python expression over the script's dict of tensors, `t`.

use crate::case::{Case, Framework};
use crate::ops::{Arg, Attr, Call};
use crate::spec::literal::string;
use crate::tensor::DType;

/// Where PyTorch has the function for each op of the catalog.
#[rustfmt::skip]
const MODULES: &[(Module, &[&str])] = &[
    (Module::Functional, &[
        "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
        "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
        "batch_norm", "binary_cross_entropy", "binary_cross_entropy_with_logits", "celu", "conv1d",
        "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
        "cross_entropy", "elu", "embedding", "gelu", "glu", "grid_sample", "hardshrink",
        "hardsigmoid", "hardswish", "hardtanh", "huber_loss", "instance_norm", "interpolate",
        "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax", "logsigmoid",
        "max_pool1d", "max_pool2d", "max_pool3d", "mish", "mse_loss", "nll_loss", "normalize",
        "pad", "prelu", "relu", "relu6", "rms_norm", "scaled_dot_product_attention", "selu", "silu",
        "smooth_l1_loss", "softmax", "softplus", "softshrink", "softsign", "tanhshrink",
        "threshold",
    ]),
    (Module::Torch, &[
        "abs", "acos", "acosh", "add", "addmm", "amax", "amin", "argmax", "argmin", "asin", "asinh",
        "atan", "atan2", "atanh", "baddbmm", "bmm", "cat", "ceil", "clamp", "cos", "cosh",
        "cumprod", "cumsum", "div", "erf", "erfc", "exp", "exp2", "expm1", "flip", "floor",
        "floor_divide", "fmod", "gather", "group_norm", "index_select", "log", "log10", "log1p",
        "log2", "logaddexp", "logcumsumexp", "logsumexp", "matmul", "maximum", "mean", "minimum",
        "mm", "mul", "neg", "norm", "permute", "pow", "prod", "reciprocal", "remainder", "round",
        "rsqrt", "scatter_add", "sigmoid", "sign", "sin", "sinh", "sort", "sqrt", "square", "std",
        "sub", "sum", "tan", "tanh", "topk", "tril", "triu", "trunc", "var", "where",
    ]),
    (Module::Linalg, &["vector_norm"]),
    (Module::Vision, &["deform_conv2d"]),
];

/// Python's keywords that are likely names for a parameter.
const KEYWORDS: &[&str] = &["lambda", "in", "from", "is"];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Module {
    Torch,
    Functional,
    Linalg,
    Vision,
}

impl Module {
    fn of(op: &str) -> Option<Self> {
        let (module, _) = MODULES.iter().find(|(_, ops)| ops.contains(&op))?;
        Some(*module)
    }

    /// What a script calls it.
    fn name(self) -> &'static str {
        match self {
            Self::Torch => "torch",
            Self::Functional => "F",
            Self::Linalg => "torch.linalg",
            Self::Vision => "torchvision.ops",
        }
    }
}

#[derive(Default)]
pub struct Expression {
    pub source: String,
    /// The modules whose functions it calls.
    pub modules: Vec<Module>,
}

/// How an attribute that is a dtype is written.
#[derive(Clone, Copy)]
enum DTypeStyle {
    /// As this framework names it.
    Of(Framework),
    /// As PyTorch names it, with float64 for every floating dtype.
    Truth,
}

/// The op as the user's function, and its `then` as PyTorch's, unless the user's does that too.
pub fn by_user(case: &Case, framework: Framework) -> Expression {
    let arguments = arguments(
        &case.call().args,
        case.order.as_deref(),
        DTypeStyle::Of(framework),
    );
    let mut expression = Expression {
        source: format!("kernel({})", arguments.join(", ")),
        modules: Vec::new(),
    };
    if !case.terms.fused {
        expression.apply_then(case, DTypeStyle::Of(Framework::Torch));
    }
    expression
}

/// The op and its `then` as PyTorch's functions.
pub fn by_torch(case: &Case) -> Expression {
    let mut expression = Expression::default();
    let call = case.call();
    expression.call_torch(
        call,
        &arguments(&call.args, None, DTypeStyle::Of(Framework::Torch)),
    );
    expression.apply_then(case, DTypeStyle::Of(Framework::Torch));
    expression
}

/// The op and its `then` as the reference computes them.
pub fn truth(case: &Case) -> Expression {
    let mut expression = Expression::default();
    let call = case.call().resolved();
    expression.call_torch(&call, &arguments(&call.args, None, DTypeStyle::Truth));
    expression.apply_then(case, DTypeStyle::Truth);
    expression
}

impl Expression {
    /// Becomes a call of PyTorch's function for this op.
    fn call_torch(&mut self, call: &Call, arguments: &[String]) {
        let module = Module::of(&call.name).unwrap_or(Module::Torch);
        self.source = format!("{}.{}({})", module.name(), call.name, arguments.join(", "));
        self.modules.push(module);
    }

    /// Wraps the first step in the later ones, each of which takes the first output of the last.
    fn apply_then(&mut self, case: &Case, style: DTypeStyle) {
        for (previous, step) in case.steps.iter().zip(&case.steps[1..]) {
            let mut input = self.source.clone();
            if has_several_outputs(previous) {
                input += "[0]";
            }
            let mut all = vec![input];
            all.extend(arguments(&step.args[1..], None, style));
            self.call_torch(step, &all);
        }
    }
}

fn has_several_outputs(call: &Call) -> bool {
    let Some(op) = call.op else {
        return false;
    };
    (op.shape)(call).is_ok_and(|outputs| outputs.len() > 1)
}

/// The positional arguments, then by keyword the others that the spec gave. `order` names the
/// positional ones, where the user's function does not take those of the op's signature.
fn arguments(args: &[Arg], order: Option<&[String]>, style: DTypeStyle) -> Vec<String> {
    let mut positional = Vec::new();
    let mut keywords = Vec::new();
    for (index, arg) in args.iter().enumerate() {
        let position = match order {
            Some(order) => order.iter().position(|name| *name == arg.name),
            None => arg.positional.then_some(index),
        };
        if let Some(position) = position {
            positional.push((position, value(&arg.value, style)));
        } else if arg.given {
            keywords.push(keyword(&arg.name, &value(&arg.value, style)));
        }
    }
    positional.sort_by_key(|(position, _)| *position);
    let positional = positional.into_iter().map(|(_, value)| value);
    positional.chain(keywords).collect()
}

fn keyword(name: &str, value: &str) -> String {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && !KEYWORDS.contains(&name) {
        format!("{name}={value}")
    } else {
        format!("**{{{}: {value}}}", string(name))
    }
}

fn value(attr: &Attr, style: DTypeStyle) -> String {
    match attr {
        Attr::None => "None".into(),
        Attr::Bool(true) => "True".into(),
        Attr::Bool(false) => "False".into(),
        Attr::Int(_) | Attr::Float(_) => attr.to_string(),
        Attr::Str(text) => string(text),
        Attr::DType(dtype) => dtype_value(*dtype, style),
        Attr::Tensor(meta) => format!("t[{}]", string(&meta.name)),
        Attr::List(items) => {
            let items: Vec<_> = items.iter().map(|item| value(item, style)).collect();
            tuple(&items)
        }
    }
}

fn dtype_value(dtype: DType, style: DTypeStyle) -> String {
    match style {
        DTypeStyle::Truth if dtype.is_float() => "torch.float64".into(),
        DTypeStyle::Truth => format!("torch.{dtype}"),
        DTypeStyle::Of(Framework::Tinygrad) => format!("dtypes.{dtype}"),
        DTypeStyle::Of(Framework::Numpy) => format!("np.{dtype}"),
        DTypeStyle::Of(framework) => format!("{}.{dtype}", framework.abilities().package),
    }
}

/// A Python tuple of these expressions.
pub fn tuple(items: &[String]) -> String {
    match items {
        [only] => format!("({only},)"),
        _ => format!("({})", items.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops;

    #[test]
    fn the_table_has_each_op_of_the_catalog_once_and_no_other() {
        let mut spelled: Vec<_> = MODULES
            .iter()
            .flat_map(|(_, ops)| ops.iter().copied())
            .collect();
        for name in &spelled {
            assert!(ops::find(name).is_some(), "`{name}` is not in the catalog");
        }
        for op in ops::all() {
            assert!(spelled.contains(&op.name), "add `{}` to MODULES", op.name);
        }
        spelled.sort_unstable();
        for pair in spelled.windows(2) {
            assert_ne!(pair[0], pair[1], "it is in the table twice");
        }
    }
}
