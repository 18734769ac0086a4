//! Ops that order, index or rearrange elements.

use crate::ops::{Binding, one};

pub const OPS: &[Binding] = &[
    ("sort", |a| {
        let (stable, descending) = (a.bool("stable")?, a.bool("descending")?);
        let (values, indices) = a
            .input()?
            .f_sort_stable(stable, a.int("dim")?, descending)?;
        Ok(vec![values, indices])
    }),
    ("topk", |a| {
        let (largest, sorted) = (a.bool("largest")?, a.bool("sorted")?);
        let (values, indices) = a
            .input()?
            .f_topk(a.int("k")?, a.int("dim")?, largest, sorted)?;
        Ok(vec![values, indices])
    }),
    ("gather", |a| {
        one(a
            .input()?
            .f_gather(a.int("dim")?, a.tensor("index")?, false))
    }),
    ("index_select", |a| {
        one(a.input()?.f_index_select(a.int("dim")?, a.tensor("index")?))
    }),
    ("scatter_add", |a| {
        one(a
            .input()?
            .f_scatter_add(a.int("dim")?, a.tensor("index")?, a.tensor("src")?))
    }),
    ("cat", |a| {
        one(tch::Tensor::f_cat(&a.tensors("tensors")?, a.int("dim")?))
    }),
    ("flip", |a| one(a.input()?.f_flip(a.ints("dims")?))),
    ("permute", |a| one(a.input()?.f_permute(a.ints("dims")?))),
    ("tril", |a| one(a.input()?.f_tril(a.int("diagonal")?))),
    ("triu", |a| one(a.input()?.f_triu(a.int("diagonal")?))),
];
