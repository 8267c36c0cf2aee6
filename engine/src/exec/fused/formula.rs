//! A query's expressions, taken apart once so that each chunk can specialise them quickly.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr,
    Literal, NotExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use firesteel_catalog::{Base, Result, Type};
use itertools::Itertools;

use crate::encoding::Sieve;
use crate::error::FromDataFusion;
use crate::exec::logical::LogicalExpr;
use crate::postgres::coercion::exact_digits;
use crate::postgres::datetime::MICROS_PER_DAY;
use crate::postgres::function::arithmetic::Arithmetic;
use crate::postgres::function::{ScalarCall, date_fields, internal};
use crate::postgres::numeric::POWERS_OF_TEN;

/// A longer IN list is faster as a set than as comparisons.
const MAX_INLINED_LIST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FormulaId(usize);

pub enum Shape {
    Column(usize),
    Constant(ScalarValue),
    Arithmetic(Arithmetic, FormulaId, FormulaId),
    /// A negation, or a cast between exact numbers that loses no digits.
    Scale(FormulaId, i64),
    Compare(Operator, FormulaId, FormulaId),
    Logical {
        is_and: bool,
        terms: Vec<FormulaId>,
    },
    Not(FormulaId),
    IsNull {
        operand: FormulaId,
        negated: bool,
    },
    InList {
        operand: FormulaId,
        items: Vec<FormulaId>,
        negated: bool,
    },
    Case {
        branches: Vec<(FormulaId, FormulaId)>,
        otherwise: Option<FormulaId>,
    },
    /// The characters in a column of text.
    Length(usize),
    /// Only Arrow can evaluate it.
    Opaque,
}

/// A test of one text column, which gives `otherwise` for each value that the sieve rejects.
pub struct Sieved {
    pub column: usize,
    pub sieve: Sieve,
    pub otherwise: bool,
}

pub struct Formula {
    pub shape: Shape,
    pub data_type: DataType,
    /// The table's columns that it reads, ascending.
    pub columns: Vec<usize>,
    pub is_volatile: bool,
    /// Its value is the same for all timestamps with one quotient by this.
    pub granule: i64,
    pub sieved: Option<Sieved>,
    expr: PhysicalExprRef,
    /// The expression over just `columns`, and their schema.
    narrowed: OnceLock<(PhysicalExprRef, SchemaRef)>,
}

/// Equal subexpressions have one entry, and so are computed once.
pub struct Formulas {
    pub schema: SchemaRef,
    entries: Vec<Formula>,
    known: HashMap<PhysicalExprRef, FormulaId>,
}

impl std::ops::Index<FormulaId> for Formulas {
    type Output = Formula;

    fn index(&self, id: FormulaId) -> &Formula {
        &self.entries[id.0]
    }
}

