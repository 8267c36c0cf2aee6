//! Runs a path on a document. A path gives a sequence of items, and a condition may be unknown.

use std::borrow::Cow;
use std::cmp::Ordering;

use firesteel_catalog::{Error, Result, SqlState, error};
use typed_arena::Arena;

use super::syntax::{LAST_LEVEL, Node, Predicate, Step};
use crate::postgres::context::Context;
use crate::postgres::function::jsons::member;
use crate::postgres::json::{Kind, elements, members, quote, to_text};
use crate::postgres::numeric::Numeric;
use crate::postgres::value::check_size;

const INVALID_SUBSCRIPT: SqlState = SqlState("22033");
const NON_NUMERIC_ITEM: SqlState = SqlState("22036");
const SINGLETON_REQUIRED: SqlState = SqlState("22038");
const ARRAY_NOT_FOUND: SqlState = SqlState("22039");
const MEMBER_NOT_FOUND: SqlState = SqlState("2203A");
const NUMBER_NOT_FOUND: SqlState = SqlState("2203B");
const OBJECT_NOT_FOUND: SqlState = SqlState("2203C");

/// Whether an error is one that makes a condition unknown, and that `silent` hides.
pub fn is_about_data(cause: &Error) -> bool {
    cause.state().0.starts_with("22")
}

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Json(&'a str),
    Computed(Numeric),
}

impl<'a> Item<'a> {
    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Json(json) => json.into(),
            Self::Computed(number) => number.to_string().into(),
        }
    }

    fn kind(self) -> Kind {
        if let Self::Json(json) = self { Kind::of(json) } else { Kind::Number }
    }

    fn of_kind(self, kind: Kind) -> Option<&'a str> {
        if let Self::Json(json) = self { (self.kind() == kind).then_some(json) } else { None }
    }

    fn number(self, otherwise: SqlState) -> Result<Numeric> {
        match self {
            Self::Computed(number) => Ok(number),
            Self::Json(json) if self.kind() == Kind::Number => Numeric::parse(json),
            _ => Err(Error::new(
                otherwise,
                format!("a JSON path needs a number, not a JSON {}", self.kind().name()),
            )),
        }
    }

    fn string(self) -> Option<Cow<'a, str>> {
        to_text(self.of_kind(Kind::String)?).ok()?
    }

    /// An array's elements, or any other item by itself.
    fn unwrapped(self) -> Result<Vec<Self>> {
        match self.of_kind(Kind::Array) {
            Some(array) => Ok(elements(array)?.into_iter().map(Self::Json).collect()),
            None => Ok(vec![self]),
        }
    }

    fn children(self) -> Result<Vec<Self>> {
        match (self.of_kind(Kind::Object), self.kind()) {
            (Some(object), _) => {
                Ok(members(object)?.into_iter().map(|(_, value)| Self::Json(value)).collect())
            }
            (_, Kind::Array) => self.unwrapped(),
            _ => Ok(Vec::new()),
        }
    }

    /// The last level by itself stands for the scalars at any depth.
    fn descendants(self, first: usize, last: usize) -> Result<Vec<Self>> {
        let (mut found, mut pending) = (Vec::new(), vec![(self, 0)]);
        while let Some((next, level)) = pending.pop() {
            let is_leaf = level > 0 && !matches!(next.kind(), Kind::Array | Kind::Object);
            if level >= first || is_leaf && [first, last] == [LAST_LEVEL; 2] {
                found.push(next);
            }
            if level < last {
                pending.extend(next.children()?.into_iter().rev().map(|child| (child, level + 1)));
            }
        }
        Ok(found)
    }
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    root: &'a str,
    variables: &'a str,
    context: &'a Context,
    /// Holds the objects that `keyvalue` makes.
    made: &'a Arena<u8>,
    current: Item<'a>,
    last: i64,
    is_lax: bool,
    /// Whether a step that does not fit its item gives nothing, rather than an error.
    forgives: bool,
}

impl<'a> Scope<'a> {
    pub fn new(
        root: &'a str,
        variables: &'a str,
        is_lax: bool,
        context: &'a Context,
        made: &'a Arena<u8>,
    ) -> Self {
        Self {
            root,
            variables,
            context,
            made,
            current: Item::Json(root),
            last: 0,
            is_lax,
            forgives: is_lax,
        }
    }

