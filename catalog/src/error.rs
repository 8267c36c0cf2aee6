//! The one error type: a SQLSTATE, a message, and where in the statement it arose.

use std::{fmt, io};

use arrow::error::ArrowError;
use parquet::errors::ParquetError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A five-character condition code from appendix A of PostgreSQL's manual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SqlState(pub &'static str);

macro_rules! sql_states {
    ($($name:ident = $code:literal,)*) => {
        impl SqlState {
            $(pub const $name: Self = Self($code);)*
        }
    };
}

sql_states! {
    SUCCESS = "00000",
    CANNOT_CONNECT = "08001",
    PROTOCOL_VIOLATION = "08P01",
    FEATURE_NOT_SUPPORTED = "0A000",
    PRIVILEGE_NOT_REVOKED = "01006",
    PRIVILEGE_NOT_GRANTED = "01007",
    WARNING = "01000",
    INVALID_GRANT = "0LP01",
    CARDINALITY_VIOLATION = "21000",
    DATA_EXCEPTION = "22000",
    SEQUENCE_LIMIT_EXCEEDED = "2200H",
    STRING_TOO_LONG = "22001",
    NUMERIC_OUT_OF_RANGE = "22003",
    NULL_NOT_ALLOWED = "22004",
    INVALID_DATETIME_FORMAT = "22007",
    DATETIME_OVERFLOW = "22008",
    INVALID_ZONE_DISPLACEMENT = "22009",
    INVALID_USE_OF_ESCAPE = "2200C",
    SUBSTRING_ERROR = "22011",
    DIVISION_BY_ZERO = "22012",
    INVALID_FRAME_OFFSET = "22013",
    INVALID_NTILE_ARGUMENT = "22014",
    INTERVAL_OVERFLOW = "22015",
    INVALID_NTH_VALUE_ARGUMENT = "22016",
    INVALID_REGULAR_EXPRESSION = "2201B",
    INVALID_LOG_ARGUMENT = "2201E",
    INVALID_POWER_ARGUMENT = "2201F",
    INVALID_WIDTH_BUCKET_ARGUMENT = "2201G",
    INVALID_LIMIT = "2201W",
    INVALID_OFFSET = "2201X",
    INVALID_SAMPLE_SIZE = "2202H",
    CHARACTER_NOT_IN_REPERTOIRE = "22021",
    INVALID_PARAMETER_VALUE = "22023",
    INVALID_ESCAPE_SEQUENCE = "22025",
    ARRAY_SUBSCRIPT_ERROR = "2202E",
    INVALID_TEXT_REPRESENTATION = "22P02",
    INVALID_BINARY_REPRESENTATION = "22P03",
    BAD_FILE_FORMAT = "22P04",
    UNTRANSLATABLE_CHARACTER = "22P05",
    NOT_NULL_VIOLATION = "23502",
    FOREIGN_KEY_VIOLATION = "23503",
    UNIQUE_VIOLATION = "23505",
    CHECK_VIOLATION = "23514",
    ACTIVE_TRANSACTION = "25001",
    READ_ONLY_TRANSACTION = "25006",
    NO_ACTIVE_TRANSACTION = "25P01",
    IN_FAILED_TRANSACTION = "25P02",
    IDLE_IN_TRANSACTION = "25P03",
    UNDEFINED_PREPARED_STATEMENT = "26000",
    INVALID_AUTHORIZATION = "28000",
    INVALID_PASSWORD = "28P01",
    DEPENDENT_OBJECTS_EXIST = "2BP01",
    UNDEFINED_CURSOR = "34000",
    UNDEFINED_SAVEPOINT = "3B001",
    UNDEFINED_DATABASE = "3D000",
    UNDEFINED_SCHEMA = "3F000",
    SERIALIZATION_FAILURE = "40001",
    DEADLOCK_DETECTED = "40P01",
    INSUFFICIENT_PRIVILEGE = "42501",
    SYNTAX_ERROR = "42601",
    INVALID_NAME = "42602",
    DUPLICATE_COLUMN = "42701",
    AMBIGUOUS_COLUMN = "42702",
    UNDEFINED_COLUMN = "42703",
    UNDEFINED_OBJECT = "42704",
    DUPLICATE_OBJECT = "42710",
    DUPLICATE_ALIAS = "42712",
    AMBIGUOUS_FUNCTION = "42725",
    GROUPING_ERROR = "42803",
    DATATYPE_MISMATCH = "42804",
    WRONG_OBJECT_TYPE = "42809",
    INVALID_FOREIGN_KEY = "42830",
    CANNOT_COERCE = "42846",
    UNDEFINED_FUNCTION = "42883",
    GENERATED_ALWAYS = "428C9",
    RESERVED_NAME = "42939",
    UNDEFINED_TABLE = "42P01",
    UNDEFINED_PARAMETER = "42P02",
    DUPLICATE_CURSOR = "42P03",
    DUPLICATE_DATABASE = "42P04",
    DUPLICATE_PREPARED_STATEMENT = "42P05",
    DUPLICATE_SCHEMA = "42P06",
    DUPLICATE_TABLE = "42P07",
    AMBIGUOUS_PARAMETER = "42P08",
    INVALID_COLUMN_REFERENCE = "42P10",
    INVALID_TABLE_DEFINITION = "42P16",
    INDETERMINATE_DATATYPE = "42P18",
    INVALID_RECURSION = "42P19",
    WINDOWING_ERROR = "42P20",
    DISK_FULL = "53100",
    OUT_OF_MEMORY = "53200",
    TOO_MANY_CONNECTIONS = "53300",
    PROGRAM_LIMIT_EXCEEDED = "54000",
    STATEMENT_TOO_COMPLEX = "54001",
    TOO_MANY_COLUMNS = "54011",
    OBJECT_NOT_IN_STATE = "55000",
    OBJECT_IN_USE = "55006",
    CANNOT_CHANGE_SETTING = "55P02",
    LOCK_NOT_AVAILABLE = "55P03",
    QUERY_CANCELED = "57014",
    ADMIN_SHUTDOWN = "57P01",
    CANNOT_CONNECT_NOW = "57P03",
    IDLE_SESSION = "57P05",
    IO_ERROR = "58030",
    UNDEFINED_FILE = "58P01",
    DUPLICATE_FILE = "58P02",
    REMOTE_ERROR = "HV000",
    INTERNAL_ERROR = "XX000",
    DATA_CORRUPTED = "XX001",
}

