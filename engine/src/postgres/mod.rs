//! PostgreSQL's types, casts, functions and catalogs.
//!
//! | Module | Duty |
//! |---|---|
//! | `numeric`, `float`, `datetime`, `json`, `array` | One kind of value: its arithmetic and text form |
//! | `value` | Moves such values in and out of Arrow arrays |
//! | `input`, `output` | Whole columns from and to text |
//! | `binary` | Whole columns from and to their binary form |
//! | `coercion`, `cast` | Which conversions exist, and their kernels |
//! | `function`, `aggregate` | The built-in functions |
//! | `regex` | Regular expressions |
//! | `context`, `settings`, `interrupt` | The state of a connection that functions can see |
//! | `names` | Name look-up along the search path, and the `reg*` types |

pub(crate) mod aggregate;
pub(crate) mod array;
pub mod binary;
pub(crate) mod cast;
pub(crate) mod coercion;
pub mod context;
pub(crate) mod current;
pub mod datetime;
pub(crate) mod float;
pub(crate) mod function;
pub mod input;
pub mod interrupt;
pub(crate) mod json;
pub(crate) mod names;
pub mod numeric;
pub(crate) mod objects;
pub mod output;
pub(crate) mod plain_input;
mod regex;
pub(crate) mod sequences;
pub(crate) mod settings;
pub mod value;
