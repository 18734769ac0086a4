//! Ops that order, index or rearrange elements.

use tch::Tensor;

use crate::args::Args;
use crate::ops::{Binding, Outputs, one};

pub const OPS: &[Binding] = &[
    ("sort", sort),
    ("topk", topk),
    ("gather", gather),
    ("index_select", index_select),
    ("scatter_add", scatter_add),
    ("cat", cat),
    ("flip", |a| one(a.input()?.f_flip(a.ints("dims")?))),
    ("permute", |a| one(a.input()?.f_permute(a.ints("dims")?))),
    ("tril", |a| one(a.input()?.f_tril(a.int("diagonal")?))),
    ("triu", |a| one(a.input()?.f_triu(a.int("diagonal")?))),
];

fn sort(args: &Args) -> Outputs {
    let stable = args.bool("stable")?;
    let dim = args.int("dim")?;
    let descending = args.bool("descending")?;
    let (values, indices) = args.input()?.f_sort_stable(stable, dim, descending)?;
    Ok(vec![values, indices])
}

fn topk(args: &Args) -> Outputs {
    let k = args.int("k")?;
    let dim = args.int("dim")?;
    let largest = args.bool("largest")?;
    let sorted = args.bool("sorted")?;
    let (values, indices) = args.input()?.f_topk(k, dim, largest, sorted)?;
    Ok(vec![values, indices])
}

fn gather(args: &Args) -> Outputs {
    let input = args.input()?;
    let sparse_grad = false;
    one(input.f_gather(args.int("dim")?, args.tensor("index")?, sparse_grad))
}

fn index_select(args: &Args) -> Outputs {
    let input = args.input()?;
    one(input.f_index_select(args.int("dim")?, args.tensor("index")?))
}

fn scatter_add(args: &Args) -> Outputs {
    let input = args.input()?;
    one(input.f_scatter_add(args.int("dim")?, args.tensor("index")?, args.tensor("src")?))
}

fn cat(args: &Args) -> Outputs {
    one(Tensor::f_cat(&args.tensors("tensors")?, args.int("dim")?))
}
