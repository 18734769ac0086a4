//! Installing PyTorch for those who have none.

pub mod process;
pub mod venv;
