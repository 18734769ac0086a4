//! Installing PyTorch for those who have none. xtask compiles these files too.

pub mod process;
pub mod venv;