impl Formulas {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, entries: Vec::new(), known: HashMap::new() }
    }

    pub fn add_all<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e PhysicalExprRef>,
    ) -> Result<Vec<FormulaId>> {
        exprs.into_iter().map(|expr| self.add(expr)).collect()
    }

    pub fn add(&mut self, expr: &PhysicalExprRef) -> Result<FormulaId> {
        if let Some(&id) = self.known.get(expr) {
            return Ok(id);
        }
        let shape = self.shape(expr)?;
        let (mut columns, mut is_volatile) = (Vec::new(), false);
        let note = |part: &PhysicalExprRef| {
            columns.extend(part.downcast_ref::<Column>().map(Column::index));
            is_volatile |= part.is_volatile_node();
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        };
        expr.apply(note).sql()?;
        let (id, data_type) = (FormulaId(self.entries.len()), expr.data_type(&self.schema).sql()?);
        let columns = columns.into_iter().sorted().dedup().collect();
        // Parts of a volatile expression must not be evaluated apart, or twice.
        let shape = if is_volatile { Shape::Opaque } else { shape };
        self.entries.push(Formula {
            shape,
            data_type,
            columns,
            is_volatile,
            sieved: sieved(expr),
            granule: granule(expr).unwrap_or(1),
            expr: expr.clone(),
            narrowed: OnceLock::new(),
        });
        if !is_volatile {
            self.known.insert(expr.clone(), id);
        }
        Ok(id)
    }

    fn shape(&mut self, expr: &PhysicalExprRef) -> Result<Shape> {
        Ok(if let Some(column) = expr.downcast_ref::<Column>() {
            Shape::Column(column.index())
        } else if let Some(literal) = expr.downcast_ref::<Literal>() {
            Shape::Constant(literal.value().clone())
        } else if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
            let (left, right) = (self.add(binary.left())?, self.add(binary.right())?);
            match *binary.op() {
                operator @ (Operator::And | Operator::Or) => {
                    Shape::Logical { is_and: operator == Operator::And, terms: vec![left, right] }
                }
                operator if self[left].data_type == self[right].data_type => {
                    Shape::Compare(operator, left, right)
                }
                _ => Shape::Opaque,
            }
        } else if let Some(logical) = expr.downcast_ref::<LogicalExpr>() {
            Shape::Logical { is_and: logical.is_and(), terms: self.add_all(expr.children())? }
        } else if let Some(not) = expr.downcast_ref::<NotExpr>() {
            Shape::Not(self.add(not.arg())?)
        } else if expr.is::<IsNullExpr>() || expr.is::<IsNotNullExpr>() {
            Shape::IsNull {
                operand: self.add(expr.children()[0])?,
                negated: expr.is::<IsNotNullExpr>(),
            }
        } else if let Some(list) =
            expr.downcast_ref::<InListExpr>().filter(|list| list.len() <= MAX_INLINED_LIST)
        {
            Shape::InList {
                operand: self.add(list.expr())?,
                items: self.add_all(list.list())?,
                negated: list.negated(),
            }
        } else if let Some(case) =
            expr.downcast_ref::<CaseExpr>().filter(|case| case.expr().is_none())
        {
            let branches = case
                .when_then_expr()
                .iter()
                .map(|(when, then)| Ok((self.add(when)?, self.add(then)?)));
            Shape::Case {
                branches: branches.collect::<Result<_>>()?,
                otherwise: case.else_expr().map(|last| self.add(last)).transpose()?,
            }
        } else if let Some(cast) = expr.downcast_ref::<CastExpr>() {
            let operand = self.add(cast.expr())?;
            rescaling(operand, scale_of(&self[operand].data_type), scale_of(cast.cast_type()))
        } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            self.call_shape(call)?
        } else {
            Shape::Opaque
        })
    }

    fn call_shape(&mut self, expr: &ScalarFunctionExpr) -> Result<Shape> {
        if let ("length", [text]) = (expr.name(), expr.args())
            && let Some(column) = text.downcast_ref::<Column>()
            && ScalarCall::of(expr.fun()).is_some_and(|call| call.types[0].is(Base::Text))
        {
            return Ok(Shape::Length(column.index()));
        }
        let is_exact = |ty: &Type| exact_digits(*ty).is_some();
        let call = ScalarCall::of(expr.fun())
            .filter(|call| is_exact(&call.result) && call.types.iter().all(is_exact));
        let Some(call) = call else { return Ok(Shape::Opaque) };
        Ok(match (Arithmetic::of(call.function), &self.add_all(expr.args())?[..]) {
            (Some(operator), &[left, right]) => Shape::Arithmetic(operator, left, right),
            (None, &[operand]) if call.is(&internal::NEGATE) => Shape::Scale(operand, -1),
            (None, &[operand])
                if call.is(&internal::CAST) || call.is(&internal::ASSIGNMENT_CAST) =>
            {
                rescaling(
                    operand,
                    scale_of(&self[operand].data_type),
                    scale_of(&call.result.arrow()),
                )
            }
            _ => Shape::Opaque,
        })
    }

    /// Evaluates with Arrow. `inputs` are the formula's columns.
    pub fn evaluate(&self, id: FormulaId, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let formula = &self[id];
        if formula.narrowed.get().is_none() {
            let renumber = |part: PhysicalExprRef| {
                let Some(column) = part.downcast_ref::<Column>() else {
                    return Ok(Transformed::no(part));
                };
                let position = formula.columns.partition_point(|&index| index < column.index());
                Ok(Transformed::yes(
                    Arc::new(Column::new(column.name(), position)) as PhysicalExprRef
                ))
            };
            // A look-up table has an entry for NULL, whatever the column's field says.
            let fields = formula
                .columns
                .iter()
                .map(|&index| self.schema.field(index).clone().with_nullable(true));
            let schema = Arc::new(arrow::datatypes::Schema::new(fields.collect_vec()));
            let expr = formula.expr.clone().transform_up(renumber).sql()?.data;
            formula.narrowed.get_or_init(|| (expr, schema));
        }
        let (expr, schema) = formula.narrowed.wait();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(schema.clone(), inputs, &options)?;
        expr.evaluate(&batch).and_then(|value| value.into_array(rows)).sql()
    }
}

