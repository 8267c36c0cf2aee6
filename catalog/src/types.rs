//! PostgreSQL's types, and the Arrow type that holds each.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, TimeUnit};

use serde::{Deserialize, Serialize};

use crate::Oid;

/// The most digits that a numeric holds.
pub const MAX_PRECISION: u8 = 38;

/// Bytes in a numeric that carries its own scale.
pub const NUMERIC_WIDTH: i32 = 18;

/// The groups within which PostgreSQL converts types unasked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Category {
    Array,
    Boolean,
    DateTime,
    Internal,
    Numeric,
    Pseudo,
    String,
    Timespan,
    Unknown,
    User,
}

macro_rules! base_types {
    ($($base:ident: $oid:literal, $array_oid:literal, $name:literal, $sql:literal,
       $length:literal, $category:ident;)*) => {
        /// A type without its modifier or array brackets.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Base {
            $($base,)*
        }

        impl Base {
            pub const ALL: &[Base] = &[$(Base::$base,)*];

            const fn oids(self) -> (Oid, Oid) {
                match self { $(Base::$base => ($oid, $array_oid),)* }
            }

            /// The name in `pg_type`, such as `int4`.
            pub const fn name(self) -> &'static str {
                match self { $(Base::$base => $name,)* }
            }

            /// The name in messages, such as `integer`.
            pub const fn sql_name(self) -> &'static str {
                match self { $(Base::$base => $sql,)* }
            }

            const fn length(self) -> i16 {
                match self { $(Base::$base => $length,)* }
            }

            const fn category(self) -> Category {
                match self { $(Base::$base => Category::$category,)* }
            }
        }
    };
}

base_types! {
    Bool: 16, 1000, "bool", "boolean", 1, Boolean;
    Bytea: 17, 1001, "bytea", "bytea", -1, User;
    Char: 18, 1002, "char", "\"char\"", 1, Internal;
    Name: 19, 1003, "name", "name", 64, String;
    Int8: 20, 1016, "int8", "bigint", 8, Numeric;
    Int2: 21, 1005, "int2", "smallint", 2, Numeric;
    Int4: 23, 1007, "int4", "integer", 4, Numeric;
    RegProc: 24, 1008, "regproc", "regproc", 4, Numeric;
    Text: 25, 1009, "text", "text", -1, String;
    Oid: 26, 1028, "oid", "oid", 4, Numeric;
    Json: 114, 199, "json", "json", -1, User;
    Float4: 700, 1021, "float4", "real", 4, Numeric;
    Float8: 701, 1022, "float8", "double precision", 8, Numeric;
    Unknown: 705, 0, "unknown", "unknown", -2, Unknown;
    AclItem: 1033, 1034, "aclitem", "aclitem", 16, User;
    Bpchar: 1042, 1014, "bpchar", "character", -1, String;
    Varchar: 1043, 1015, "varchar", "character varying", -1, String;
    Date: 1082, 1182, "date", "date", 4, DateTime;
    Time: 1083, 1183, "time", "time without time zone", 8, DateTime;
    Timestamp: 1114, 1115, "timestamp", "timestamp without time zone", 8, DateTime;
    TimestampTz: 1184, 1185, "timestamptz", "timestamp with time zone", 8, DateTime;
    Interval: 1186, 1187, "interval", "interval", 16, Timespan;
    Numeric: 1700, 1231, "numeric", "numeric", -1, Numeric;
    RegClass: 2205, 2210, "regclass", "regclass", 4, Numeric;
    RegType: 2206, 2211, "regtype", "regtype", 4, Numeric;
    Record: 2249, 2287, "record", "record", -1, Pseudo;
    Void: 2278, 0, "void", "void", 4, Pseudo;
    Uuid: 2950, 2951, "uuid", "uuid", 16, User;
    Jsonb: 3802, 3807, "jsonb", "jsonb", -1, User;
    RegNamespace: 4089, 4090, "regnamespace", "regnamespace", 4, Numeric;
    RegRole: 4096, 4097, "regrole", "regrole", 4, Numeric;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Modifier {
    None,
    /// The `n` of `varchar(n)` and `char(n)`.
    Length(u32),
    /// Digits of a second that a time keeps.
    Fraction(u8),
    /// A declared `numeric(precision, scale)`.
    Decimal(u8, i8),
    /// A bare `numeric` to clients, whose values are known to fit this precision and scale.
    /// Literals, sums and products have it, which keeps them on integer arithmetic.
    Inferred(u8, i8),
    /// Makes `int2[]` an `int2vector`, and `oid[]` an `oidvector`. They count from zero, and are
    /// written with spaces.
    Vector,
}

/// A type. Arrays have one dimension, and their elements take the modifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Type {
    pub base: Base,
    pub modifier: Modifier,
    pub is_array: bool,
}