    /// Items found before an error stay in `out`.
    pub fn evaluate(self, node: &'a Node, out: &mut Vec<Item<'a>>) -> Result<()> {
        let item = match node {
            Node::Root => Item::Json(self.root),
            Node::Current => self.current,
            Node::Last => Item::Computed(self.last.into()),
            Node::Literal(json) => Item::Json(json),
            Node::Variable(name) => Item::Json(member(self.variables, name)?.ok_or_else(|| {
                error!(UNDEFINED_OBJECT, "could not find jsonpath variable \"{name}\"")
            })?),
            Node::Steps(start, steps) => {
                return self
                    .items(start)?
                    .into_iter()
                    .try_for_each(|item| self.follow(item, steps, out));
            }
            Node::Signed { is_negative, operand } => {
                for item in self.operands(operand)? {
                    let number = item.number(NUMBER_NOT_FOUND)?;
                    out.push(Item::Computed(if *is_negative { number.negate() } else { number }));
                }
                return Ok(());
            }
            Node::Arithmetic(apply, sides) => {
                let sides = [self.operands(&sides[0])?, self.operands(&sides[1])?];
                let [left, right] = sides.map(|side| only_number(&side, SINGLETON_REQUIRED));
                Item::Computed(apply(left?, right?)?)
            }
            Node::Predicate(predicate) => Item::Json(match self.test(predicate)? {
                Some(true) => "true",
                Some(false) => "false",
                None => "null",
            }),
        };
        out.push(item);
        Ok(())
    }

    fn items(self, node: &'a Node) -> Result<Vec<Item<'a>>> {
        let mut items = Vec::new();
        self.evaluate(node, &mut items).map(|()| items)
    }

    /// In lax mode an operator applies to the elements of an array.
    fn operands(self, node: &'a Node) -> Result<Vec<Item<'a>>> {
        let mut operands = Vec::new();
        for item in self.items(node)? {
            operands.extend(if self.is_lax { item.unwrapped()? } else { vec![item] });
            check_size(size_of_val(operands.as_slice()))?;
        }
        Ok(operands)
    }

    fn follow(mut self, item: Item<'a>, steps: &'a [Step], out: &mut Vec<Item<'a>>) -> Result<()> {
        // A short path can visit the same items exponentially often.
        self.context.interrupt.check()?;
        let Some((step, rest)) = steps.split_first() else {
            out.push(item);
            return check_size(size_of_val(out.as_slice()));
        };
        let unwraps = matches!(
            step,
            Step::Member(_)
                | Step::Members
                | Step::Filter(_)
                | Step::Double
                | Step::KeyValue
                | Step::Numeric(_)
        );
        self.forgives |= matches!(step, Step::Descendants(..));
        for item in if unwraps && self.is_lax { item.unwrapped()? } else { vec![item] } {
            self.step(item, step)?.into_iter().try_for_each(|next| self.follow(next, rest, out))?;
        }
        Ok(())
    }

    fn misfit(self, state: SqlState, message: &str) -> Result<Vec<Item<'a>>> {
        if self.forgives { Ok(Vec::new()) } else { Err(Error::new(state, message)) }
    }

    fn step(self, item: Item<'a>, step: &'a Step) -> Result<Vec<Item<'a>>> {
        Ok(match step {
            Step::Member(key) => {
                match item.of_kind(Kind::Object).map_or(Ok(None), |object| member(object, key))? {
                    Some(value) => vec![Item::Json(value)],
                    None if self.forgives => Vec::new(),
                    None => Err(Error::new(
                        MEMBER_NOT_FOUND,
                        format!("JSON value does not contain key \"{key}\""),
                    ))?,
                }
            }
            Step::Members if item.kind() == Kind::Object => item.children()?,
            Step::Members => self.misfit(OBJECT_NOT_FOUND, "a JSON path needs an object for .*")?,
            Step::Descendants(first, last) => item.descendants(*first, *last)?,
            Step::KeyValue => self.pairs(item)?,
            Step::Elements | Step::Subscripts(_) | Step::Size
                if !self.is_lax && item.kind() != Kind::Array =>
            {
                self.misfit(ARRAY_NOT_FOUND, "a step of a JSON path needs an array")?
            }
            Step::Elements => item.unwrapped()?,
            Step::Subscripts(ranges) => self.pick(&item.unwrapped()?, ranges)?,
            Step::Size => vec![Item::Computed((item.unwrapped()?.len() as i64).into())],
            Step::Filter(condition) => {
                let passes = Self { current: item, ..self }.test(condition)? == Some(true);
                passes.then_some(item).into_iter().collect()
            }
            Step::Type => vec![Item::Json(match item.kind() {
                Kind::Null => "\"null\"",
                Kind::Boolean => "\"boolean\"",
                Kind::Number => "\"number\"",
                Kind::String => "\"string\"",
                Kind::Array => "\"array\"",
                Kind::Object => "\"object\"",
            })],
            Step::Double => {
                let written = item.string().and_then(|text| text.trim_ascii().parse().ok());
                let written = written.filter(|number: &f64| number.is_finite());
                vec![Item::Computed(match written {
                    Some(number) => Numeric::from_float(number, f64::DIGITS as usize)?.normalized(),
                    None => item.number(NON_NUMERIC_ITEM)?,
                })]
            }
            Step::Numeric(apply) => vec![Item::Computed(apply(item.number(NON_NUMERIC_ITEM)?))],
        })
    }

