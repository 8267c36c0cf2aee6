//! Functions on arrays, which have one dimension and start at 1.

use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, UInt32Array, new_empty_array, new_null_array,
};
use arrow::compute::{interleave, take};
use firesteel_catalog::{Base, Error, Result, Type, bail};

use super::{Call, Function, Registry, Shape};
use crate::postgres::array::multidimensional;
use crate::postgres::coercion::common_type;
use crate::postgres::output::to_text;
use crate::postgres::value::{List, ListShape, Output, Reader, build};

/// An argument that is an array.
pub struct Lists<'a> {
    lists: &'a ListArray,
    pub elements: &'a ArrayRef,
}

impl<'a> Lists<'a> {
    pub fn new(call: &Call<'a>, position: usize) -> Result<Self> {
        let lists = call
            .argument(position)?
            .as_list_opt()
            .ok_or_else(|| Error::internal("expected an array"))?;
        Ok(Self { lists, elements: lists.values() })
    }

    /// The positions in `elements` of a row's array.
    pub fn get(&self, row: usize) -> Option<Range<usize>> {
        let (row, offsets) = (row.min(self.lists.len() - 1), self.lists.value_offsets());
        self.lists.is_valid(row).then(|| offsets[row] as usize..offsets[row + 1] as usize)
    }
}

/// Builds a column of arrays whose elements are picked from `sources`, each by source and position.
pub fn assemble(
    call: &Call,
    sources: &[&ArrayRef],
    mut row: impl FnMut(usize) -> Result<Option<Vec<(usize, usize)>>>,
) -> Result<ArrayRef> {
    let (mut shape, mut picks) = (ListShape::new(call.rows), Vec::new());
    for index in 0..call.rows {
        let elements = row(index)?;
        shape.push(elements.as_ref().map(Vec::len))?;
        picks.extend(elements.into_iter().flatten());
    }
    let sources: Vec<&dyn Array> = sources.iter().map(|source| source.as_ref()).collect();
    shape.finish(if picks.is_empty() {
        new_empty_array(&call.result.element().arrow())
    } else {
        interleave(&sources, &picks)?
    })
}

fn from(
    source: usize,
    positions: impl IntoIterator<Item = usize>,
) -> impl Iterator<Item = (usize, usize)> {
    positions.into_iter().map(move |position| (source, position))
}

pub static ARRAY: Function = Function::internal("array", |call| {
    let elements = |row| {
        Ok(Some(
            (0..call.arguments.len())
                .map(|position| (position, call.index(position, row)))
                .collect(),
        ))
    };
    assemble(call, &call.arguments.iter().collect::<Vec<_>>(), elements)
})
.taking_nulls();

pub static ELEMENT: Function = Function::internal("element", |call| {
    let (lists, subscripts) = (Lists::new(call, 0)?, call.reader::<i32>(1)?);
    let position = |row| {
        Some(lists.get(row)?.nth(usize::try_from(subscripts.get(row)?).ok()?.checked_sub(1)?)?
            as u32)
    };
    match lists.elements.is_empty() {
        true => Ok(new_null_array(lists.elements.data_type(), call.rows)),
        false => {
            Ok(take(lists.elements, &(0..call.rows).map(position).collect::<UInt32Array>(), None)?)
        }
    }
});

pub static SLICE: Function = Function::internal("slice", |call| {
    let (lists, lows, highs) =
        (Lists::new(call, 0)?, call.reader::<i32>(1)?, call.reader::<i32>(2)?);
    let slice = |row| {
        Some(
            from(
                0,
                lists
                    .get(row)?
                    .take(highs.get(row)?.max(0) as usize)
                    .skip(lows.get(row)?.max(1) as usize - 1),
            )
            .collect(),
        )
    };
    assemble(call, &[lists.elements], |row| Ok(slice(row)))
});

/// The numbers from 1 to the length of the longest of its arguments, which are any lists.
pub static ORDINALS: Function = Function::internal("ordinals", |call| {
    let lists = (0..call.arguments.len())
        .map(|position| Lists::new(call, position))
        .collect::<Result<Vec<_>>>()?;
    let longest = |row| {
        lists.iter().filter_map(|lists| lists.get(row)).map(|range| range.len()).max().unwrap_or(0)
    };
    build::<List<i64>>(call.rows, |row| Ok(Some((1..=longest(row) as i64).map(Some).collect())))
})
.taking_nulls();

/// What a parameter or a result is, given the one element type of a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Slot {
    Array,
    Element,
    Fixed(Type),
}

use Slot::{Array as Arr, Element, Fixed};

pub const INT: Slot = Fixed(Type::INT4);
const TEXT: Slot = Fixed(Type::TEXT);
pub const BOOL: Slot = Fixed(Type::BOOL);

