//! Functions that compare the elements of an array with something.

use arrow::array::{Array, ArrayRef};
use firesteel_catalog::{Result, Type, bail};

use super::arrays::Slot::{Array as Arr, Element, Fixed};
use super::arrays::{BOOL, INT, Lists, assemble, typing};
use super::ordering::comparator;
use super::{Call, Registry};
use crate::postgres::value::{List, Output, build};

pub fn register(r: &mut Registry) {
    r.generic("array_position", |types| typing(types, &[Arr, Element, INT], 2, INT), position)
        .takes_nulls();
    r.generic("width_bucket", |types| typing(types, &[Element, Arr], 2, INT), bucket);
    r.generic(
        "array_positions",
        |types| typing(types, &[Arr, Element], 2, Fixed(Type::INT4.array())),
        |call| {
            search(call, |found| {
                Some(
                    found
                        .zip(1..)
                        .filter(|(is_match, _)| *is_match)
                        .map(|(_, position)| Some(position))
                        .collect::<List<i32>>(),
                )
            })
        },
    )
    .takes_nulls();
    r.generic(
        "contains_element",
        |types| typing(types, &[Arr, Element], 2, BOOL),
        |call| search(call, |mut found| Some(found.any(|is_match| is_match))),
    )
    .takes_nulls();
    r.generic("array_remove", |types| typing(types, &[Arr, Element], 2, Arr), replace)
        .takes_nulls();
    r.generic("array_replace", |types| typing(types, &[Arr, Element, Element], 3, Arr), replace)
        .takes_nulls();
    r.generic("@>", |types| typing(types, &[Arr, Arr], 2, BOOL), |call| shares(call, 1, 0, true));
    r.generic("<@", |types| typing(types, &[Arr, Arr], 2, BOOL), |call| shares(call, 0, 1, true));
    r.generic("&&", |types| typing(types, &[Arr, Arr], 2, BOOL), |call| shares(call, 0, 1, false));
}

/// Gives `answer` whether each element of the first argument is the same as the second.
fn search<T: Output>(
    call: &Call,
    answer: impl Fn(Box<dyn Iterator<Item = bool> + '_>) -> Option<T>,
) -> Result<ArrayRef> {
    let lists = Lists::new(call, 0)?;
    let compare = comparator(lists.elements, call.argument(1)?, call.types[1])?;
    build(call.rows, |row| {
        Ok(lists.get(row).and_then(|range| {
            answer(Box::new(range.map(|element| compare(element, call.index(1, row)).is_eq())))
        }))
    })
}

/// Replaces the elements that are the same as the second argument with the third, or with nothing.
fn replace(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::new(call, 0)?;
    let compare = comparator(lists.elements, call.argument(1)?, call.types[1])?;
    let replacement = call.arguments.get(2);
    assemble(call, &[lists.elements, replacement.unwrap_or(lists.elements)], |row| {
        let pick = |element| match compare(element, call.index(1, row)).is_eq() {
            true => replacement.map(|_| (1, call.index(2, row))),
            false => Some((0, element)),
        };
        Ok(lists.get(row).map(|range| range.filter_map(pick).collect()))
    })
}

/// Whether all, or any, of the elements of one argument are in another. NULL equals nothing.
fn shares(call: &Call, sought: usize, within: usize, needs_all: bool) -> Result<ArrayRef> {
    let (sought, within) = (Lists::new(call, sought)?, Lists::new(call, within)?);
    let compare = comparator(sought.elements, within.elements, call.types[0].element())?;
    build(call.rows, |row| {
        Ok(sought.get(row).zip(within.get(row)).map(|(mut wanted, present)| {
            let is_found = |element| {
                sought.elements.is_valid(element)
                    && present.clone().any(|other| compare(element, other).is_eq())
            };
            if needs_all { wanted.all(is_found) } else { wanted.any(is_found) }
        }))
    })
}

fn position(call: &Call) -> Result<ArrayRef> {
    let (lists, starts) = (Lists::new(call, 0)?, call.reader::<i32>(2).ok());
    let compare = comparator(lists.elements, call.argument(1)?, call.types[1])?;
    build(call.rows, |row| {
        let Some(range) = lists.get(row) else { return Ok(None) };
        let Some(start) = starts.as_ref().map_or(Some(1), |starts| starts.get(row)) else {
            bail!(NULL_NOT_ALLOWED, "initial position must not be null");
        };
        let mut numbered = range.zip(1..).skip(start.max(1) as usize - 1);
        let found = numbered.find(|&(element, _)| compare(element, call.index(1, row)).is_eq());
        Ok(found.map(|(_, position): (_, i32)| position))
    })
}

/// How many of the sorted thresholds a value has reached.
fn bucket(call: &Call) -> Result<ArrayRef> {
    let thresholds = Lists::new(call, 1)?;
    let compare = comparator(thresholds.elements, call.argument(0)?, call.types[0])?;
    build(call.rows, |row| {
        let Some(range) = thresholds.get(row).filter(|_| !call.is_null(0, row)) else {
            return Ok(None);
        };
        if range.clone().any(|threshold| thresholds.elements.is_null(threshold)) {
            bail!(NULL_NOT_ALLOWED, "thresholds array must not contain NULLs");
        }
        let reached = range.take_while(|&threshold| compare(threshold, call.index(0, row)).is_le());
        Ok(Some(reached.count() as i32))
    })
}
