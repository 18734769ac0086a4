//! The name of a tensor that is judged: its role, and the output or input that it is about.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Output,
    /// The gradient with respect to an input.
    Gradient,
    /// An input, or an upstream gradient, as the call left it.
    After,
}

impl Role {
    /// What the names of this role begin with in specs, reports and goldens.
    fn prefix(self) -> &'static str {
        match self {
            Self::Output => "",
            Self::Gradient => "grad.",
            Self::After => "after.",
        }
    }
}

/// It is spelled as in `output`, `grad.weight` or `after.running_mean`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct TensorName {
    role: Role,
    text: String,
    /// Where the subject begins in `text`.
    subject_start: usize,
}

impl TensorName {
    fn new(role: Role, subject: &str) -> Self {
        let prefix = role.prefix();
        Self {
            role,
            text: format!("{prefix}{subject}"),
            subject_start: prefix.len(),
        }
    }

    pub fn output(name: &str) -> Self {
        Self::new(Role::Output, name)
    }

    pub fn gradient(input: &str) -> Self {
        Self::new(Role::Gradient, input)
    }

    pub fn after(input: &str) -> Self {
        Self::new(Role::After, input)
    }

    /// Reads a name as a file or a worker spells it.
    pub fn parse(text: &str) -> Self {
        for role in [Role::Gradient, Role::After] {
            if let Some(subject) = text.strip_prefix(role.prefix()) {
                return Self::new(role, subject);
            }
        }
        Self::output(text)
    }

    /// The same tensor in one of several calls, as in `test_data_set_1/y`.
    pub fn within(self, call: &str) -> Self {
        Self {
            role: self.role,
            text: format!("{call}/{}", self.text),
            subject_start: call.len() + 1 + self.subject_start,
        }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    /// The output's name, or else the input's.
    pub fn subject(&self) -> &str {
        &self.text[self.subject_start..]
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_output(&self, name: &str) -> bool {
        self.role == Role::Output && self.subject() == name
    }

    pub fn is_gradient_of(&self, input: &str) -> bool {
        self.role == Role::Gradient && self.subject() == input
    }
}

impl fmt::Display for TensorName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Serialize for TensorName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl<'de> Deserialize<'de> for TensorName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::parse(&String::deserialize(deserializer)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reads_back_with_its_role() {
        for name in [
            TensorName::output("gradual"),
            TensorName::gradient("tensors.0"),
            TensorName::after("grad.x"),
        ] {
            assert_eq!(TensorName::parse(name.as_str()), name);
        }
        let scoped = TensorName::after("x").within("set_1");
        assert_eq!(scoped.as_str(), "set_1/after.x");
        assert_eq!(scoped.subject(), "x");
    }
}
