//! Collects numbers in no order, leaving out NULLs, as percentiles need.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, PrimitiveArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Field, FieldRef, Float64Type, Int32Type, Int64Type,
};
use datafusion::functions_aggregate::array_agg::ArrayAggAccumulator;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use firesteel_catalog::{Type, error};

use super::fold::without_rejected;
use crate::error::{DataFusionResult, IntoDataFusion};

/// Gives nothing for a type that only `array_agg` collects.
pub fn collect(ty: Type) -> Option<Arc<AggregateUDF>> {
    let signature = Signature::exact(vec![ty.arrow()], Volatility::Immutable);
    matches!(ty.arrow(), DataType::Int32 | DataType::Int64 | DataType::Float64)
        .then(|| Arc::new(AggregateUDF::new_from_impl(Collect { ty, signature })))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Collect {
    ty: Type,
    signature: Signature,
}

impl AggregateUDFImpl for Collect {
    fn name(&self) -> &str {
        "collect"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(DataType::new_list(self.ty.arrow(), true))
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> DataFusionResult<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(
            format!("{}[state]", arguments.name),
            self.return_type(&[])?,
            true,
        ))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        Ok(Box::new(ArrayAggAccumulator::try_new(&self.ty.arrow(), true)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        _: AccumulatorArgs,
    ) -> DataFusionResult<Box<dyn GroupsAccumulator>> {
        Ok(match self.ty.arrow() {
            DataType::Int32 => Box::new(Lists::<Int32Type>::new()),
            DataType::Int64 => Box::new(Lists::<Int64Type>::new()),
            _ => Box::new(Lists::<Float64Type>::new()),
        })
    }
}

struct Lists<T: ArrowPrimitiveType> {
    groups: Vec<Vec<T::Native>>,
    values: usize,
}

impl<T: ArrowPrimitiveType> Lists<T> {
    fn new() -> Self {
        Self { groups: Vec::new(), values: 0 }
    }
}

impl<T: ArrowPrimitiveType> GroupsAccumulator for Lists<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> DataFusionResult<()> {
        self.groups.resize(group_count, Vec::new());
        let values = without_rejected(&values[0], filter)?;
        let numbers = values.as_primitive::<T>().values();
        let add = |row: usize| self.groups[groups[row]].push(numbers[row]);
        match values.nulls() {
            Some(nulls) => nulls.valid_indices().for_each(add),
            None => (0..numbers.len()).for_each(add),
        }
        self.values += values.len() - values.null_count();
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> DataFusionResult<()> {
        self.groups.resize(group_count, Vec::new());
        let lists = states[0].as_list::<i32>();
        let numbers = lists.values().as_primitive::<T>().values();
        for (ends, &group) in lists.value_offsets().windows(2).zip(groups) {
            self.groups[group].extend_from_slice(&numbers[ends[0] as usize..ends[1] as usize]);
            self.values += (ends[1] - ends[0]) as usize;
        }
        Ok(())
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> DataFusionResult<ArrayRef> {
        if i32::try_from(self.values).is_err() {
            return Err(error!(
                PROGRAM_LIMIT_EXCEEDED,
                "an aggregate may collect at most {} values",
                i32::MAX
            ))
            .into_datafusion();
        }
        let groups = emit_to.take_needed(&mut self.groups);
        let offsets = OffsetBuffer::from_lengths(groups.iter().map(Vec::len));
        let nulls = NullBuffer::from_iter(groups.iter().map(|own| !own.is_empty()));
        let values = PrimitiveArray::<T>::new(groups.concat().into(), None);
        self.values -= values.len();
        let field = Arc::new(Field::new_list_field(T::DATA_TYPE, true));
        Ok(Arc::new(ListArray::try_new(field, offsets, Arc::new(values), Some(nulls))?))
    }

    fn state(&mut self, emit_to: EmitTo) -> DataFusionResult<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> DataFusionResult<Vec<ArrayRef>> {
        let (mut own, rows) = (Self::new(), values[0].len());
        own.update_batch(values, &(0..rows).collect::<Vec<_>>(), filter, rows)?;
        own.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        size_of_val(&self.groups[..]) + self.values * size_of::<T::Native>()
    }
}
