//! The frameworks that a backend can be, and what each of them can do.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Framework {
    Libtorch,
    Torch,
    /// PyTorch, with every call compiled.
    TorchCompile,
    Tinygrad,
    Numpy,
    Jax,
    OnnxRuntime,
    /// A user's class with the interface of an ONNX backend.
    Onnx,
    C,
    /// Any program that speaks the protocol.
    Exec,
    /// The results that were brought back to the folders of `opcheck export`.
    Files,
}

/// What is known of a framework before its worker has started.
#[derive(Debug, Clone, Copy)]
pub struct Abilities {
    pub name: &'static str,
    /// The package whose version is the framework's. It is part of a golden's key.
    pub package: &'static str,
    /// Its worker is the Python one.
    pub python: bool,
    /// It may give gradients. Its worker has the last word.
    pub gradients: bool,
    /// What follows `@` names the user's functions for ops.
    pub functions: bool,
    /// A stand-alone Python script can make its calls.
    pub scripts: bool,
}

impl Framework {
    pub const ALL: [Self; 11] = [
        Self::Libtorch,
        Self::Torch,
        Self::TorchCompile,
        Self::Tinygrad,
        Self::Numpy,
        Self::Jax,
        Self::OnnxRuntime,
        Self::Onnx,
        Self::C,
        Self::Exec,
        Self::Files,
    ];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|framework| framework.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.abilities().name
    }

    pub fn abilities(self) -> Abilities {
        match self {
            Self::Libtorch => Abilities {
                name: "libtorch",
                package: "torch",
                python: false,
                gradients: true,
                functions: true,
                scripts: true,
            },
            Self::Torch => Abilities {
                name: "torch",
                package: "torch",
                python: true,
                gradients: true,
                functions: true,
                scripts: true,
            },
            Self::TorchCompile => Abilities {
                name: "torch.compile",
                ..Self::Torch.abilities()
            },
            Self::Tinygrad => Abilities {
                name: "tinygrad",
                package: "tinygrad",
                ..Self::Torch.abilities()
            },
            Self::Numpy => Abilities {
                name: "numpy",
                package: "numpy",
                python: true,
                gradients: false,
                functions: true,
                scripts: true,
            },
            Self::Jax => Abilities {
                name: "jax",
                package: "jax",
                python: true,
                gradients: true,
                functions: true,
                scripts: false,
            },
            Self::OnnxRuntime => Abilities {
                name: "onnxruntime",
                package: "onnxruntime",
                ..Self::Numpy.abilities()
            },
            Self::Onnx => Abilities {
                name: "onnx",
                package: "onnx",
                python: true,
                gradients: true,
                functions: false,
                scripts: true,
            },
            Self::C => Abilities {
                name: "c",
                package: "c",
                python: false,
                gradients: true,
                functions: true,
                scripts: false,
            },
            Self::Exec => Abilities {
                name: "exec",
                package: "exec",
                python: false,
                gradients: true,
                functions: false,
                scripts: false,
            },
            Self::Files => Abilities {
                name: "files",
                package: "files",
                ..Self::Exec.abilities()
            },
        }
    }
}

impl fmt::Display for Framework {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
