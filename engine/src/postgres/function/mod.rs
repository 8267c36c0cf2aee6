//! The built-in scalar functions and operators, and how a call finds one.

pub mod arithmetic;
mod array_searches;
mod arrays;
mod backends;
mod binary;
mod call;
mod catalog;
pub mod date_fields;
mod dates;
mod definitions;
mod degrees;
mod formatting;
pub mod internal;
mod json_checks;
mod json_path;
mod json_records;
mod jsonb_edits;
mod jsonb_order;
mod jsons;
mod like;
mod math;
mod numeric_math;
mod ordering;
mod parameters;
mod patterns;
mod privileges;
mod random;
mod records;
mod resolve;
mod sequences;
mod sizes;
mod strings;
mod system;
mod unicode;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field};
pub use call::{Call, Compiled, ScalarCall, Setup};
use firesteel_catalog::{Oid, Result, Type};
pub use resolve::{Resolution, resolve};

pub type Kernel = fn(&Call) -> Result<ArrayRef>;

/// From the types of a call's arguments: the types to convert them to, and the result's.
pub type Typing = fn(&[Type]) -> Option<(Vec<Type>, Type)>;

pub enum Signature {
    Fixed(Vec<Type>, Type),
    /// For functions over arrays, any type, or any number of arguments.
    Generic(Typing),
    /// For functions that only the binder calls, with types that it has worked out.
    Internal,
}

/// What one call returns. The kernel of a set-returning function gives each call's rows as a list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Value,
    /// The elements of the result type.
    Set,
    /// The same, in a column that has a name of its own.
    NamedSet(&'static str),
    /// Values of the result type, which is an array.
    SetOfArrays,
    /// Rows of two columns with these names. One has the element type of the result.
    SetOfPairs([(&'static str, Option<Type>); 2]),
    /// Rows of these columns.
    SetOfRows(&'static [(&'static str, Type)]),
}

impl Shape {
    /// The name and type of each column. An empty name stands for the function's.
    pub fn columns(self, result: Type) -> Vec<(&'static str, Type)> {
        match self {
            Self::Value | Self::SetOfArrays => vec![("", result)],
            Self::Set => vec![("", result.element())],
            Self::NamedSet(name) => vec![(name, result.element())],
            Self::SetOfPairs(pair) => {
                pair.map(|(name, ty)| (name, ty.unwrap_or(result.element()))).into()
            }
            Self::SetOfRows(columns) => columns.into(),
        }
    }

    fn arrow(self, result: Type) -> DataType {
        let field = |(name, ty): (&str, Type)| Field::new(name, ty.arrow(), true);
        let row = match self {
            Self::Value | Self::Set | Self::NamedSet(_) => return result.arrow(),
            Self::SetOfArrays => result.arrow(),
            Self::SetOfPairs(_) | Self::SetOfRows(_) => {
                DataType::Struct(self.columns(result).into_iter().map(field).collect())
            }
        };
        DataType::new_list(row, true)
    }
}

pub struct Function {
    pub name: &'static str,
    pub signature: Signature,
    pub kernel: Kernel,
    /// Whether a NULL argument always gives NULL.
    pub is_strict: bool,
    pub is_volatile: bool,
    /// Whether its value may depend on who calls it.
    pub reads_role: bool,
    pub shape: Shape,
    /// Names and default values, as SQL text, of parameters that can be given by name.
    pub named_parameters: &'static [(&'static str, &'static str)],
}

impl Function {
    pub const fn new(name: &'static str, signature: Signature, kernel: Kernel) -> Self {
        Self {
            name,
            signature,
            kernel,
            is_strict: true,
            is_volatile: false,
            reads_role: false,
            shape: Shape::Value,
            named_parameters: &[],
        }
    }

    pub const fn internal(name: &'static str, kernel: Kernel) -> Self {
        Self::new(name, Signature::Internal, kernel)
    }

    pub const fn taking_nulls(mut self) -> Self {
        self.is_strict = false;
        self
    }

    fn takes_nulls(&mut self) -> &mut Self {
        self.is_strict = false;
        self
    }

    fn volatile(&mut self) {
        self.is_volatile = true;
    }

    /// Makes this return the elements of its array as rows.
    fn returns_set(&mut self) {
        self.shape = Shape::Set;
    }

    fn returns_arrays(&mut self) {
        self.shape = Shape::SetOfArrays;
    }
}

#[derive(Default)]
pub struct Registry(BTreeMap<&'static str, Vec<Function>>);

impl Registry {
    fn add(&mut self, function: Function) -> &mut Function {
        self.0.entry(function.name).or_default().push_mut(function)
    }

    fn generic(&mut self, name: &'static str, typing: Typing, kernel: Kernel) -> &mut Function {
        self.add(Function::new(name, Signature::Generic(typing), kernel))
    }

    fn fixed(
        &mut self,
        name: &'static str,
        parameters: &[Type],
        result: Type,
        kernel: Kernel,
    ) -> &mut Function {
        self.add(Function::new(name, Signature::Fixed(parameters.to_vec(), result), kernel))
    }
}

/// Other names of functions: PostgreSQL's own, then Spark's.
const ALIASES: [(&str, &str); 16] = [
    ("ceiling", "ceil"),
    ("char_length", "length"),
    ("character_length", "length"),
    ("pow", "power"),
    ("^", "power"),
    ("^@", "starts_with"),
    ("like", "~~"),
    ("jsonb_exists", "?"),
    ("jsonb_exists_any", "?|"),
    ("jsonb_exists_all", "?&"),
    ("transaction_timestamp", "now"),
    ("array_contains", "contains_element"),
    ("explode", "unnest"),
    ("instr", "strpos"),
    ("lcase", "lower"),
    ("ucase", "upper"),
];

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    let families = [
        array_searches::register,
        arrays::register,
        binary::register,
        date_fields::register,
        dates::register,
        degrees::register,
        formatting::register,
        json_path::register,
        jsonb_edits::register,
        jsons::register,
        math::register,
        numeric_math::register,
        like::register,
        patterns::register,
        random::register,
        sizes::register,
        strings::register,
        unicode::register,
    ];
    families.iter().for_each(|register| register(&mut registry));
    parameters::register(&mut registry);
    let mut personal = Registry::default();
    let families = [
        backends::register,
        catalog::register,
        definitions::register,
        privileges::register,
        sequences::register,
        system::register,
    ];
    families.iter().for_each(|register| register(&mut personal));
    for function in personal.0.into_values().flatten() {
        registry.add(Function { reads_role: true, ..function });
    }
    registry
});

