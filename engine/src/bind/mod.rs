//! Syntax trees to logical plans: names, types, casts, parameters, hints and subqueries.
//!
//! Every expression leaves here with its PostgreSQL type and explicit casts, and with its
//! constant parts evaluated. Subqueries leave as joins.
//!
//! | Module | Duty |
//! |---|---|
//! | `query`, `set_operation`, `select`, `grouping`, `grouping_sets`, `order`, `limit` | A query and its clauses |
//! | `from`, `relation`, `cached`, `table_function`, `hints` | What FROM names |
//! | `scope`, `block` | What names mean, and what a SELECT collects while it is bound |
//! | `expr`, `literal`, `operator`, `compare`, `conditional`, `function`, `arguments`, `record` | Scalar expressions |
//! | `aggregate`, `collected`, `hypothetical`, `window` | Calls over many rows |
//! | `subquery`, `decorrelate`, `recursion` | Subqueries, and their rewriting into joins |
//! | `modify` | INSERT, UPDATE, DELETE and MERGE |
//! | `typed` | Calls and casts on bound expressions |

mod aggregate;
mod arguments;
mod block;
mod cached;
mod collected;
mod column_name;
mod compare;
mod conditional;
mod decorrelate;
mod expr;
mod from;
mod function;
mod grouping;
mod grouping_sets;
mod hints;
mod hypothetical;
mod json_records;
mod limit;
mod literal;
mod modify;
mod operator;
mod order;
mod query;
mod record;
mod recursion;
mod relation;
mod sample;
mod scope;
mod select;
mod set_operation;
mod size;
mod subquery;
mod table_function;
mod text_forms;
mod typed;
mod window;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use block::{Block, Clause};
use datafusion::common::{Column as PlanColumn, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};
use firesteel_catalog::{Base, Column, Oid, Reference, Relation, Result, Type, bail};
pub use modify::{Loading, UPDATED_TWICE, Write, paired_columns, writable_table};
use query::Cte;
use sqlparser::ast;
use typed::{Named, Typed};

use crate::access::Rights;
use crate::cache::Version;
use crate::engine::Shared;
use crate::parse::{MAX_DEPTH, too_deep};
use crate::plan::build;
use crate::plan::hint::HintOutcome;
use crate::postgres::coercion::Coercion;
use crate::postgres::context::Context;
use crate::postgres::names::Resolver;

/// The most columns in a result, as in PostgreSQL.
const MAX_COLUMNS: usize = 1664;

/// A value for `$1`, `$2` and so on.
#[derive(Clone, Debug)]
pub struct Parameter {
    pub ty: Type,
    pub value: ScalarValue,
}

pub enum Parameters<'a> {
    /// Values are not known yet. Each unknown type is settled by the parameter's first use.
    Types(Vec<Type>),
    Values(&'a [Parameter]),
}

/// A statement's plan, whose columns are exactly `columns`, in order.
#[derive(Clone)]
pub struct BoundPlan {
    /// Where a prepared statement keeps what the optimizer made of it.
    pub kept: Option<Arc<crate::exec::KeptPlan>>,
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
}

/// A query inside a statement. Its plan may have more columns than it shows.
#[derive(Clone)]
struct Bound {
    plan: LogicalPlan,
    columns: Vec<Named>,
    /// What its ORDER BY sorts by.
    order: Vec<SortExpr>,
}

pub struct Binder<'a> {
    engine: &'a Shared,
    context: &'a Arc<Context>,
    resolver: Resolver<'a>,
    pub parameters: Parameters<'a>,
    /// Whether the plan left out something that depends on a parameter's value.
    pub needs_values: bool,
    /// Whether the plan is to be shown. Its counts and estimates tell of every row under a view, so
    /// the view's owner then lends no privileges.
    pub is_shown: bool,
    /// The calls so far whose values depend on who asks.
    role_reads: Cell<usize>,
    /// The relations that the statement itself names.
    pub references: BTreeMap<Vec<String>, Reference>,
    /// The hints that did not reach the plan.
    pub unused_hints: Vec<HintOutcome>,
    /// The views being expanded, outermost first.
    views: Vec<Arc<Relation>>,
    /// Whether what is being bound is the definition of a cache entry, which needs its versions.
    is_for_cache: bool,
    loading: Option<Arc<Loading>>,
    /// What the relations that were bound so far depend on.
    versions: Vec<Version>,
    /// The SELECTs around the expression being bound, outermost first.
    blocks: Vec<Block>,
    ctes: Vec<Cte>,
    records: record::RecordShapes,
    /// The columns that are plain copies of a relation's, with its type, OID and `attnum`.
    origins: HashMap<PlanColumn, (Type, Oid, i16)>,
    qualifiers: HashSet<String>,
    serial: usize,
    depth: usize,
    /// About how many have been made or copied.
    plan_nodes: usize,
}

