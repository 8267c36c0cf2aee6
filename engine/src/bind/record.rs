//! Records and whole rows.
//!
//! A record is held as its text, and its type says nothing of its fields. To take records apart,
//! the binder remembers the fields for each expression that makes one or passes one on.

use std::collections::HashMap;

use datafusion::logical_expr::Expr;
use firesteel_catalog::{Base, Column, Error, Result, Type, bail};
use itertools::Itertools;
use sqlparser::ast::{Expr as Ast, ObjectName};

use super::block::missing_table;
use super::expr::unparenthesized;
use super::scope::Range;
use super::{Binder, Named, Typed};
use crate::parse::{At, Name, identifier};
use crate::plan::build;
use crate::postgres::coercion::Coercion;
use crate::postgres::function::{Function, internal};

#[derive(Clone)]
struct Field {
    name: String,
    ty: Type,
    /// Its own fields, if it is a record and they are known.
    fields: Option<Vec<Field>>,
}

/// Names and modifiers do not matter in comparing or combining records.
impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        (self.ty.unmodified(), &self.fields) == (other.ty.unmodified(), &other.fields)
    }
}

/// Makes `fields` fit the values of `others` too, which are alike.
fn widen(fields: &mut [Field], others: &[Field]) {
    for (field, other) in fields.iter_mut().zip(others) {
        if field.ty != other.ty {
            field.ty = field.ty.unmodified();
        }
        if let (Some(fields), Some(others)) = (&mut field.fields, &other.fields) {
            widen(fields, others);
        }
    }
}

#[derive(Default)]
pub struct RecordShapes(HashMap<Expr, Vec<Field>>);

fn as_columns(fields: &[Field]) -> Vec<Column> {
    let column = |field: &Field| Column {
        fields: field.fields.as_deref().map(as_columns),
        ..Column::new(&field.name, field.ty)
    };
    fields.iter().map(column).collect()
}

impl RecordShapes {
    pub fn columns(&self, record: &Expr) -> Option<Vec<Column>> {
        self.get(record).map(|fields| as_columns(fields))
    }

    fn get(&self, record: &Expr) -> Option<&Vec<Field>> {
        match record {
            _ if self.0.is_empty() => None,
            Expr::OuterReferenceColumn(_, column) => self.0.get(&Expr::Column(column.clone())),
            _ => self.0.get(record),
        }
    }

    /// Notes that each value of `target` comes from one of `sources`, or is NULL.
    pub fn inherit<'e>(&mut self, target: &Expr, sources: impl IntoIterator<Item = &'e Expr>) {
        let is_null = |source: &&Expr| source.as_literal().is_some_and(|value| value.is_null());
        let sources = sources.into_iter().filter(|source| !is_null(source));
        let shapes: Option<Vec<_>> = sources.map(|source| self.get(source)).collect();
        let shapes = shapes.unwrap_or_default();
        if let Ok(&first) = shapes.iter().all_equal_value() {
            let mut shape = first.clone();
            shapes.iter().for_each(|other| widen(&mut shape, other));
            self.0.insert(target.clone(), shape);
        }
    }

    /// Records can be compared only if their fields have the same types.
    pub fn check_alike(&self, left: &Expr, right: &Expr) -> Result<()> {
        if self.get(left).zip(self.get(right)).is_some_and(|(left, right)| left != right) {
            bail!(DATATYPE_MISMATCH, "cannot compare record types with dissimilar columns");
        }
        Ok(())
    }
}

fn numbered(fields: Vec<Typed>) -> Vec<Named> {
    fields.into_iter().zip(1..).map(|(field, number)| field.named(format!("f{number}"))).collect()
}