    /// An object for each member. Their `id` tells where in the document they came from.
    fn pairs(self, item: Item<'a>) -> Result<Vec<Item<'a>>> {
        let Some(object) = item.of_kind(Kind::Object) else {
            return Err(Error::new(
                OBJECT_NOT_FOUND,
                "a JSON path needs an object for .keyvalue()",
            ));
        };
        let offset = object.as_ptr().addr().wrapping_sub(self.root.as_ptr().addr());
        let id = if offset < self.root.len() { offset } else { self.root.len() + self.made.len() };
        let pair = |(key, value): (Cow<str>, &str)| {
            let pair = format!("{{\"id\": {id}, \"key\": {}, \"value\": {value}}}", quote(&key));
            check_size(self.made.len() + pair.len())?;
            Ok(Item::Json(self.made.alloc_str(&pair)))
        };
        members(object)?.into_iter().map(pair).collect()
    }

    fn pick(self, all: &[Item<'a>], ranges: &'a [(Node, Option<Node>)]) -> Result<Vec<Item<'a>>> {
        let (last, mut picked) = (all.len() as i64 - 1, Vec::new());
        let subscript = |node| {
            let number = only_number(&Self { last, ..self }.items(node)?, INVALID_SUBSCRIPT)?;
            let index = number.truncate(0).rescaled(0).and_then(|index| i32::try_from(index).ok());
            index.map(i64::from).ok_or_else(|| {
                Error::new(INVALID_SUBSCRIPT, "jsonpath array subscript is out of integer range")
            })
        };
        for (from, to) in ranges {
            let from = subscript(from)?;
            let to = to.as_ref().map_or(Ok(from), subscript)?;
            if from < 0 || from > to || to > last {
                self.misfit(INVALID_SUBSCRIPT, "jsonpath array subscript is out of bounds")?;
            }
            picked.extend((from.max(0)..=to.min(last)).map(|index| all[index as usize]));
            check_size(size_of_val(picked.as_slice()))?;
        }
        Ok(picked)
    }

    fn test(self, predicate: &'a Predicate) -> Result<Option<bool>> {
        match self.decide(predicate) {
            Err(cause) if is_about_data(&cause) => Ok(None),
            result => result,
        }
    }

    fn decide(self, predicate: &'a Predicate) -> Result<Option<bool>> {
        Ok(match predicate {
            Predicate::Junction { decided_by, sides: [left, right] } => match self.test(left)? {
                left if left == Some(*decided_by) => left,
                left => self.test(right)?.filter(|right| right == decided_by || left.is_some()),
            },
            Predicate::Not(inner) => self.test(inner)?.map(|holds| !holds),
            Predicate::IsUnknown(inner) => Some(self.test(inner)?.is_none()),
            Predicate::Exists(node) => Some(!self.items(node)?.is_empty()),
            Predicate::Compare(test, sides) => self.any_pair(sides, |a, b| compare(a, *test, b))?,
            Predicate::StartsWith(sides) => {
                self.any_pair(sides, |a, b| Some(a.string()?.starts_with(&*b.string()?)))?
            }
            Predicate::Like(node, regex) => {
                let matches = |item: Item| {
                    item.string()
                        .map(|text| regex.is_match(&text, &self.context.interrupt))
                        .transpose()
                };
                self.any(self.operands(node)?.into_iter().map(matches).collect::<Result<Vec<_>>>()?)
            }
        })
    }

    fn any_pair(
        self,
        [left, right]: &'a [Node; 2],
        test: impl Fn(Item, Item) -> Option<bool>,
    ) -> Result<Option<bool>> {
        let (left, right) = (self.operands(left)?, self.operands(right)?);
        let with_each = |&a| {
            self.context.interrupt.check()?;
            Ok(self.any(right.iter().map(|&b| test(a, b))))
        };
        Ok(self.any(left.iter().map(with_each).collect::<Result<Vec<_>>>()?))
    }

    /// Of a true outcome and an unknown one, the first wins in lax mode and the second in strict.
    fn any(self, outcomes: impl IntoIterator<Item = Option<bool>>) -> Option<bool> {
        let rank = |outcome: &Option<bool>| match outcome {
            Some(false) => 0,
            known => 1 + u8::from(known.is_some() == self.is_lax),
        };
        outcomes.into_iter().max_by_key(rank).unwrap_or(Some(false))
    }
}

fn only_number(items: &[Item], otherwise: SqlState) -> Result<Numeric> {
    match items {
        [only] => only.number(otherwise),
        _ => Err(Error::new(otherwise, "a JSON path needs a single number here")),
    }
}

fn compare(a: Item, test: fn(Ordering) -> bool, b: Item) -> Option<bool> {
    Some(test(match (a.kind(), b.kind()) {
        (Kind::Null, Kind::Null) | (Kind::Boolean, Kind::Boolean) => a.text().cmp(&b.text()),
        // Null is unequal to other values, but neither less nor greater.
        (Kind::Null, _) | (_, Kind::Null) => {
            return Some(test(Ordering::Less) && test(Ordering::Greater));
        }
        (Kind::String, Kind::String) => a.string()?.cmp(&b.string()?),
        _ => a.number(NON_NUMERIC_ITEM).ok()?.cmp(&b.number(NON_NUMERIC_ITEM).ok()?),
    }))
}