/// Every function or operator of this name.
pub fn overloads(name: &str) -> &'static [Function] {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
    REGISTRY.0.get(name).map_or(&[], Vec::as_slice)
}

/// A row of `pg_proc`.
pub struct Procedure {
    pub oid: Oid,
    pub name: String,
    /// Absent for a type's input and output functions, which SQL cannot call.
    pub function: Option<&'static Function>,
}

/// The name of a type's `in`, `out`, `recv` or `send` function, by which drivers know its kind.
pub fn io_function(ty: Type, direction: &str) -> String {
    use firesteel_catalog::Base::*;
    match ty.base {
        _ if ty.is_vector() => format!("{ty}{direction}"),
        _ if ty.is_array => format!("array_{direction}"),
        Date | Time | Timestamp | TimestampTz | Interval | Numeric | Json | Jsonb | Uuid
        | Record | Void => {
            format!("{}_{direction}", ty.base.name())
        }
        _ => format!("{}{direction}", ty.base.name()),
    }
}

pub fn procedures() -> &'static [Procedure] {
    /// Above PostgreSQL's own OIDs for types and catalogs.
    const FIRST_OID: Oid = 13_000;
    static PROCEDURES: LazyLock<Vec<Procedure>> = LazyLock::new(|| {
        let types =
            Type::all().filter(|ty| !ty.is_array || ty.is_vector()).chain([Type::TEXT.array()]);
        let io = types.flat_map(|ty| ["in", "out", "recv", "send"].map(|way| io_function(ty, way)));
        let named = REGISTRY
            .0
            .values()
            .flatten()
            .filter(|found| found.name.starts_with(char::is_alphabetic));
        let all = io
            .map(|name| (name, None))
            .chain(named.map(|function| (function.name.to_owned(), Some(function))));
        let procedure = |((name, function), oid)| Procedure { oid, name, function };
        all.zip(FIRST_OID..).map(procedure).collect()
    });
    &PROCEDURES
}

/// Registers a strict function, written as a closure over one row's values. Its SQL types are
/// those of the closure, whose body may use `?`. An optional `name as Type` before the closure
/// is made once per batch, by [`Setup`].
macro_rules! scalar {
    ($registry:ident, $name:expr, $($state:ident as $setup:ty,)? || -> $result:ty $body:block) => {
        scalar!($registry, $name, $($state as $setup,)? | | -> $result $body)
    };
    ($registry:ident, $name:expr, $($state:ident as $setup:ty,)?
     |$($argument:ident: $ty:ty),*| -> $result:ty $body:block) => {{
        use $crate::postgres::value::{Typed, build};
        $registry.fixed($name, &[$(<$ty as Typed>::TYPE),*], <$result as Typed>::TYPE, |call| {
            $(#[allow(unused_mut)]
            let mut $state = <$setup as $crate::postgres::function::Setup>::new(call);)?
            let mut _position = 0..;
            $(let $argument = call.reader::<$ty>(_position.next().unwrap_or_default())?;)*
            build::<$result>(call.rows, |_row| {
                $(let Some($argument) = $argument.get(_row) else { return Ok(None) };)*
                let value = $body;
                Ok(Some(value))
            })
        })
    }};
}
use scalar;
