//! Numbers the values of a group key that is not an integer.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, Schema};
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use firesteel_catalog::Result;

use crate::error::FromDataFusion;
use crate::exec::key_filter::scramble;

const RECENT_VIEWS: usize = 1 << 10;
/// After a vector in which few views repeat, this many go straight to the table.
const PAUSE: usize = 32;

pub struct Dictionary {
    values: Box<dyn GroupValues>,
    paused: usize,
}

impl Dictionary {
    pub fn new(field: &Field) -> Result<Self> {
        let schema = Arc::new(Schema::new(vec![field.clone().with_nullable(true)]));
        Ok(Self { values: new_group_values(schema, &GroupOrdering::None).sql()?, paused: 0 })
    }

    pub fn bytes(&self) -> usize {
        self.values.size()
    }

    /// The values in the order of their numbers. The dictionary must not be used again.
    pub fn take_values(&mut self) -> Result<ArrayRef> {
        Ok(self.values.emit(EmitTo::All).sql()?.swap_remove(0))
    }

    pub fn intern(&mut self, values: ArrayRef) -> Result<Vec<i64>> {
        self.paused = self.paused.saturating_sub(1);
        let Some(texts) = values.as_string_view_opt().filter(|_| self.paused == 0) else {
            return self.look_up(values);
        };
        let (firsts, places) = repeats(texts);
        if firsts.len() > places.len() / 2 {
            self.paused = PAUSE;
        }
        let numbers = self.look_up(take(texts, &UInt32Array::from(firsts), None)?)?;
        Ok(places.into_iter().map(|place| numbers[place as usize]).collect())
    }

    fn look_up(&mut self, values: ArrayRef) -> Result<Vec<i64>> {
        let mut numbers = Vec::with_capacity(values.len());
        self.values.intern(&[values], &mut numbers).sql()?;
        Ok(numbers.into_iter().map(|number| number as i64).collect())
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
