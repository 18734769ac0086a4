//! What the templates are told of a script, and their rendering.
//!
//! Names, paths and messages are held as the user wrote them, and a template quotes them where it
//! uses them. A field that holds Python source says so.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior};
use serde::Serialize;

use crate::protocol::Sequence;
use crate::spec::literal;

/// No name here has an extension, so minijinja escapes nothing by itself.
const TEMPLATES: &[(&str, &str)] = &[
    ("script", include_str!("templates/script.py.jinja")),
    ("tensors", include_str!("templates/tensors.py.jinja")),
    ("passes", include_str!("templates/passes.py.jinja")),
    ("truth", include_str!("templates/truth.py.jinja")),
    ("checks", include_str!("templates/checks.py.jinja")),
];

#[derive(Serialize)]
pub struct Script {
    /// What failed, and where.
    pub heading: String,
    pub imports: Imports,
    pub library: Library,
    pub device: Option<String>,
    /// The device without its number.
    pub device_kind: String,
    /// The backend's own environment variables.
    pub env: Vec<(String, String)>,
    pub functions: Vec<UserFunction>,
    /// Whether one of the functions is a context manager, to hold around the call.
    pub has_context: bool,
    /// The elements of poison on each side of a storage.
    pub margin: usize,
    /// Python source from the worker, which defines what the calls' expressions need.
    pub prelude: String,
    /// The call that is checked.
    pub case: Call,
    /// The calls that come before it.
    pub before: Vec<Call>,
    /// The same rows in another batch, if they have other bits there.
    pub other_batch: Option<Call>,
    /// The other passes around the call.
    pub sequence: Option<Sequence>,
    /// Whether the op writes to some of its inputs.
    pub changes_inputs: bool,
    /// The outputs' names, in the order in which the kernel returns them.
    pub outputs: Vec<String>,
    /// Whether the kernel may return its outputs by name.
    pub may_return_dict: bool,
    /// A Python expression for the true results, if PyTorch computes them.
    pub truth: Option<String>,
    /// One for each tensor that failed.
    pub checks: Vec<Check>,
    /// How many times the candidate is run and checked.
    pub runs: u32,
}

/// The modules that only some scripts need, besides the frameworks themselves.
#[derive(Default, Serialize)]
pub struct Imports {
    pub importlib: bool,
    pub runpy: bool,
    pub sys: bool,
    pub pathlib: bool,
    /// `torch.nn.functional`.
    pub functional: bool,
    pub torchvision: bool,
}

/// Whose tensors the candidate takes and returns.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Library {
    Torch,
    Tinygrad,
    Numpy,
}