impl Binder<'_> {
    pub(super) fn record(&mut self, fields: Vec<Typed>) -> Result<Typed> {
        self.named_record(numbered(fields))
    }

    pub(super) fn named_record(&mut self, fields: Vec<Named>) -> Result<Typed> {
        let (mut shape, mut values) = (Vec::new(), Vec::new());
        for Named { name, value } in fields {
            let value = self.settle(value)?;
            let fields = self.records.get(&value.expr).filter(|_| value.ty.base == Base::Record);
            shape.push(Field { name, ty: value.ty, fields: fields.cloned() });
            values.push(value);
        }
        let record = self.call(&internal::RECORD, values, Type::of(Base::Record));
        self.records.0.insert(record.expr.clone(), shape);
        Ok(record)
    }

    /// Calls a function whose result has no records but those of its arguments.
    pub(super) fn call_passing_records(
        &mut self,
        function: &'static Function,
        arguments: Vec<Typed>,
        result: Type,
    ) -> Typed {
        let records = arguments.iter().filter(|value| value.ty.base == Base::Record);
        let records = records.map(|value| value.expr.clone()).collect_vec();
        let call = self.call(function, arguments, result);
        if result.base == Base::Record {
            self.records.inherit(&call.expr, &records);
        }
        call
    }

    /// Reads the fields of a record back from its text.
    pub(super) fn stored_fields(&mut self, record: &Typed) -> Result<Vec<Named>> {
        if record.ty.base != Base::Record {
            bail!(WRONG_OBJECT_TYPE, "type {} is not a composite type", record.ty.sql_name());
        }
        let shape = self.records.get(&record.expr).filter(|_| !record.ty.is_array).cloned();
        let shape = shape.ok_or_else(|| {
            Error::unsupported(
                "ordering an array of records, or taking apart a record of unknown fields",
            )
        })?;
        let read = |(Field { name, ty, fields }, position)| {
            let arguments = vec![record.clone(), Typed::constant(position, Type::INT4)];
            let text = self.call(&internal::RECORD_FIELD, arguments, Type::TEXT);
            let value = match ty.is(Base::Record) {
                true => Typed::new(text.expr, ty),
                false => self.convert(text, ty, Coercion::Explicit)?,
            };
            self.records.0.extend(fields.map(|fields| (value.expr.clone(), fields)));
            Ok(value.named(name))
        };
        shape.into_iter().zip(0i32..).map(read).collect()
    }

    /// Bytes that sort as `record` does: field by field, with NULL last.
    pub(super) fn record_key(&mut self, record: Typed) -> Result<Typed> {
        let fields = self.stored_fields(&record)?;
        let keys = fields.into_iter().map(|field| self.order_key(field.value));
        let arguments = [Ok(record)].into_iter().chain(keys).try_collect()?;
        Ok(self.call(&internal::RECORD_KEY, arguments, Type::BYTEA))
    }

    /// A value to convert to JSON. A row is converted here, where its fields have names.
    pub(super) fn json_operand(&mut self, expr: &Ast) -> Result<Typed> {
        let Some(fields) = self.row_fields(expr)? else {
            return self.expr(expr).and_then(|value| self.record_as_json(value));
        };
        let presence = self.named_range(expr)?.and_then(|range| range.presence);
        self.json_object(fields, presence)
    }

    pub(super) fn record_as_json(&mut self, value: Typed) -> Result<Typed> {
        if value.ty.base != Base::Record {
            return Ok(value);
        }
        if value.ty.is_array {
            return self.map_elements(value, Self::record_as_json);
        }
        let fields = self.stored_fields(&value)?;
        self.json_object(fields, Some(value.expr.is_not_null()))
    }

    fn json_object(&mut self, fields: Vec<Named>, presence: Option<Expr>) -> Result<Typed> {
        let mut arguments = Vec::new();
        for Named { name, value } in fields {
            let value = self.settle(value)?;
            arguments.extend([Typed::text(&name), self.record_as_json(value)?]);
        }
        let object = self.call(&internal::JSON_RECORD, arguments, Type::JSON);
        Ok(self.where_present(object, presence))
    }

    /// The table of `name.*`.
    pub(super) fn starred(&mut self, name: &ObjectName) -> Result<Range> {
        let name = Name::from(name);
        self.whole_row(&name.parts, name.place)?
            .ok_or_else(|| missing_table(name.last()))
            .at(name.place)
    }

    /// The table that `expr` stands for, if it is `t.*` or a name that no column has.
    fn named_range(&mut self, expr: &Ast) -> Result<Option<Range>> {
        match unparenthesized(expr) {
            Ast::QualifiedWildcard(name, _) => self.starred(name).map(Some),
            Ast::Identifier(name) if self.column(std::slice::from_ref(name))?.is_none() => {
                self.whole_row(&[identifier(name)], name.span.start)
            }
            _ => Ok(None),
        }
    }

    /// A table's row as one value.
    pub(super) fn range_value(&mut self, mut range: Range) -> Result<Typed> {
        if let Some(only) = range.columns.pop_if(|_| range.is_scalar) {
            return Ok(only.value);
        }
        let record = self.named_record(range.columns)?;
        Ok(self.where_present(record, range.presence))
    }

    /// `row`, or NULL where an outer join made the row up.
    fn where_present(&mut self, row: Typed, presence: Option<Expr>) -> Typed {
        let Some(presence) = presence else { return row };
        let value = build::case(vec![(presence, row.expr.clone())], None);
        self.records.inherit(&value, [&row.expr]);
        Typed::new(value, row.ty)
    }

    /// The fields of `expr` if it is written as a row: `(a, b)`, `ROW(a, t.*)` or a table's name.
    pub(super) fn row_fields(&mut self, expr: &Ast) -> Result<Option<Vec<Named>>> {
        let items = match unparenthesized(expr) {
            Ast::Tuple(fields) => fields.iter().collect(),
            Ast::Function(function) if Name::from(&function.name).parts == ["row"] => {
                super::arguments::plain_arguments(function)?
            }
            _ => {
                let range = self.named_range(expr)?;
                return Ok(range.filter(|range| !range.is_scalar).map(|range| range.columns));
            }
        };
        Ok(Some(numbered(self.row_items(items)?)))
    }

    /// Binds the items of a row constructor, in which `t.*` stands for the table's columns.
    pub(super) fn row_items<'e>(
        &mut self,
        items: impl IntoIterator<Item = &'e Ast>,
    ) -> Result<Vec<Typed>> {
        let mut fields = Vec::new();
        for item in items {
            match unparenthesized(item) {
                Ast::QualifiedWildcard(name, _) => fields
                    .extend(self.starred(name)?.columns.into_iter().map(|column| column.value)),
                _ => fields.push(self.expr(item)?),
            }
        }
        Ok(fields)
    }
}
