//! The plain window operators, over sorted input, within the memory limit.

mod streamed;
mod whole;

pub use streamed::StreamedWindowExec;
pub use whole::{WholeWindowExec, WindowCall};
