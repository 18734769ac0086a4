//! Digests of what the cases of a sharded run are, by which `merge` tells that shards belong
//! together. They are the same in any checkout of the same specs.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::fs;
use std::path::PathBuf;

use crate::base::digest::{Checksum, checksum};
use crate::case::{Address, Case, Custom, Kernels};
use crate::tensor::Recipe;

/// One digest for each part of a case, such as its inputs, so that a message can name the part.
#[derive(Default)]
pub struct Contents {
    parts: BTreeMap<&'static str, Checksum>,
    /// The digest of each Python file that has been read.
    sources: HashMap<PathBuf, String>,
}

impl Contents {
    pub fn add(&mut self, part: &'static str, value: impl Debug) {
        let sum = self.parts.entry(part).or_default();
        sum.update(format!("{value:?}\n").as_bytes());
    }

    pub fn add_case(&mut self, case: &Case) {
        // Cases differ in their number of these, so the id marks where each case's begin.
        for part in ["ops", "attributes", "inputs"] {
            self.add(part, &case.id);
        }
        self.add("tags", &case.tags);
        self.add("dtypes", case.dtype);
        self.add("seeds", case.seed);
        for call in &case.steps {
            self.add("ops", &call.name);
            for arg in call
                .args
                .iter()
                .filter(|arg| arg.value.as_tensor().is_none())
            {
                self.add("attributes", arg);
            }
        }
        self.add("`args`", &case.order);
        for (name, input) in &case.inputs {
            let source = &input.source;
            self.add("inputs", (name, source.dtype, &source.shape, &input.layout));
            match &source.recipe {
                Recipe::Data(bytes) => self.add("inputs", checksum(bytes)),
                recipe => self.add("inputs", recipe),
            }
        }
        self.add("gradients", &case.grad);
        self.add("tolerances or declarations", &case.terms);
        let reference = case.reference.as_ref().map(|reference| {
            let code = self.code_of(&reference.address);
            (code, reference.dtype, &reference.depends)
        });
        self.add("references", reference);
        self.add_custom(&case.custom);
    }

    fn add_custom(&mut self, custom: &Custom) {
        let prepare = custom.prepare.as_ref().map(|address| self.code_of(address));
        self.add("inputs", (prepare, &custom.mutations, &custom.unshaped));
        self.add("outputs", (custom.outputs.len(), &custom.raises));
        for output in &custom.outputs {
            let values = output.values.as_ref();
            let values = values.map(|values| (&values.shape, checksum(values.bytes())));
            let declared = (&output.name, output.ignored, output.dtype, output.grad);
            self.add("outputs", (declared, values));
        }
    }

    /// Names the code at an address, with a digest of its file if that is Python. A library is left
    /// at its name, since two builds of one source may differ.
    pub fn code_of(&mut self, address: &Address) -> String {
        let mut text = address.package().to_owned();
        // Shards may each have a device of their own, so only its kind counts.
        if let Some(kind) = address
            .device
            .as_deref()
            .and_then(|name| name.split(':').next())
        {
            text += &format!(":{kind}");
        }
        if let Some((words, _)) = &address.command {
            text += &format!("@{}", words.join(" "));
        }
        if let Some(kernels) = &address.kernels {
            text += &format!("@{}", self.name_of(kernels));
        }
        if let Some(context) = &address.context {
            text += &format!(" in {}", self.name_of(context));
        }
        if !address.env.is_empty() {
            let env = format!("{:?}", address.env);
            text += &format!(
                " with an `env` of the checksum {:.16}",
                checksum(env.as_bytes())
            );
        }
        text
    }

    fn name_of(&mut self, kernels: &Kernels) -> String {
        let file_name = kernels.place.rsplit('/').next().unwrap_or(&kernels.place);
        let mut text = file_name.to_owned();
        if let Some(function) = &kernels.function {
            text += &format!(":{function}");
        }
        if let Some(file) = &kernels.file
            && file.extension().is_some_and(|end| end == "py")
        {
            let digest = self.sources.entry(file.clone()).or_insert_with(|| {
                // With a launcher, the file need not be on this machine.
                match fs::read(file) {
                    Ok(bytes) => format!("checksum {:.16}", checksum(&bytes)),
                    Err(_) => "not read".into(),
                }
            });
            text += &format!(" ({digest})");
        }
        text
    }

    pub fn finish(self) -> BTreeMap<String, String> {
        let parts = self.parts.into_iter();
        parts
            .map(|(part, sum)| (part.into(), sum.finish()))
            .collect()
    }
}
