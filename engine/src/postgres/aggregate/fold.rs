//! An aggregate from one function that combines two values.

use std::collections::VecDeque;
use std::fmt::{self, Debug};
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, make_array};
use arrow::compute::{not, nullif, prep_null_mask_filter};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use firesteel_catalog::{Result, Type};

use super::distinct::DistinctAccumulator;
use crate::error::{DataFusionResult, IntoDataFusion};
use crate::postgres::current::check_interrupt;
use crate::postgres::value::{Input, Output, Reader, collect};

type Step<T> = fn(T, T) -> Result<T>;

pub trait Fold: Send + Sync + 'static {
    type Value: for<'a> Input<'a> + Output + Copy + Debug + Send + Sync;
    /// Undoes `combine` exactly, which lets a window's frame slide in constant time.
    const REMOVE: Option<Step<Self::Value>>;

    fn combine(total: Self::Value, value: Self::Value) -> Result<Self::Value>;

    #[inline]
    fn add(total: &mut Option<Self::Value>, value: Self::Value) -> Result<()> {
        *total = Some(match *total {
            Some(total) => Self::combine(total, value)?,
            None => value,
        });
        Ok(())
    }
}

fn to_array<F: Fold>(
    values: impl IntoIterator<Item = Option<F::Value>>,
    ty: Type,
) -> DataFusionResult<ArrayRef> {
    let array = collect(values).into_datafusion()?;
    Ok(make_array(array.to_data().into_builder().data_type(ty.arrow()).build()?))
}

fn present<F: Fold>(array: &dyn Array) -> DataFusionResult<impl Iterator<Item = F::Value>> {
    let reader = Reader::<F::Value>::new(array).into_datafusion()?;
    Ok((0..array.len()).filter_map(move |row| reader.get(row)))
}

pub struct FoldAggregate<F> {
    name: &'static str,
    ty: Type,
    signature: Signature,
    fold: PhantomData<F>,
}

impl<F: Fold> FoldAggregate<F> {
    pub fn udf(name: &'static str, ty: Type) -> Arc<AggregateUDF> {
        let signature = Signature::exact(vec![ty.arrow()], Volatility::Immutable);
        Arc::new(AggregateUDF::new_from_impl(Self { name, ty, signature, fold: PhantomData }))
    }
}

impl<F: Fold> AggregateUDFImpl for FoldAggregate<F> {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.ty.arrow())
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> DataFusionResult<Vec<FieldRef>> {
        let ty = if arguments.is_distinct { self.ty.array() } else { self.ty };
        Ok(vec![Arc::new(Field::new(format!("{}[state]", arguments.name), ty.arrow(), true))])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        let ty = self.ty;
        let plain =
            move || Box::new(Total::<F> { total: None, frame: None, ty }) as Box<dyn Accumulator>;
        match arguments.is_distinct {
            true => Ok(Box::new(DistinctAccumulator::new(&ty.arrow(), plain())?)),
            false => Ok(plain()),
        }
    }

    fn create_sliding_accumulator(
        &self,
        _: AccumulatorArgs,
    ) -> DataFusionResult<Box<dyn Accumulator>> {
        Ok(Box::new(Total::<F> { total: None, frame: Some(VecDeque::new()), ty: self.ty }))
    }

    fn groups_accumulator_supported(&self, arguments: AccumulatorArgs) -> bool {
        !arguments.is_distinct
    }

    fn create_groups_accumulator(
        &self,
        _: AccumulatorArgs,
    ) -> DataFusionResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Totals::<F> { totals: Vec::new(), ty: self.ty }))
    }
}

impl<F> PartialEq for FoldAggregate<F> {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty
    }
}

impl<F> Eq for FoldAggregate<F> {}

impl<F> Hash for FoldAggregate<F> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.ty.hash(state);
    }
}

impl<F> Debug for FoldAggregate<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

struct Total<F: Fold> {
    total: Option<F::Value>,
    /// The values in a sliding window's frame.
    frame: Option<VecDeque<F::Value>>,
    ty: Type,
}

impl<F: Fold> Debug for Total<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.total.fmt(f)
    }
}

impl<F: Fold> Accumulator for Total<F> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        if let Some(frame) = &mut self.frame {
            frame.extend(present::<F>(&values[0])?);
            if F::REMOVE.is_none() {
                return Ok(());
            }
        }
        present::<F>(&values[0])?
            .try_for_each(|value| F::add(&mut self.total, value))
            .into_datafusion()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        self.update_batch(states)
    }

    fn supports_retract_batch(&self) -> bool {
        self.frame.is_some()
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> DataFusionResult<()> {
        let frame = self.frame.get_or_insert_default();
        for value in present::<F>(&values[0])? {
            frame.pop_front();
            let rest = self.total.zip(F::REMOVE).filter(|_| !frame.is_empty());
            self.total =
                rest.map(|(total, remove)| remove(total, value)).transpose().into_datafusion()?;
        }
        Ok(())
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        // A window calls this for each row, however long its frame is.
        check_interrupt().into_datafusion()?;
        let mut total = self.total;
        for &value in self.frame.iter().flatten().take_while(|_| F::REMOVE.is_none()) {
            F::add(&mut total, value).into_datafusion()?;
        }
        ScalarValue::try_from_array(&to_array::<F>([total], self.ty)?, 0)
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.frame.as_ref().map_or(0, VecDeque::capacity) * size_of::<F::Value>()
    }
}

struct Totals<F: Fold> {
    totals: Vec<Option<F::Value>>,
    ty: Type,
}

/// Makes NULL the values that an aggregate's FILTER rejects.
pub fn without_rejected(
    values: &ArrayRef,
    filter: Option<&BooleanArray>,
) -> DataFusionResult<ArrayRef> {
    match filter {
        Some(filter) if filter.null_count() > 0 => {
            Ok(nullif(values, &not(&prep_null_mask_filter(filter))?)?)
        }
        Some(filter) => Ok(nullif(values, &not(filter)?)?),
        None => Ok(values.clone()),
    }
}

impl<F: Fold> GroupsAccumulator for Totals<F> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> DataFusionResult<()> {
        self.totals.resize(group_count, None);
        let values = without_rejected(&values[0], filter)?;
        let reader = Reader::<F::Value>::new(&values).into_datafusion()?;
        for (row, &group) in groups.iter().enumerate() {
            if let Some(value) = reader.get(row) {
                F::add(&mut self.totals[group], value).into_datafusion()?;
            }
        }
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> DataFusionResult<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> DataFusionResult<ArrayRef> {
        to_array::<F>(emit_to.take_needed(&mut self.totals), self.ty)
    }

    fn state(&mut self, emit_to: EmitTo) -> DataFusionResult<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> DataFusionResult<Vec<ArrayRef>> {
        Ok(vec![without_rejected(&values[0], filter)?])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<Option<F::Value>>()
    }
}
