//! `opcheck init`.

use std::path::Path;

use super::config;
use super::error::CliError;
use crate::base::files;
use crate::base::words::quoted;
use crate::outcome::Exit;
use crate::report::text::print;
use crate::spec::schema;

const CONFIG: &str = r#"# Defaults for every command that is run in or below this folder.
backend = "mine"

[backends.mine]
# One function for each op, named after it. For a GPU, write "torch:cuda@kernels.py".
use = "torch@kernels.py"
"#;

const SPEC: &str = "\
# yaml-language-server: $schema=../opcheck.schema.json
# `opcheck ops` lists the ops, and `opcheck ops NAME` prints a spec to start from.
op: softmax
dtype: $dtype
inputs:
  input: {shape: [4, $width], normal: [0, 3]}
attrs: {dim: -1}
matrix:
  width: [7, 1000]
  dtype: [float32, float16]
cases:
  - name: plain
  - name: large
    inputs:
      input: {range: [90, 110]}
";

const KERNELS: &str = r#""""The kernels under test. Each is called as PyTorch's function of its name would be."""

import torch


def softmax(input: torch.Tensor, dim: int) -> torch.Tensor:
    # `amax` refuses an empty axis.
    if input.numel() == 0:
        return input.clone()
    wide = input.float()
    # Remove the subtraction, and the case `large` fails.
    weights = (wide - wide.detach().amax(dim, keepdim=True)).exp()
    return (weights / weights.sum(dim, keepdim=True)).to(input.dtype)
"#;

/// Writes the files of a first project, and keeps any that is there already.
pub fn init(folder: &Path) -> Result<Exit, CliError> {
    let starters = [
        (config::FILE, CONFIG),
        ("specs/softmax.yaml", SPEC),
        ("kernels.py", KERNELS),
        ("opcheck.schema.json", &schema::text()),
        ("golden/.gitignore", "*\n"),
    ];
    for (name, text) in starters {
        let path = folder.join(name);
        let shown = path.strip_prefix(".").unwrap_or(&path).display();
        // Even a broken link counts as being there.
        if path.symlink_metadata().is_ok() {
            print(&format!("kept  {shown}, which was there\n"))?;
        } else {
            files::write(&path, text.as_bytes())?;
            print(&format!("wrote {shown}\n"))?;
        }
    }
    let enter = if folder == Path::new(".") {
        String::new()
    } else {
        format!("cd {} && ", quoted(&folder.to_string_lossy()))
    };
    print(&format!("\nNext: {enter}opcheck run specs\n"))?;
    Ok(Exit::Clean)
}