/// The first `required` of `slots` must be given. Some array among them must have a known type.
pub fn typing(
    types: &[Type],
    slots: &[Slot],
    required: usize,
    result: Slot,
) -> Option<(Vec<Type>, Type)> {
    let mut elements = Vec::new();
    for (&ty, slot) in types.iter().zip(slots).filter(|(ty, _)| !ty.is(Base::Unknown)) {
        match slot {
            Arr | Element if ty.is_array != (*slot == Arr) => return None,
            Arr | Element => elements.push(ty.element()),
            Fixed(_) => {}
        }
    }
    let has_unknown =
        types.iter().zip(slots).any(|(ty, slot)| ty.is(Base::Unknown) && !matches!(slot, Fixed(_)));
    let element = common_type(&elements)
        .ok()
        .filter(|_| !elements.is_empty() && (required..=slots.len()).contains(&types.len()))?;
    let element = if has_unknown { element.unmodified() } else { element.computed() };
    let resolve = |slot: &Slot| match *slot {
        Arr => element.array(),
        Element => element,
        Fixed(ty) => ty,
    };
    Some((slots[..types.len()].iter().map(resolve).collect(), resolve(&result)))
}

/// Computes something from each array's length, and the dimension asked for, if that is the first.
/// For functions of an array and a dimension that tell its subscripts, which differ in a vector.
fn keeping_bounds(types: &[Type], parameters: &[Slot], result: Slot) -> Option<(Vec<Type>, Type)> {
    let (mut converted, result) = typing(types, parameters, 2, result)?;
    if types[0].is_vector() {
        converted[0] = types[0];
    }
    Some((converted, result))
}

fn measure<T: Output>(call: &Call, of_length: impl Fn(i32) -> Option<T>) -> Result<ArrayRef> {
    let (lists, dimensions) = (Lists::new(call, 0)?, call.reader::<i32>(1).ok());
    let is_first =
        |row| dimensions.as_ref().is_none_or(|dimensions| dimensions.get(row) == Some(1));
    build(call.rows, |row| {
        Ok(lists.get(row).filter(|_| is_first(row)).and_then(|range| of_length(range.len() as i32)))
    })
}

pub fn register(r: &mut Registry) {
    for name in ["cardinality", "size"] {
        r.generic(name, |types| typing(types, &[Arr], 1, INT), |call| measure(call, Some));
    }
    r.generic(
        "array_length",
        |types| typing(types, &[Arr, INT], 2, INT),
        |call| measure(call, |length| (length > 0).then_some(length)),
    );
    r.generic(
        "array_lower",
        |types| keeping_bounds(types, &[Arr, INT], INT),
        |call| measure(call, |length| (length > 0).then(|| call.types[0].lower_bound())),
    );
    r.generic(
        "array_upper",
        |types| keeping_bounds(types, &[Arr, INT], INT),
        |call| {
            measure(call, |length| (length > 0).then(|| call.types[0].lower_bound() + length - 1))
        },
    );
    r.generic(
        "array_ndims",
        |types| typing(types, &[Arr], 1, INT),
        |call| measure(call, |length| (length > 0).then_some(1)),
    );
    r.generic(
        "array_dims",
        |types| typing(types, &[Arr], 1, TEXT),
        |call| measure(call, |length| (length > 0).then(|| format!("[1:{length}]"))),
    );
    r.generic(
        "generate_subscripts",
        |types| keeping_bounds(types, &[Arr, INT, BOOL], Fixed(Type::INT4.array())),
        subscripts,
    )
    .returns_set();
    r.generic("unnest", |types| typing(types, &[Arr], 1, Arr), |call| call.column(0)).returns_set();
    r.generic("_pg_expandarray", |types| typing(types, &[Arr], 1, Arr), numbered).shape =
        Shape::SetOfPairs([("x", None), ("n", Some(Type::INT4))]);
    r.generic("array_to_string", |types| typing(types, &[Arr, TEXT, TEXT], 2, TEXT), join)
        .takes_nulls();
    for name in ["array_cat", "||"] {
        r.generic(
            name,
            |types| {
                typing(types, &[Arr, Arr], 2, Arr).filter(|_| types.iter().any(|ty| ty.is_array))
            },
            concatenate,
        )
        .takes_nulls();
    }
    r.generic("array_append", |types| typing(types, &[Arr, Element], 2, Arr), concatenate)
        .takes_nulls();
    r.generic("array_prepend", |types| typing(types, &[Element, Arr], 2, Arr), concatenate)
        .takes_nulls();
    let with_element = |types: &[Type]| match types {
        [a, b] if a.is(Base::Unknown) || b.is(Base::Unknown) => None,
        _ => typing(types, &[Arr, Element], 2, Arr)
            .or_else(|| typing(types, &[Element, Arr], 2, Arr)),
    };
    r.generic("||", with_element, concatenate).takes_nulls();
    r.generic("trim_array", |types| typing(types, &[Arr, INT], 2, Arr), trim);
    r.generic(
        "array_fill",
        |types| typing(types, &[Element, Fixed(Type::INT4.array())], 2, Arr),
        fill,
    )
    .takes_nulls();
}