/// Boxed, so that a `Result` in a per-row loop stays two words wide.
#[derive(Clone, Debug)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    state: SqlState,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
    routine: Option<&'static str>,
    context: Option<String>,
    line_and_column: Option<(u64, u64)>,
    position: Option<usize>,
}

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Details {
            state,
            message,
            detail: None,
            hint: None,
            routine: None,
            context: None,
            line_and_column: None,
            position: None,
        }))
    }

    pub fn unsupported(what: impl fmt::Display) -> Self {
        Self::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{what} is not supported"))
    }

    /// A fault in Firesteel, as opposed to a user's mistake.
    pub fn internal(what: impl fmt::Display) -> Self {
        Self::new(SqlState::INTERNAL_ERROR, format!("internal error: {what}"))
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn with_routine(mut self, routine: &'static str) -> Self {
        self.0.routine = Some(routine);
        self
    }

    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    /// For a reader who may not see the values in it.
    pub fn without_detail(mut self) -> Self {
        self.0.detail = None;
        self
    }

    /// Says what was being done, such as which line of a COPY was being read.
    pub fn with_context(mut self, context: impl Into<String>) -> Self {
        self.0.context = Some(context.into());
        self
    }

    /// Puts `subject`, such as a file's name, in front of the message.
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.message = format!("{subject}: {}", self.0.message);
        self
    }

    /// Notes where the error arose, counted from 1, unless a closer place is known already.
    pub fn at(mut self, line: u64, column: u64) -> Self {
        if line > 0 {
            self.0.line_and_column.get_or_insert((line, column));
        }
        self
    }

    pub fn has_place(&self) -> bool {
        self.0.line_and_column.is_some()
    }

    /// Forgets the place, which refers to text that the client did not send, such as a view's.
    pub fn without_place(mut self) -> Self {
        self.0.line_and_column = None;
        self
    }

    /// The same, once it has been turned into a position.
    pub fn without_position(mut self) -> Self {
        self.0.position = None;
        self
    }

    /// Turns the line and column into the character position that clients expect.
    pub fn positioned_in(mut self, sql: &str) -> Self {
        if let Some((line, column)) = self.0.line_and_column.take() {
            let earlier_lines = sql.split_inclusive('\n').take(line as usize - 1);
            let skipped: usize = earlier_lines.map(|text| text.chars().count()).sum();
            self.0.position = Some(skipped + column as usize);
        }
        self
    }

    pub fn state(&self) -> SqlState {
        self.0.state
    }

    /// Whether someone stopped the statement, as opposed to its failing.
    pub fn is_interruption(&self) -> bool {
        matches!(self.state(), SqlState::QUERY_CANCELED | SqlState::ADMIN_SHUTDOWN)
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    pub fn detail(&self) -> Option<&str> {
        self.0.detail.as_deref()
    }

    pub fn context(&self) -> Option<&str> {
        self.0.context.as_deref()
    }

    pub fn routine(&self) -> Option<&str> {
        self.0.routine
    }

    pub fn hint(&self) -> Option<&str> {
        self.0.hint.as_deref()
    }

    /// The character in the statement's text at which the error arose, counted from 1.
    pub fn position(&self) -> Option<usize> {
        self.0.position
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::from(&cause)
    }
}

