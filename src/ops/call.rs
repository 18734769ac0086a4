//! An op applied to arguments, with tensors described but not yet made.

use super::signature::{Kind, Param};
use super::{Attr, Meta, Op};

#[derive(Debug, Clone)]
pub struct Arg {
    pub name: String,
    pub value: Attr,
    /// False for a default, which a user's function is not passed.
    pub given: bool,
    pub positional: bool,
}

/// A call of an op in the catalog has one argument for each parameter of the op's signature, and
/// those arguments have been checked against it.
///
/// # Panics
///
/// An accessor that takes a name panics if the op has no such parameter, or if its signature
/// does not allow that kind of value there. That is a bug in the op's entry, which no spec can
/// cause. Code that several ops share, only some of which have a parameter, asks for it with
/// [`Call::declared`]. A custom op has no signature, so any name may be asked of it.
#[derive(Debug, Clone)]
pub struct Call {
    pub name: String,
    /// `None` for a custom op.
    pub op: Option<&'static Op>,
    pub args: Vec<Arg>,
}

/// What an accessor takes an argument to be.
#[derive(Debug, Clone, Copy)]
enum ReadAs {
    Anything,
    Tensor,
    Flag,
    Word,
    Integers,
    Number,
}

impl ReadAs {
    fn suits(self, kind: Kind) -> bool {
        match self {
            Self::Anything => true,
            Self::Tensor => matches!(kind, Kind::Tensor(_) | Kind::Tensors(_)),
            Self::Flag => kind == Kind::Bool,
            Self::Word => matches!(kind, Kind::Word(_)),
            Self::Integers => matches!(kind, Kind::Int | Kind::Ints(_) | Kind::Sizes(_)),
            Self::Number => matches!(kind, Kind::Float | Kind::Floats),
        }
    }
}

