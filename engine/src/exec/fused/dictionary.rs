//! Numbers the values of a group key that is not an integer.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayBuilder, ArrayRef, AsArray, StringViewArray, StringViewBuilder, UInt32Array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use firesteel_catalog::Result;

use super::hashed::{Hashed, Store};
use crate::error::FromDataFusion;
use crate::exec::key_filter::scramble;

const RECENT_VIEWS: usize = 1 << 10;
/// After a vector in which few views repeat, this many go straight to the table.
const PAUSE: usize = 32;

pub enum Dictionary {
    Text(Box<Texts>),
    Other(Box<dyn GroupValues>),
}

impl Dictionary {
    pub fn new(field: &Field) -> Result<Self> {
        if *field.data_type() == DataType::Utf8View {
            let known = Known { values: StringViewBuilder::new(), null: None };
            return Ok(Self::Text(Box::new(Texts { table: Hashed::new(), known, paused: 0 })));
        }
        let schema = Arc::new(Schema::new(vec![field.clone().with_nullable(true)]));
        Ok(Self::Other(new_group_values(schema, &GroupOrdering::None).sql()?))
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::Text(own) => own.table.bytes() + own.known.values.allocated_size(),
            Self::Other(own) => own.size(),
        }
    }

    /// The values in the order of their numbers. The dictionary must not be used again.
    pub fn take_values(&mut self) -> Result<ArrayRef> {
        match self {
            Self::Text(own) => Ok(Arc::new(own.known.values.finish())),
            Self::Other(own) => Ok(own.emit(EmitTo::All).sql()?.swap_remove(0)),
        }
    }

    pub fn intern(&mut self, values: ArrayRef) -> Result<Vec<i64>> {
        match self {
            Self::Text(own) => own.intern(values),
            Self::Other(own) => {
                let mut numbers = Vec::with_capacity(values.len());
                own.intern(&[values], &mut numbers).sql()?;
                Ok(numbers.into_iter().map(|number| number as i64).collect())
            }
        }
    }
}

pub struct Texts {
    table: Hashed,
    known: Known,
    paused: usize,
}

struct Known {
    values: StringViewBuilder,
    /// The number of NULL.
    null: Option<usize>,
}

impl Store for (&mut Known, &StringViewArray) {
    #[inline]
    fn is_same(&self, row: usize, number: usize) -> bool {
        let (known, rows) = self;
        match (rows.is_null(row), known.null == Some(number)) {
            (false, false) => rows.value(row).as_bytes() == known.values.get_value(number),
            (is_null, was_null) => is_null && was_null,
        }
    }

    #[inline]
    fn add(&mut self, row: usize) -> usize {
        let (known, rows) = self;
        let number = known.values.len();
        known.null = rows.is_null(row).then_some(number).or(known.null);
        known.values.append_option(rows.is_valid(row).then(|| rows.value(row)));
        number
    }

    #[inline]
    fn touch(&self, number: usize) -> u8 {
        let value = self.0.values.get_value(number);
        value.first().zip(value.last()).map_or(0, |(first, last)| first ^ last)
    }
}

impl Texts {
    fn intern(&mut self, values: ArrayRef) -> Result<Vec<i64>> {
        self.paused = self.paused.saturating_sub(1);
        if self.paused > 0 {
            return Ok(self.look_up(values)?.into_iter().map(i64::from).collect());
        }
        let (firsts, places) = repeats(values.as_string_view());
        if firsts.len() > places.len() / 2 {
            self.paused = PAUSE;
        }
        let numbers = self.look_up(take(&values, &UInt32Array::from(firsts), None)?)?;
        Ok(places.into_iter().map(|place| numbers[place as usize].into()).collect())
    }

    fn look_up(&mut self, values: ArrayRef) -> Result<Vec<u32>> {
        let (mut hashes, mut numbers) = (vec![0; values.len()], vec![0; values.len()]);
        create_hashes([&values], &RandomState::with_seed(self.table.seed), &mut hashes).sql()?;
        hashes.iter_mut().for_each(|hash| *hash = scramble(*hash as i64));
        self.table.number(&hashes, &mut (&mut self.known, values.as_string_view()), &mut numbers);
        Ok(numbers)
    }
}

/// A join repeats the views of its build side, and equal views are found without reading their
/// text. Gives rows that stand for all, and each row's place among those.
fn repeats(texts: &StringViewArray) -> (Vec<u32>, Vec<u32>) {
    // No text is long enough for either to be its view.
    const NULL: u128 = u128::MAX;
    const UNUSED: u128 = u128::MAX - 1;
    let (mut recent, mut firsts) = ([(UNUSED, 0); RECENT_VIEWS], Vec::new());
    let place = |(row, &view): (usize, &u128)| {
        let view = if texts.is_null(row) { NULL } else { view };
        let known = &mut recent
            [scramble((view ^ view >> 61) as i64 ^ (view >> 96) as i64) as usize % RECENT_VIEWS];
        if known.0 != view {
            *known = (view, firsts.len() as u32);
            firsts.push(row as u32);
        }
        known.1
    };
    let places = texts.views().iter().enumerate().map(place).collect();
    (firsts, places)
}