impl From<&io::Error> for Error {
    fn from(cause: &io::Error) -> Self {
        use io::ErrorKind::*;
        if let Some(own) = cause.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return own.clone();
        }
        let state = match cause.kind() {
            NotFound => SqlState::UNDEFINED_FILE,
            PermissionDenied => SqlState::INSUFFICIENT_PRIVILEGE,
            StorageFull | QuotaExceeded | FileTooLarge => SqlState::DISK_FULL,
            _ => SqlState::IO_ERROR,
        };
        Self::new(state, cause.to_string())
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        match &error {
            ParquetError::External(cause)
                if let Some(cause) = cause.downcast_ref::<io::Error>() =>
            {
                cause.into()
            }
            _ => Self::new(SqlState::DATA_CORRUPTED, error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::*;
        let state = match error.sqlite_error_code() {
            Some(DiskFull) => SqlState::DISK_FULL,
            Some(DatabaseCorrupt | NotADatabase) => SqlState::DATA_CORRUPTED,
            Some(DatabaseBusy | DatabaseLocked) => SqlState::OBJECT_IN_USE,
            Some(TooBig) => SqlState::PROGRAM_LIMIT_EXCEEDED,
            _ => SqlState::IO_ERROR,
        };
        Self::new(state, format!("the catalog file: {error}"))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::from(&error)
    }
}

impl From<&ArrowError> for Error {
    fn from(error: &ArrowError) -> Self {
        match error {
            ArrowError::DivideByZero => Self::new(SqlState::DIVISION_BY_ZERO, "division by zero"),
            ArrowError::ArithmeticOverflow(_) => {
                Self::new(SqlState::NUMERIC_OUT_OF_RANGE, error.to_string())
            }
            ArrowError::IoError(_, cause) => cause.into(),
            ArrowError::MemoryError(_) => Self::new(SqlState::OUT_OF_MEMORY, error.to_string()),
            ArrowError::OffsetOverflowError(_) => {
                Self::new(SqlState::PROGRAM_LIMIT_EXCEEDED, error.to_string())
            }
            ArrowError::NotYetImplemented(what) => {
                Self::new(SqlState::FEATURE_NOT_SUPPORTED, what.clone())
            }
            _ => Self::internal(error),
        }
    }
}

/// Builds an [`Error`] from the name of a [`SqlState`] and a format string.
#[macro_export]
macro_rules! error {
    ($state:ident, $($format:tt)*) => {
        $crate::Error::new($crate::SqlState::$state, format!($($format)*))
    };
}

/// Returns an [`error!`] from the enclosing function.
#[macro_export]
macro_rules! bail {
    ($($arguments:tt)*) => {
        return Err($crate::error!($($arguments)*))
    };
}
