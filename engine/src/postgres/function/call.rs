//! A call of one of our functions, as DataFusion runs it.

use std::any::Any;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use firesteel_catalog::{Error, Result, Type};
use parking_lot::Mutex;

use super::Function;
use crate::error::{DataFusionResult, IntoDataFusion};
use crate::postgres::context::Context;
use crate::postgres::current::{self, working_for};
use crate::postgres::datetime::Zone;
use crate::postgres::value::{Input, Reader};
use crate::resources::Steps;

type Memo = Mutex<Option<(Vec<String>, Arc<dyn Any + Send + Sync>)>>;

/// What a kernel gets: one batch of arguments, of which constants have one value.
pub struct Call<'a> {
    pub arguments: &'a [ArrayRef],
    pub rows: usize,
    pub types: &'a [Type],
    pub result: Type,
    pub context: &'a Context,
    pub(super) memo: &'a Memo,
}

impl<'a> Call<'a> {
    pub fn argument(&self, position: usize) -> Result<&'a ArrayRef> {
        self.arguments.get(position).ok_or_else(|| Error::internal("an argument is missing"))
    }

    pub fn reader<T: Input<'a>>(&self, position: usize) -> Result<Reader<'a, T>> {
        Reader::new(self.argument(position)?)
    }

    /// An argument with a value for each row, even if it is a constant.
    pub fn column(&self, position: usize) -> Result<ArrayRef> {
        match self.argument(position)? {
            column if column.len() == self.rows => Ok(column.clone()),
            constant => Ok(take(constant, &UInt32Array::from_value(0, self.rows), None)?),
        }
    }

    /// Where `row` is in an argument.
    pub fn index(&self, position: usize, row: usize) -> usize {
        if self.arguments[position].len() == 1 { 0 } else { row }
    }

    pub fn is_null(&self, position: usize, row: usize) -> bool {
        self.arguments[position].is_null(self.index(position, row))
    }
}

/// State that a function prepares once per batch.
pub trait Setup<'a> {
    fn new(call: &Call<'a>) -> Self;
}

impl<'a> Setup<'a> for &'a Context {
    fn new(call: &Call<'a>) -> Self {
        call.context
    }
}

impl Setup<'_> for Zone {
    fn new(call: &Call) -> Self {
        call.context.zone()
    }
}

/// The last pattern, template or zone that a call compiled. It is kept between batches, so a
/// constant one is compiled once per query.
pub struct Compiled<'a, T> {
    last: Option<(Vec<String>, Arc<T>)>,
    memo: &'a Memo,
}

impl<'a, T: Any + Send + Sync> Setup<'a> for Compiled<'a, T> {
    fn new(call: &Call<'a>) -> Self {
        let kept = call.memo.lock().clone();
        let last = kept.and_then(|(source, value)| Some((source, value.downcast().ok()?)));
        Self { last, memo: call.memo }
    }
}

impl<T: Any + Send + Sync> Compiled<'_, T> {
    pub fn get(&mut self, source: &[&str], compile: impl FnOnce() -> Result<T>) -> Result<&T> {
        let entry = match self.last.take() {
            Some(entry) if entry.0 == source => entry,
            _ => {
                let source: Vec<String> = source.iter().map(|&part| part.to_owned()).collect();
                let value = Arc::new(compile()?);
                *self.memo.lock() = Some((source.clone(), value.clone()));
                (source, value)
            }
        };
        Ok(&self.last.insert(entry).1)
    }
}

/// A function, with the types that the binder resolved for one call of it.
pub struct ScalarCall {
    pub function: &'static Function,
    pub types: Vec<Type>,
    pub result: Type,
    result_arrow: DataType,
    name: String,
    context: Arc<Context>,
    signature: Signature,
    memo: Memo,
    steps: Steps,
}

impl ScalarCall {
    pub fn new(
        function: &'static Function,
        types: Vec<Type>,
        result: Type,
        context: Arc<Context>,
    ) -> Self {
        let volatility =
            if function.is_volatile { Volatility::Volatile } else { Volatility::Immutable };
        // A set of rows or of arrays has no SQL type, and numbering needs only its length.
        let signature = match std::ptr::eq(function, &super::arrays::ORDINALS) {
            true => Signature::variadic_any(volatility),
            false => Signature::exact(types.iter().map(|ty| ty.arrow()).collect(), volatility),
        };
        let name = match function.name.contains("cast") {
            true => format!("{}<{result}>", function.name),
            false => function.name.to_owned(),
        };
        let result_arrow = function.shape.arrow(result);
        Self {
            function,
            types,
            result,
            result_arrow,
            name,
            context,
            signature,
            memo: Memo::default(),
            steps: Steps::default(),
        }
    }

    pub fn of(udf: &ScalarUDF) -> Option<&Self> {
        udf.inner().downcast_ref()
    }

    pub fn is(&self, function: &'static Function) -> bool {
        std::ptr::eq(self.function, function)
    }

    pub fn evaluate(&self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        if rows == 0 {
            return Ok(new_empty_array(&self.result_arrow));
        }
        let (types, result, context, memo) = (&self.types, self.result, &self.context, &self.memo);
        let call = Call { arguments, rows, types, result, context, memo };
        let run =
            || working_for(context, || (self.function.kernel)(&call).and_then(current::counted));
        if rows == 1 {
            return run();
        }
        context.interrupt.check()?;
        self.steps.take(run)
    }

    fn identity(&self) -> (*const Function, &[Type], Type) {
        (self.function, &self.types, self.result)
    }
}

impl ScalarUDFImpl for ScalarCall {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.result_arrow.clone())
    }

    fn is_strict(&self) -> bool {
        self.function.is_strict
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let is_constant = call.number_rows > 0
            && !self.function.is_volatile
            && call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
        let arguments = call.args.into_iter().map(|argument| argument.into_array(1));
        let arguments = arguments.collect::<DataFusionResult<Vec<_>>>()?;
        let rows = if is_constant { 1 } else { call.number_rows };
        let result = self.evaluate(&arguments, rows).into_datafusion()?;
        Ok(match is_constant {
            true => ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?),
            false => ColumnarValue::Array(result),
        })
    }
}

impl PartialEq for ScalarCall {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for ScalarCall {}

impl Hash for ScalarCall {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for ScalarCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
