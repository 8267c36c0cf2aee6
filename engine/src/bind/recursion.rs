//! Pushes a domain into a recursive query that refers to an enclosing query.
//!
//! Each row carries the domain's values that it was derived for, so one recursion does the work
//! of all. After the first round, the working table is where those values come from.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, RecursiveQuery};
use firesteel_catalog::Result;
use itertools::Itertools;

use super::Binder;
use super::decorrelate::{Domain, Pushed};
use crate::error::FromDataFusion;
use crate::plan::{Table, TableData, build};

impl Binder<'_> {
    pub(super) fn push_into_recursion(
        &mut self,
        query: &RecursiveQuery,
        domain: &mut Domain,
    ) -> Result<Pushed> {
        let names = domain.columns.iter().map(|column| self.fresh(&column.name)).collect_vec();
        let conform = |term: &LogicalPlan, (pushed, copies): Pushed| {
            let copies = copies.into_iter().zip(&names).map(|(copy, name)| copy.alias(&name.name));
            build::project(pushed, build::columns(term).into_iter().chain(copies).collect())
        };
        // Equalities alone would also start from rows that nothing asks for, and those may cycle.
        let (first, copies) = self.push(&query.static_term, domain)?;
        let (values, wanted) = self.instantiate(domain)?;
        let matching = copies.iter().cloned().zip(wanted).map(|(a, b)| build::not_distinct(a, b));
        let first = build::join(first, values, JoinType::LeftSemi, matching.collect())?;
        let first = conform(&query.static_term, (first, copies))?;

        let fields = first.schema().fields().iter();
        let fields = fields.map(|field| Field::new(field.name(), field.data_type().clone(), true));
        domain.working.push((query.name.clone(), Arc::new(Schema::new(fields.collect_vec()))));
        let next = self.push(&query.recursive_term, domain);
        domain.working.pop();
        let next = conform(&query.recursive_term, next?)?;
        let query = RecursiveQuery::try_new(
            query.name.clone(),
            first.into(),
            next.into(),
            query.is_distinct,
        );
        Ok((
            LogicalPlan::RecursiveQuery(query.sql()?),
            names.into_iter().map(Expr::Column).collect(),
        ))
    }

    /// `scan` of a working table, after the domain's columns were added to make `schema`.
    pub(super) fn scan_widened(
        &mut self,
        scan: &LogicalPlan,
        name: &str,
        schema: &SchemaRef,
    ) -> Result<Pushed> {
        let table =
            Table { name: name.to_owned(), schema: schema.clone(), data: TableData::Working };
        let widened = table.scan(&self.fresh(name).name)?;
        let mut own = build::columns(&widened);
        let added = own.split_off(scan.schema().fields().len());
        let (named, copies): (Vec<Expr>, Vec<Expr>) =
            added.into_iter().map(|copy| self.name_freshly("domain", copy)).unzip();
        let own = own.into_iter().zip(scan.schema().columns());
        let own = own.map(|(new, old)| new.alias_qualified(old.relation, old.name));
        Ok((build::project(widened, own.chain(named).collect())?, copies))
    }
}