fn numbered(call: &Call) -> Result<ArrayRef> {
    let lists = Lists::new(call, 0)?;
    let (mut shape, mut positions, mut numbers) =
        (ListShape::new(call.rows), Vec::new(), Vec::new());
    for range in (0..call.rows).map(|row| lists.get(row).unwrap_or_default()) {
        shape.push(Some(range.len()))?;
        numbers.extend((1..=range.len() as i32).map(Some));
        positions.extend(range.map(|position| position as u32));
    }
    let elements = take(lists.elements, &UInt32Array::from(positions), None)?;
    shape.finish(pairs(["x", "n"], [elements, crate::postgres::value::collect(numbers)?])?)
}

/// The rows of a function that returns a set of pairs.
pub fn pairs(names: [&str; 2], columns: [ArrayRef; 2]) -> Result<ArrayRef> {
    let fields = names.iter().zip(&columns).map(|(name, column)| {
        arrow::datatypes::Field::new(*name, column.data_type().clone(), true)
    });
    Ok(std::sync::Arc::new(arrow::array::StructArray::try_new(
        fields.collect(),
        columns.into(),
        None,
    )?))
}

fn join(call: &Call) -> Result<ArrayRef> {
    let (lists, separators, null_texts) =
        (Lists::new(call, 0)?, call.reader::<&str>(1)?, call.reader::<&str>(2).ok());
    let texts = to_text(lists.elements, call.types[0].element(), call.context)?;
    let texts = Reader::<&str>::new(&texts)?;
    build(call.rows, |row| {
        let null_text = null_texts.as_ref().and_then(|texts| texts.get(row));
        let parts = |range: Range<usize>| {
            range.filter_map(|element| texts.get(element).or(null_text)).collect::<Vec<_>>()
        };
        Ok(lists
            .get(row)
            .zip(separators.get(row))
            .map(|(range, separator)| parts(range).join(separator)))
    })
}

/// Joins two arrays, or an array and an element.
fn concatenate(call: &Call) -> Result<ArrayRef> {
    let lists = [0, 1].map(|position| Lists::new(call, position).ok());
    let source = |position: usize| {
        lists[position].as_ref().map_or(&call.arguments[position], |lists| lists.elements)
    };
    assemble(call, &[source(0), source(1)], |row| {
        let part = |position: usize| match &lists[position] {
            Some(lists) => lists.get(row),
            None => Some(call.index(position, row)..call.index(position, row) + 1),
        };
        let (first, second) = (part(0), part(1));
        Ok((first.is_some() || second.is_some()).then(|| {
            from(0, first.unwrap_or_default()).chain(from(1, second.unwrap_or_default())).collect()
        }))
    })
}

fn subscripts(call: &Call) -> Result<ArrayRef> {
    let (lists, dimensions) = (Lists::new(call, 0)?, call.reader::<i32>(1)?);
    let reversals = call.reader::<bool>(2).ok();
    let subscripts = |row| -> Option<List<i32>> {
        let length = lists.get(row).filter(|_| dimensions.get(row) == Some(1))?.len() as i32;
        let is_reversed = reversals.as_ref().map_or(Some(false), |given| given.get(row))?;
        let subscript =
            |at| call.types[0].lower_bound() + if is_reversed { length - 1 - at } else { at };
        Some((0..length).map(subscript).map(Some).collect())
    };
    build(call.rows, |row| Ok(subscripts(row)))
}

fn trim(call: &Call) -> Result<ArrayRef> {
    let (lists, counts) = (Lists::new(call, 0)?, call.reader::<i32>(1)?);
    assemble(call, &[lists.elements], |row| {
        let Some((range, count)) = lists.get(row).zip(counts.get(row)) else { return Ok(None) };
        let length = range.len();
        match usize::try_from(count).ok().and_then(|count| length.checked_sub(count)) {
            Some(kept) => Ok(Some(from(0, range.take(kept)).collect())),
            None => bail!(
                ARRAY_SUBSCRIPT_ERROR,
                "number of elements to trim must be between 0 and {length}"
            ),
        }
    })
}

fn fill(call: &Call) -> Result<ArrayRef> {
    let dimensions = call.reader::<List<i32>>(1)?;
    let (mut shape, mut lengths) = (ListShape::new(call.rows), Vec::new());
    for row in 0..call.rows {
        let length = match dimensions.get(row).as_deref() {
            Some([]) => 0,
            // A negative length counts as too large, as in PostgreSQL.
            Some(&[Some(length)]) => length as usize,
            None | Some([None]) => bail!(NULL_NOT_ALLOWED, "dimension values cannot be null"),
            Some(_) => return Err(multidimensional()),
        };
        shape.push(Some(length))?;
        lengths.push(length);
    }
    let copies = |(row, length)| std::iter::repeat_n(call.index(0, row) as u32, length);
    let picks = UInt32Array::from_iter_values(
        lengths.into_iter().enumerate().flat_map(copies).collect::<Vec<_>>(),
    );
    shape.finish(take(call.argument(0)?, &picks, None)?)
}