impl Type {
    pub const BOOL: Self = Self::of(Base::Bool);
    pub const BYTEA: Self = Self::of(Base::Bytea);
    pub const CHAR: Self = Self::of(Base::Char);
    pub const DATE: Self = Self::of(Base::Date);
    pub const FLOAT4: Self = Self::of(Base::Float4);
    pub const FLOAT8: Self = Self::of(Base::Float8);
    pub const INT2: Self = Self::of(Base::Int2);
    pub const INT4: Self = Self::of(Base::Int4);
    pub const INT8: Self = Self::of(Base::Int8);
    pub const INTERVAL: Self = Self::of(Base::Interval);
    pub const INT2VECTOR: Self = Self::INT2.array().with(Modifier::Vector);
    pub const OIDVECTOR: Self = Self::OID.array().with(Modifier::Vector);
    pub const VOID: Self = Self::of(Base::Void);
    pub const JSON: Self = Self::of(Base::Json);
    pub const JSONB: Self = Self::of(Base::Jsonb);
    pub const NAME: Self = Self::of(Base::Name);
    pub const NUMERIC: Self = Self::of(Base::Numeric);
    pub const OID: Self = Self::of(Base::Oid);
    pub const TEXT: Self = Self::of(Base::Text);
    pub const TIME: Self = Self::of(Base::Time);
    pub const TIMESTAMP: Self = Self::of(Base::Timestamp);
    pub const TIMESTAMPTZ: Self = Self::of(Base::TimestampTz);
    pub const UNKNOWN: Self = Self::of(Base::Unknown);
    pub const UUID: Self = Self::of(Base::Uuid);

    pub const fn of(base: Base) -> Self {
        Self { base, modifier: Modifier::None, is_array: false }
    }

    pub const fn with(self, modifier: Modifier) -> Self {
        Self { modifier, ..self }
    }

    pub const fn inferred_decimal(precision: u8, scale: i8) -> Self {
        Self::NUMERIC.with(Modifier::Inferred(precision, scale))
    }

    pub const fn array(self) -> Self {
        Self { is_array: true, ..self }
    }

    pub const fn element(self) -> Self {
        Self { is_array: false, ..if self.is_vector() { self.unmodified() } else { self } }
    }

    pub const fn unmodified(self) -> Self {
        self.with(Modifier::None)
    }

    /// The same type with no limit on the length of its text.
    pub const fn unlimited(self) -> Self {
        match self.modifier {
            Modifier::Length(_) => self.unmodified(),
            _ => self,
        }
    }

    /// The type of a column that stores values of this type, and must take any other later.
    pub const fn declarable(self) -> Self {
        match self.modifier {
            Modifier::Inferred(..) | Modifier::Vector => self.unmodified(),
            _ => self,
        }
    }

    /// The type of a value computed from this one: the same representation, with no modifier
    /// that clients can see.
    pub const fn computed(self) -> Self {
        match self.modifier {
            Modifier::Decimal(precision, scale) => self.with(Modifier::Inferred(precision, scale)),
            Modifier::Length(_) if matches!(self.base, Base::Bpchar) => self,
            Modifier::Inferred(..) => self,
            _ => self.unmodified(),
        }
    }

    pub fn is(self, base: Base) -> bool {
        self.base == base && !self.is_array
    }

    pub const fn is_vector(self) -> bool {
        matches!(self.modifier, Modifier::Vector)
    }

    /// The subscript of an array's first element.
    pub fn lower_bound(self) -> i32 {
        (!self.is_vector()).into()
    }

    pub fn is_integer(self) -> bool {
        matches!(self.base, Base::Int2 | Base::Int4 | Base::Int8) && !self.is_array
    }

    pub fn is_float(self) -> bool {
        matches!(self.base, Base::Float4 | Base::Float8) && !self.is_array
    }

    pub fn is_string(self) -> bool {
        self.category() == Category::String
    }

