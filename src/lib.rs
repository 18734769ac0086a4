pub mod backend;
pub mod bound;
pub mod digest;
pub mod judge;
pub mod ops;
pub mod protocol;
pub mod tensor;
