//! Feeds any bytes to the parsers that we wrote ourselves. None may panic.

use std::path::Path;

use crate::case::{Address, Framework};
use crate::gate::expect::Expectations;
use crate::golden;
use crate::golden::manifest::Manifest;
use crate::spec::{self, Document};
use crate::tensor::file;
use crate::tensor::npy::Array;

/// Only this many of a spec's cases are taken further, since a matrix can make thousands.
const MOST_CASES: usize = 4;

pub fn parsers(bytes: &[u8]) {
    let _ = Manifest::parse(bytes);
    read_npy(bytes);
    file::read_pickle(bytes);
    read_npy(&as_npy_header(bytes));
    if let Ok(text) = str::from_utf8(bytes) {
        let _ = Address::parse(text, Path::new(""));
        read_document(text);
    }
}

fn read_npy(file: &[u8]) {
    if let Ok(array) = Array::parse(file) {
        array.load(file);
    }
}

/// An `.npy` file with `text` for its header, which random bytes would seldom get as far as.
fn as_npy_header(text: &[u8]) -> Vec<u8> {
    let length = (text.len() as u16).to_le_bytes();
    [b"\x93NUMPY\x01\x00", &length[..], text, &[0; 64]].concat()
}

/// Reads the text both as expectations and as a spec.
fn read_document(text: &str) {
    let Ok(document) = Document::parse(Path::new("fuzzed.yaml"), text.into()) else {
        return;
    };
    let _ = Expectations::default().read(&document);
    let mut loaded = spec::Loaded::default();
    loaded.add(&document, &mut Default::default());
    let reference = Address::of(Framework::Torch);
    for case in loaded.cases.iter().take(MOST_CASES) {
        let _ = golden::key::of(case, &reference);
        let _ = golden::estimate(case);
        let _ = case.bytes(true);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::tensor::generate::Stream;
    use crate::tensor::{DType, Layout, Recipe, Source, Tensor, layout, npy, shape};

    const SPECS: &[&str] = &[
        include_str!("../specs/conv2d.yaml"),
        include_str!("../specs/maxpool.yaml"),
        include_str!("../specs/losses.yaml"),
        include_str!("../examples/fused/add_rms_norm.yaml"),
        include_str!("../examples/fused/nms.yaml"),
    ];
    /// What a word of a spec is replaced with.
    const WORDS: &[&str] = &[
        "0",
        "-1",
        "1e400",
        "nan",
        "null",
        "[]",
        "{}",
        "$x",
        "$k.9",
        "99999999999999999999",
        "9223372036854775807",
        "4294967296",
        "*a",
        "&a ",
        "(2, 3)",
        "é",
        "\r\n",
        "bool",
        "[[1], 2]",
    ];

    fn dtypes() -> impl Strategy<Value = DType> {
        prop::sample::select(DType::names().filter_map(DType::parse).collect::<Vec<_>>())
    }

    fn random(dtype: DType, shape: Vec<usize>) -> Tensor {
        let source = Source {
            dtype,
            shape,
            recipe: Recipe::Range(0.0, 2.0),
            stream: Stream::new(0, ""),
            broadcast: Vec::new(),
        };
        source.tensor()
    }

    fn config() -> Config {
        Config {
            cases: 1500,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        }
    }

    proptest! {
        #![proptest_config(config())]

        #[test]
        fn a_spec_with_words_replaced_loads_or_is_refused(
            spec in prop::sample::select(SPECS),
            edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(WORDS)), 1..4),
        ) {
            let word = regex::Regex::new(r"[\w.$-]+").unwrap();
            let mut text = spec.to_owned();
            for (at, new) in edits {
                let words: Vec<_> = word.find_iter(&text).map(|found| found.range()).collect();
                text.replace_range(at.get(&words).clone(), new);
            }
            parsers(text.as_bytes());
        }

        #[test]
        fn an_npy_file_reads_back_and_a_cut_one_is_refused(
            dtype in dtypes(),
            shape in prop::collection::vec(0..4_usize, 0..4),
            cut in any::<prop::sample::Index>(),
        ) {
            let tensor = random(npy::holding(dtype), shape);
            let mut file = npy::header(tensor.dtype, &tensor.shape).unwrap();
            file.extend(tensor.bytes());
            let back = Array::parse(&file).unwrap().load(&file);
            prop_assert_eq!(back.dtype, tensor.dtype);
            prop_assert_eq!(&back.shape, &tensor.shape);
            prop_assert_eq!(back.bytes(), tensor.bytes());
            prop_assert!(Array::parse(&file[..cut.index(file.len())]).is_err());
        }

        #[test]
        fn a_layout_keeps_every_element(
            dtype in dtypes(),
            sizes in prop::collection::vec(1..4_usize, 3..5),
            layout in prop::sample::select(vec![Layout::ChannelsLast, Layout::Transposed, Layout::Sliced]),
        ) {
            let tensor = random(dtype, sizes.clone());
            let strides = layout.strides(&sizes).unwrap();
            let mut storage = vec![0; layout::span(&sizes, &strides) * dtype.size()];
            layout::scatter(tensor.view(), &strides, &mut storage);
            for index in 0..tensor.len() {
                let stored = &storage[shape::locate(index, &sizes, &strides) * dtype.size()..];
                prop_assert!(stored.starts_with(tensor.view().raw(index, 1)));
            }
        }

        #[test]
        fn rounding_gives_the_nearest_value(x in -7e4..7e4_f64, scale in -30..1) {
            let x = x * 2_f64.powi(scale);
            let half = half::f16::from_f64(DType::F16.round(x));
            prop_assert_eq!(half.to_f64(), DType::F16.round(x));
            for step in [-1, 1] {
                let other = half::f16::from_bits(half.to_bits().wrapping_add_signed(step)).to_f64();
                let is_nearer = (half.to_f64() - x).abs() <= (other - x).abs();
                prop_assert!(half.is_infinite() || other.is_nan() || is_nearer);
            }
            prop_assert_eq!(DType::F32.round(x), f64::from(x as f32));
        }
    }
}