    /// Whether this is `oid` or one of the `reg*` types that show an OID as a name.
    pub fn is_oid(self) -> bool {
        use Base::{Oid, RegClass, RegNamespace, RegProc, RegRole, RegType};
        matches!(self.base, Oid | RegClass | RegNamespace | RegProc | RegRole | RegType)
            && !self.is_array
    }

    /// The precision and scale of a numeric that is held as Decimal128.
    pub fn decimal(self) -> Option<(u8, i8)> {
        match self.modifier {
            Modifier::Decimal(precision, scale) | Modifier::Inferred(precision, scale) => {
                (!self.is_array).then_some((precision, scale))
            }
            _ => None,
        }
    }

    pub fn category(self) -> Category {
        if self.is_array { Category::Array } else { self.base.category() }
    }

    pub fn oid(self) -> Oid {
        let (scalar, array) = self.base.oids();
        match self {
            Self::INT2VECTOR => 22,
            Self::OIDVECTOR => 30,
            _ if self.is_array => array,
            _ => scalar,
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        let both = |&base| [Self::of(base), Self::of(base).array()];
        Base::ALL
            .iter()
            .flat_map(both)
            .filter(|ty| ty.oid() != 0)
            .chain([Self::INT2VECTOR, Self::OIDVECTOR])
    }

    pub fn from_oid(oid: Oid) -> Option<Self> {
        Self::all().find(|ty| ty.oid() == oid)
    }

    /// `pg_type.typlen`: negative when the length varies.
    pub fn length(self) -> i16 {
        if self.is_array { -1 } else { self.base.length() }
    }

    /// The modifier as the protocol and `pg_attribute` encode it.
    pub fn typmod(self) -> i32 {
        match self.modifier {
            Modifier::None | Modifier::Inferred(..) | Modifier::Vector => -1,
            Modifier::Length(length) => length as i32 + 4,
            Modifier::Fraction(digits) if self.base == Base::Interval => {
                0x7fff << 16 | i32::from(digits)
            }
            Modifier::Fraction(digits) => digits.into(),
            Modifier::Decimal(precision, scale) => {
                (i32::from(precision) << 16 | i32::from(scale) & 0x7ff) + 4
            }
        }
    }

    /// The name without a modifier, as messages give it.
    pub fn sql_name(self) -> String {
        self.with(if self.is_vector() { Modifier::Vector } else { Modifier::None }).to_string()
    }

    /// How values are held. `char(n)` is held without its padding, `jsonb` and `record` as
    /// their output text, and the infinite dates and timestamps as the extreme integers.
    pub fn arrow(self) -> DataType {
        if self.is_array {
            return DataType::List(Arc::new(Field::new_list_field(self.element().arrow(), true)));
        }
        match self.base {
            Base::Bool => DataType::Boolean,
            Base::Int2 => DataType::Int16,
            Base::Int4 => DataType::Int32,
            Base::Int8 => DataType::Int64,
            Base::Float4 => DataType::Float32,
            Base::Float8 => DataType::Float64,
            Base::Numeric => match self.decimal() {
                Some((precision, scale)) => DataType::Decimal128(precision, scale),
                None => DataType::FixedSizeBinary(NUMERIC_WIDTH),
            },
            Base::Bytea => DataType::BinaryView,
            Base::Date => DataType::Date32,
            Base::Time => DataType::Time64(TimeUnit::Microsecond),
            Base::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Base::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Base::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Base::Uuid => DataType::FixedSizeBinary(16),
            _ if self.is_oid() => DataType::UInt32,
            _ => DataType::Utf8View,
        }
    }
}

/// The name with its modifier, as `format_type` gives it.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.base.sql_name();
        match self.modifier {
            Modifier::None | Modifier::Inferred(..) => f.write_str(name)?,
            Modifier::Vector => return write!(f, "{}vector", self.base.name()),
            Modifier::Length(length) => write!(f, "{name}({length})")?,
            Modifier::Decimal(precision, scale) => write!(f, "{name}({precision},{scale})")?,
            Modifier::Fraction(digits) => {
                let (first, rest) = name.split_at(name.find(' ').unwrap_or(name.len()));
                write!(f, "{first}({digits}){rest}")?;
            }
        }
        if self.is_array { f.write_str("[]") } else { Ok(()) }
    }
}