impl<'a> Binder<'a> {
    pub fn new(engine: &'a Shared, context: &'a Arc<Context>, parameters: Parameters<'a>) -> Self {
        Self {
            engine,
            context,
            resolver: Resolver::new(context),
            parameters,
            needs_values: false,
            is_shown: false,
            role_reads: Cell::new(0),
            references: BTreeMap::new(),
            unused_hints: Vec::new(),
            views: Vec::new(),
            is_for_cache: false,
            loading: None,
            versions: Vec::new(),
            blocks: vec![Block::default()],
            ctes: Vec::new(),
            records: Default::default(),
            origins: HashMap::new(),
            qualifiers: HashSet::new(),
            serial: 0,
            depth: 0,
            plan_nodes: 0,
        }
    }

    pub fn bind_query(&mut self, query: &ast::Query) -> Result<BoundPlan> {
        let bound = self.typed_query(query)?;
        self.finish(bound.plan, bound.columns)
    }

    /// Binds an expression that stands alone, such as a default, and converts it to `ty`.
    pub fn bind_value(&mut self, expr: &ast::Expr, ty: Type) -> Result<Expr> {
        let value = self.in_clause(Clause::Standalone, |this| this.expr(expr))?;
        Ok(self.assign(value, ty, "value")?.expr)
    }

    fn finish(&mut self, plan: LogicalPlan, outputs: Vec<Named>) -> Result<BoundPlan> {
        if outputs.len() > MAX_COLUMNS {
            bail!(TOO_MANY_COLUMNS, "target lists can have at most {MAX_COLUMNS} entries");
        }
        let described = |Named { name, value }: &Named| {
            let origin = self.origin(&value.expr).filter(|origin| origin.0 == value.ty);
            Column {
                origin: origin.map(|(_, relation, number)| (relation, number)),
                fields: self.records.columns(&value.expr),
                ..Column::new(name, value.ty)
            }
        };
        let columns = outputs.iter().map(described).collect();
        let mut seen = HashSet::new();
        let mut unique = |output: Named| match &output.value.expr {
            Expr::Column(column) if seen.insert(column.clone()) => output.value.expr,
            _ => output.value.expr.alias(self.fresh(&output.name).name),
        };
        let expressions: Vec<Expr> = outputs.into_iter().map(&mut unique).collect();
        let plan = if expressions == build::columns(&plan) {
            plan
        } else {
            build::project(plan, expressions)?
        };
        // Cached views are bound to be compared, and their hints are not this statement's.
        let (own_hints, plan) = (self.unused_hints.len(), self.served_from_caches(plan)?);
        self.unused_hints.truncate(own_hints);
        Ok(BoundPlan { plan, columns, kept: None })
    }

    /// A view reads with its owner's rights.
    fn authorize(&self, check: impl Fn(&Rights) -> Result<()>) -> Result<()> {
        let own = self.resolver.rights();
        let Some(view) = self.views.last() else { return check(own) };
        check(&own.of(view.access.owner))?;
        if self.is_shown { check(own) } else { Ok(()) }
    }

    fn origin(&self, expr: &Expr) -> Option<(Type, Oid, i16)> {
        self.origins.get(expr.try_as_col()?).copied()
    }

    fn next_serial(&mut self) -> usize {
        self.serial += 1;
        self.serial
    }

    /// A column name that nothing else in the statement has.
    fn fresh(&mut self, name: &str) -> PlanColumn {
        let name = name.split('#').next().unwrap_or_default();
        PlanColumn::new_unqualified(format!("{name}#{}", self.next_serial()))
    }

    /// `expr` under a fresh name, and a reference to that name.
    fn name_freshly(&mut self, name: &str, expr: Expr) -> (Expr, Expr) {
        let column = self.fresh(name);
        self.records.inherit(&Expr::Column(column.clone()), [&expr]);
        self.origins.extend(self.origin(&expr).map(|origin| (column.clone(), origin)));
        (expr.alias(&column.name), Expr::Column(column))
    }

    /// Runs one level deeper in the syntax tree.
    fn nested<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        const RED_ZONE: usize = 256 * 1024;
        if self.depth >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.context.interrupt.check()?;
        self.depth += 1;
        let result = stacker::maybe_grow(RED_ZONE, 16 * RED_ZONE, || bind(self));
        self.depth -= 1;
        result
    }

    /// Gives an untyped literal the type that it has when nothing else decides: text.
    fn settle(&mut self, value: Typed) -> Result<Typed> {
        if value.ty.is(Base::Unknown) {
            self.convert(value, Type::TEXT, Coercion::Implicit)
        } else {
            Ok(value)
        }
    }
}