impl Call {
    /// The parameters that the catalog says it updates in place.
    pub fn updated(&self) -> &'static [&'static str] {
        self.op.map_or(&[], |op| (op.updates)(self))
    }

    /// The argument, or `None` if the op has no such parameter.
    pub fn declared(&self, name: &str) -> Option<&Attr> {
        let arg = self.args.iter().find(|arg| arg.name == name)?;
        Some(&arg.value)
    }

    /// The tensor of this name, or `None` if it was left out or the op has no such parameter.
    pub fn declared_tensor(&self, name: &str) -> Option<&Meta> {
        self.tensors().find(|meta| meta.name == name)
    }

    /// The parameter that is being read, or `None` for a custom op.
    #[track_caller]
    fn checked_param(&self, name: &str, read_as: ReadAs) -> Option<&'static Param> {
        let op = self.op?;
        let Some(param) = op.param(name) else {
            panic!("{} declares no parameter `{name}`", op.name);
        };
        assert!(
            param.kinds.iter().any(|&kind| read_as.suits(kind)),
            "`{name}` of {} is declared as {:?}, and cannot be read as {read_as:?}",
            op.name,
            param.kinds
        );
        Some(param)
    }

    #[track_caller]
    fn read(&self, name: &str, read_as: ReadAs) -> &Attr {
        self.checked_param(name, read_as);
        self.declared(name).unwrap_or(&Attr::None)
    }

    #[track_caller]
    pub fn get(&self, name: &str) -> &Attr {
        self.read(name, ReadAs::Anything)
    }

    #[track_caller]
    pub fn set(&mut self, name: &str, value: Attr) {
        self.checked_param(name, ReadAs::Anything);
        if let Some(arg) = self.args.iter_mut().find(|arg| arg.name == name) {
            arg.value = value;
        }
    }

    /// This call, with the defaults that depend on the dtype filled in.
    pub fn resolved(&self) -> Self {
        let mut resolved = self.clone();
        if let Some(op) = self.op {
            (op.resolve)(&mut resolved);
        }
        for (arg, before) in resolved.args.iter_mut().zip(&self.args) {
            arg.given |= arg.value != before.value;
        }
        resolved
    }

    /// Whether an attribute names a floating dtype.
    pub fn names_dtype(&self) -> bool {
        self.args
            .iter()
            .any(|arg| matches!(arg.value, Attr::DType(dtype) if dtype.is_float()))
    }

    /// Every tensor argument, those in lists too.
    pub fn tensors(&self) -> impl Iterator<Item = &Meta> {
        let items = self.args.iter().flat_map(|arg| arg.value.items());
        items.filter_map(Attr::as_tensor)
    }

    pub fn tensors_mut(&mut self) -> impl Iterator<Item = &mut Meta> {
        let items = self.args.iter_mut().flat_map(|arg| arg.value.items_mut());
        items.filter_map(|item| match item {
            Attr::Tensor(meta) => Some(meta),
            _ => None,
        })
    }

    /// The tensor of this name, or `None` if it was left out or a number stands in its place.
    #[track_caller]
    pub fn optional(&self, name: &str) -> Option<&Meta> {
        let tensor = self.declared_tensor(name);
        if tensor.is_none() {
            self.checked_param(name, ReadAs::Tensor);
        }
        tensor
    }

    #[track_caller]
    pub fn tensor(&self, name: &str) -> &Meta {
        let Some(tensor) = self.optional(name) else {
            unreachable!("{} requires `{name}`", self.name);
        };
        tensor
    }

    /// The first tensor argument, which in a chain is the result of the step before.
    pub fn first(&self) -> &Meta {
        let Some(tensor) = self.tensors().next() else {
            unreachable!("{} takes a tensor", self.name);
        };
        tensor
    }

    /// Whether the argument is true. One that is null is not.
    #[track_caller]
    pub fn flag(&self, name: &str) -> bool {
        self.read(name, ReadAs::Flag).is_true()
    }

    /// The word, which is empty if the argument is null or a number.
    #[track_caller]
    pub fn text(&self, name: &str) -> &str {
        self.read(name, ReadAs::Word).as_text().unwrap_or("")
    }

    /// The first of the argument's integers, if it has any.
    #[track_caller]
    pub fn maybe_int(&self, name: &str) -> Option<i64> {
        let items = self.read(name, ReadAs::Integers).items();
        items.iter().find_map(Attr::as_int)
    }

    /// The integer, which is 0 if the argument is null.
    #[track_caller]
    pub fn int(&self, name: &str) -> i64 {
        self.maybe_int(name).unwrap_or(0)
    }

    /// The number, or `None` if the argument is null, a word, a list or a tensor.
    #[track_caller]
    pub fn maybe_float(&self, name: &str) -> Option<f64> {
        self.read(name, ReadAs::Number).as_float()
    }

    /// The number, which is 0 if the argument is null.
    #[track_caller]
    pub fn float(&self, name: &str) -> f64 {
        self.maybe_float(name).unwrap_or(0.0)
    }

    /// A list of integers, with a single one repeated to the length that the signature gives.
    /// It is empty if the argument is null or a word.
    #[track_caller]
    pub fn ints(&self, name: &str) -> Vec<i64> {
        let items = self.get(name).items();
        // An empty list holds no integers, whatever else the parameter's lists may hold.
        if items.is_empty() {
            return Vec::new();
        }
        let param = self.checked_param(name, ReadAs::Integers);
        let ints: Vec<_> = items.iter().filter_map(Attr::as_int).collect();
        if let [only] = ints[..]
            && let Some(param) = param
            && let Kind::Ints(Some(count)) = param.kinds[0]
        {
            return vec![only; count];
        }
        ints
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A call of softshrink, which has the tensor `input` and the number `lambd`.
    fn softshrink() -> Call {
        let lambd = Arg {
            name: "lambd".into(),
            value: Attr::Float(0.5),
            given: true,
            positional: false,
        };
        Call {
            name: "softshrink".into(),
            op: crate::ops::find("softshrink"),
            args: vec![lambd],
        }
    }

    #[test]
    #[should_panic(expected = "softshrink declares no parameter `lamda`")]
    fn a_misspelt_attribute_panics() {
        softshrink().float("lamda");
    }

    #[test]
    #[should_panic(expected = "softshrink declares no parameter `weight`")]
    fn an_undeclared_tensor_panics() {
        softshrink().optional("weight");
    }

    #[test]
    #[should_panic(expected = "`lambd` of softshrink is declared as [Float]")]
    fn an_attribute_of_another_kind_panics() {
        softshrink().flag("lambd");
    }

    #[test]
    fn shared_code_may_ask_for_any_name() {
        let call = softshrink();
        assert_eq!(call.declared("lambd"), Some(&Attr::Float(0.5)));
        assert_eq!(call.declared("alpha"), None);
        assert_eq!(call.declared_tensor("weight"), None);
    }

    #[test]
    fn a_custom_op_has_no_signature_to_keep_to() {
        let call = Call {
            op: None,
            ..softshrink()
        };
        assert_eq!(call.maybe_float("lamda"), None);
        assert_eq!(call.optional("weight"), None);
        assert!(!call.flag("lambd"));
    }
}