/// A function of the user's, which the script loads.
#[derive(Serialize)]
pub struct UserFunction {
    /// What the script calls it.
    pub variable: &'static str,
    pub name: String,
    pub source: FunctionSource,
    /// The folder that is put on `sys.path`.
    pub folder: String,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum FunctionSource {
    File { path: String },
    Module { module: String },
}

/// One call of the candidate.
#[derive(Default, Serialize)]
pub struct Call {
    /// A Python expression.
    pub expression: String,
    /// The op's inputs, then the upstream gradients.
    pub data: Vec<NamedArray>,
    /// The same for the other passes of a sequence.
    pub other_data: Vec<NamedArray>,
    pub storages: Vec<Storage>,
    pub repeated: Vec<Repeated>,
    /// The inputs whose gradients are taken.
    pub wrt: Vec<String>,
    pub upstreams: Vec<Upstream>,
}

#[derive(Serialize)]
pub struct NamedArray {
    pub name: String,
    pub values: Array,
}

#[derive(Serialize)]
pub struct Storage {
    pub dtype: &'static str,
    /// In elements.
    pub length: usize,
    /// The four elements that its margins repeat, in hexadecimal. The first fills its gaps.
    pub poison: String,
    pub views: Vec<StorageView>,
}

#[derive(Serialize)]
pub struct StorageView {
    pub name: String,
    /// A Python list.
    pub strides: String,
    pub offset: usize,
}

/// An input for which the tensor of another is passed.
#[derive(Serialize)]
pub struct Repeated {
    pub name: String,
    pub original: String,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Array {
    /// In an `.npy` file beside the script.
    File { file: String },
    /// In the script itself. `elements` and `shape` are Python lists.
    Inline {
        elements: String,
        dtype: &'static str,
        shape: String,
    },
}

#[derive(Serialize)]
pub struct Upstream {
    /// Its output's place among the kernel's results.
    pub position: usize,
    /// Its name among the inputs.
    pub name: String,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Check {
    /// The kernel has written to nothing but the elements of its inputs.
    InBounds,
    /// The tensor has the same bits in a batch of this many rows.
    Batch {
        tensor: String,
        rows: usize,
    },
    /// The kernel has left an input as it was.
    Unchanged {
        tensor: String,
        input: String,
    },
    /// The script has no way to see this fault, so it only states it.
    Exit {
        message: String,
    },
    Present {
        tensor: String,
    },
    /// `shape` is a Python list.
    Shape {
        tensor: String,
        shape: String,
    },
    Dtype {
        tensor: String,
        dtype: &'static str,
    },
    Values {
        tensor: String,
        /// The golden's values, unless the script computes the truth.
        expected: Option<Array>,
        measure: Measure,
    },
}

/// How values are compared with the truth. Every field is Python source.
#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Measure {
    /// The error of the worst element.
    Element {
        index_tuple: String,
        index_list: String,
        tolerance: String,
        /// The tensor holds 64-bit integers, which float64 would round.
        is_whole: bool,
    },
    /// The RMS error of the whole tensor.
    Rms { limit: String },
    /// Twice the mean error away from zero.
    Bias { limit: String },
    /// The common factor or offset of the errors in a part, given as a Python index.
    Lean {
        index: String,
        is_factor: bool,
        limit: String,
    },
}

impl Script {
    pub fn render(&self) -> Result<String, minijinja::Error> {
        let syntax = SyntaxConfig::builder()
            .trim_blocks(true)
            .lstrip_blocks(true)
            .keep_trailing_newline(true)
            .build()?;
        let mut environment = Environment::empty();
        environment.set_syntax(syntax);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.add_filter("quoted", |text: &str| literal::string(text));
        environment.add_filter("quoted_list", quoted_list);
        environment.add_filter("in_f_string", in_f_string);
        environment.add_filter("comment", |text: &str| literal::comment(text));
        environment.add_filter("dedent", |text: &str| textwrap::dedent(text));
        for (name, source) in TEMPLATES {
            environment.add_template(name, source)?;
        }
        environment.get_template("script")?.render(Serde(self))
    }
}

fn quoted_list(items: Vec<String>) -> String {
    let items: Vec<_> = items.iter().map(|item| literal::string(item)).collect();
    format!("[{}]", items.join(", "))
}

/// Text as it has to stand between the double quotes of an f-string.
fn in_f_string(text: &str) -> String {
    let quoted = literal::string(text);
    let unquoted = &quoted[1..quoted.len() - 1];
    unquoted.replace('{', "{{").replace('}', "}}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_text() {
        let name = r#"{{ runs }}<"&>"#;
        let script = Script {
            device_kind: "cpu".into(),
            env: Vec::new(),
            heading: "{% if %}\nsecond line".into(),
            imports: Imports::default(),
            library: Library::Numpy,
            device: None,
            functions: Vec::new(),
            has_context: false,
            margin: 0,
            prelude: String::new(),
            case: Call {
                expression: "kernel(mode=\"{# a #}\")".into(),
                ..Call::default()
            },
            before: Vec::new(),
            other_batch: None,
            sequence: None,
            changes_inputs: false,
            outputs: vec![name.into()],
            may_return_dict: false,
            truth: None,
            checks: vec![Check::Values {
                tensor: name.into(),
                expected: Some(Array::File {
                    file: "a\\b.npy".into(),
                }),
                measure: Measure::Rms {
                    limit: "1e-3".into(),
                },
            }],
            runs: 1,
        };
        let text = script.render().unwrap();
        for line in [
            "# {% if %}",
            "# second line",
            r#"    function=lambda t: kernel(mode="{# a #}"),"#,
            r#"    names = ["{{ runs }}<\"&>"]"#,
            r#"want = np.load(Path(__file__).with_name("a\\b.npy"))"#,
            r#"assert error <= 1e-3, f"{{{{ runs }}}}<\"&> errs by {error:.3g} overall, more than rounding explains""#,
        ] {
            assert!(text.lines().any(|found| found == line), "{line}\n{text}");
        }
    }
}