/// Gives nothing for an expression that reads no column.
#[recursive::recursive]
fn granule(expr: &PhysicalExprRef) -> Option<i64> {
    let of_call = || {
        let own = expr.downcast_ref::<ScalarFunctionExpr>()?;
        let call = ScalarCall::of(own.fun())
            .filter(|call| call.types.last().is_some_and(|ty| ty.is(Base::Timestamp)))?;
        own.args().last()?.downcast_ref::<Column>()?;
        match (own.name(), own.args()) {
            ("date_trunc" | "date_part" | "extract", [name, _]) => {
                date_fields::granule(name.downcast_ref::<Literal>()?.value().try_as_str()??)
            }
            _ => (call.is(&internal::CAST) && call.result.is(Base::Date)).then_some(MICROS_PER_DAY),
        }
    };
    let own = of_call().or(expr.is::<Column>().then_some(1));
    own.or_else(|| expr.children().into_iter().filter_map(granule).min())
}

/// Recognises LIKE, ILIKE and equality between a column and constant text.
fn sieved(expr: &PhysicalExprRef) -> Option<Sieved> {
    let [text, constant] = expr.children()[..] else { return None };
    let column = text.downcast_ref::<Column>()?.index();
    let constant = constant.downcast_ref::<Literal>()?.value().try_as_str()??;
    let like = || {
        let longest = constant.split(['%', '_']).max_by_key(|part| part.len())?;
        (!longest.is_empty() && !constant.contains('\\')).then_some(longest)
    };
    let (sieve, otherwise) = if let Some(own) = expr.downcast_ref::<LikeExpr>() {
        (Sieve::containing(like().filter(|_| !own.case_insensitive())?, false), own.negated())
    } else if let Some(own) = expr.downcast_ref::<BinaryExpr>() {
        let is_equality = matches!(own.op(), Operator::Eq | Operator::NotEq);
        (is_equality.then_some(Sieve::Length(constant.len()))?, *own.op() == Operator::NotEq)
    } else {
        match expr.downcast_ref::<ScalarFunctionExpr>()?.name() {
            "~~" => (Sieve::containing(like()?, false), false),
            "~~*" => (Sieve::containing(like().filter(|part| part.is_ascii())?, true), false),
            _ => return None,
        }
    };
    Some(Sieved { column, sieve, otherwise })
}

fn scale_of(data_type: &DataType) -> Option<i8> {
    match data_type {
        DataType::Int16 | DataType::Int32 | DataType::Int64 => Some(0),
        DataType::Decimal128(_, scale) => Some(*scale),
        _ => None,
    }
}

fn rescaling(operand: FormulaId, from: Option<i8>, to: Option<i8>) -> Shape {
    let factor = || i64::try_from(*POWERS_OF_TEN.get(usize::try_from(to? - from?).ok()?)?).ok();
    factor().map_or(Shape::Opaque, |factor| Shape::Scale(operand, factor))
}
