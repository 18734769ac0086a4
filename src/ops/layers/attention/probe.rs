//! The cases that `opcheck probe` tries for attention.

use super::matrices;
use crate::ops::draw::{Data, Draw};
use crate::ops::{Attr, patterns};
use crate::tensor::generate::Stream;
use crate::tensor::{DType, numel};

pub fn probe(draw: &mut Draw) {
    let queries = draw.count("queries", "3 | 1 | 0 | 2 | 17 | 33 | 65 | 129 | 300");
    // The level 0 stands for as many keys as queries.
    let levels = "4 | 1 | 0 | 2 | 15 | 33 | 64 | 67 | 129 | 257 | 515 | 1100";
    let keys = match draw.count("keys", levels) {
        0 => queries.clamp(1, 129),
        keys => keys,
    };
    let queries = queries.min((10_000 / keys).max(2));
    let room = (50_000 / (queries * keys).max(1)).max(4);
    let head_size = draw
        .count("head size", "4 | 1 | 3 | 8 | 17 | 32 | 64 | 80 | 128")
        .min(room);
    let value_size = if draw.flag("other value size") {
        head_size / 2 + 3
    } else {
        head_size
    };
    let levels = "plain | one | unbatched | no_heads | grouped | one_group | shared";
    let [query_heads, key_heads]: [&[usize]; 2] = match draw.word("heads", levels).as_str() {
        "plain" => [&[2, 2], &[2, 2]],
        "one" => [&[1, 1], &[1, 1]],
        "unbatched" => [&[3], &[3]],
        "no_heads" => [&[], &[]],
        "grouped" => [&[1, 6], &[1, 2]],
        "one_group" => [&[2, 2], &[2, 1]],
        _ => [&[2, 2], &[1, 2]],
    };
    if query_heads.last() != key_heads.last() {
        draw.set("enable_gqa", Attr::Bool(true));
    }
    // Scores are products, so one large factor makes them as large as is sound.
    let wild = draw.word("harsh input", "query | key | value");
    let inputs = [
        ("query", matrices(query_heads, queries, head_size)),
        ("key", matrices(key_heads, keys, head_size)),
        ("value", matrices(key_heads, keys, value_size)),
    ];
    for (name, shape) in inputs {
        let data = if name == wild { Data::Wild } else { Data::Mild };
        draw.input(name, &shape).data(data).limit(1e2);
    }
    draw.attr("scale", "- | 1.0 | 0.05");
    if queries > 0 {
        draw_mask(draw, query_heads, queries, keys);
    }
}

fn draw_mask(draw: &mut Draw, heads: &[usize], queries: usize, keys: usize) {
    let kind = draw.word(
        "mask",
        "none | causal | bool: the mask is of bools | float: the mask is of 0 and -inf \
        | bias: the mask is a finite bias",
    );
    if kind == "causal" {
        draw.set("is_causal", Attr::Bool(true));
    }
    if kind == "none" || kind == "causal" {
        return;
    }
    let shape = match draw
        .word("mask shape", "matrix | full | keys | +any")
        .as_str()
    {
        "any" => {
            let full = matrices(heads, queries, keys);
            let (leading, matrix) = full.split_at(heads.len());
            let mut shape = patterns::broadcastable(draw, "attn_mask", leading, 2);
            shape.extend(matrix);
            shape
        }
        "matrix" => vec![queries, keys],
        "full" => matrices(heads, queries, keys),
        _ => match *heads {
            [batch, _] => vec![batch, 1, 1, keys],
            _ => matrices(heads, 1, keys),
        },
    };
    if kind == "bias" {
        draw.input("attn_mask", &shape);
        return;
    }
    let kept = draw_kept(draw, numel(&shape), keys).into_iter();
    let slot = draw.input("attn_mask", &shape);
    if kind == "bool" {
        slot.data(Data::Values(kept.map(f64::from).collect()));
        slot.dtype(DType::Bool);
    } else {
        let bias = |is_kept| if is_kept { 0.0 } else { f64::NEG_INFINITY };
        slot.data(Data::Values(kept.map(bias).collect()));
    }
}

/// Chooses which of a mask's `count` elements keep their scores.
fn draw_kept(draw: &mut Draw, count: usize, keys: usize) -> Vec<bool> {
    let pattern = draw.word(
        "masked",
        "some | first_keys: the first keys are masked \
        | last_keys: the last keys are masked | a_row: a query has all its keys masked",
    );
    let stream = Stream::new(draw.seed, "mask");
    let is_kept = |i: usize| {
        let row = i / keys;
        let key = i % keys;
        match pattern.as_str() {
            "first_keys" => key >= keys * 3 / 4,
            "last_keys" => key <= keys / 4,
            "a_row" => row % 3 != 1,
            _ => key == row % keys || stream.fraction(i) < 0.6,
        }
    };
    (0..count).map(is_kept).collect()
}
