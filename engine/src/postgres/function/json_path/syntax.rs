//! Reads a path into a tree.

use std::cmp::Ordering;

use firesteel_catalog::{Error, Result, Type, bail, error};

use crate::postgres::input::parse_integer;
use crate::postgres::json::{canonical, to_text};
use crate::postgres::numeric::Numeric;
use crate::postgres::regex::Regex;

/// This bounds the depth of the tree, and so the stack that reading and running it take.
const MAX_NODES: usize = 256;

/// The level that `last` stands for.
pub const LAST_LEVEL: usize = usize::MAX;

pub struct Path {
    pub is_lax: bool,
    pub node: Node,
}

pub enum Node {
    Root,
    Current,
    Last,
    Variable(String),
    Literal(String),
    Steps(Box<Node>, Vec<Step>),
    Signed { is_negative: bool, operand: Box<Node> },
    Arithmetic(fn(Numeric, Numeric) -> Result<Numeric>, Box<[Node; 2]>),
    Predicate(Box<Predicate>),
}

pub enum Step {
    Member(String),
    Members,
    /// Those from one level to another, where the item itself is level 0.
    Descendants(usize, usize),
    Elements,
    /// Single subscripts, and ranges.
    Subscripts(Vec<(Node, Option<Node>)>),
    Filter(Box<Predicate>),
    Type,
    Size,
    Double,
    KeyValue,
    Numeric(fn(Numeric) -> Numeric),
}

pub enum Predicate {
    /// `||` is decided by a true side, and `&&` by a false one.
    Junction {
        decided_by: bool,
        sides: [Box<Predicate>; 2],
    },
    Not(Box<Predicate>),
    IsUnknown(Box<Predicate>),
    Exists(Node),
    Compare(fn(Ordering) -> bool, [Node; 2]),
    StartsWith([Node; 2]),
    Like(Node, Box<Regex>),
}

impl From<Predicate> for Node {
    fn from(predicate: Predicate) -> Self {
        Self::Predicate(Box::new(predicate))
    }
}

impl Node {
    fn into_predicate(self) -> Result<Box<Predicate>> {
        match self {
            Self::Predicate(predicate) => Ok(predicate),
            _ => bail!(SYNTAX_ERROR, "syntax error in JSON path: expected a condition"),
        }
    }
}

impl Path {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text, nodes: 0, filters: 0, subscripts: 0 };
        let is_lax = parser.skip("lax") || !parser.skip("strict");
        let node = parser.expression(0)?;
        if parser.rest.trim_ascii().is_empty() {
            Ok(Self { is_lax, node })
        } else {
            Err(parser.unexpected())
        }
    }
}

/// Operators and how tightly they bind. One that starts another comes after it.
const OPERATORS: [(&str, u8); 16] = [
    ("||", 1),
    ("&&", 2),
    ("==", 3),
    ("!=", 3),
    ("<>", 3),
    ("<=", 3),
    (">=", 3),
    ("<", 3),
    (">", 3),
    ("starts", 3),
    ("like_regex", 3),
    ("+", 4),
    ("-", 4),
    ("*", 5),
    ("/", 5),
    ("%", 5),
];

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

struct Parser<'a> {
    rest: &'a str,
    nodes: usize,
    /// How many filters and subscripts are open. Only they give `@` and `last` a meaning.
    filters: usize,
    subscripts: usize,
}

impl<'a> Parser<'a> {
    fn unexpected(&self) -> Error {
        match self.rest.split_whitespace().next() {
            Some(near) => error!(SYNTAX_ERROR, "syntax error at or near \"{near}\" of JSON path"),
            None => error!(SYNTAX_ERROR, "syntax error at end of JSON path"),
        }
    }

    fn skip(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let is_whole = |rest: &&str| !(token.ends_with(is_in_word) && rest.starts_with(is_in_word));
        self.rest.strip_prefix(token).filter(is_whole).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.skip(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn count_node(&mut self) -> Result<()> {
        self.nodes += 1;
        if self.nodes > MAX_NODES {
            bail!(STATEMENT_TOO_COMPLEX, "a JSON path may not have more than {MAX_NODES} parts");
        }
        Ok(())
    }

    /// A string or a number, as `jsonb`.
    fn literal(&mut self) -> Result<String> {
        self.rest = self.rest.trim_ascii_start();
        let bytes = self.rest.as_bytes();
        let mut end = 0;
        if self.rest.starts_with('"') {
            end = 1;
            while *bytes.get(end).ok_or_else(|| self.unexpected())? != b'"' {
                end += 1 + usize::from(bytes[end] == b'\\');
            }
            end += 1;
        } else {
            while let [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] | [b'e' | b'E', ..] = bytes[end..]
            {
                end += 1 + usize::from(matches!(bytes[end..], [b'e' | b'E', b'+' | b'-', ..]));
            }
        }
        let value = canonical(&self.rest[..end]).map_err(|_| self.unexpected())?;
        self.take(end);
        Ok(value)
    }

    /// A word, or the contents of a string.
    fn name(&mut self) -> Result<String> {
        self.rest = self.rest.trim_ascii_start();
        match self.rest.find(|c| !is_in_word(c)).unwrap_or(self.rest.len()) {
            0 => Ok(to_text(&self.literal()?)?.unwrap_or_default().into_owned()),
            length => Ok(self.take(length).to_owned()),
        }
    }

    fn expression(&mut self, looser: u8) -> Result<Node> {
        let mut left = self.operand()?;
        while let Some(&(operator, binding)) =
            OPERATORS.iter().find(|(operator, binding)| *binding > looser && self.skip(operator))
        {
            left = match operator {
                "like_regex" => Predicate::Like(left, self.regex()?.into()).into(),
                "starts" => {
                    self.expect("with")?;
                    Predicate::StartsWith([left, self.operand()?]).into()
                }
                _ => combine(left, operator, self.expression(binding)?)?,
            };
        }
        Ok(left)
    }

    fn regex(&mut self) -> Result<Regex> {
        self.count_node()?;
        let pattern = self.name()?;
        let flags = if self.skip("flag") { self.name()? } else { String::new() };
        if flags.contains(|flag| !"ismxq".contains(flag)) {
            bail!(SYNTAX_ERROR, "unrecognized flag character in like_regex");
        }
        // These flags are XQuery's, in which a dot stops at a newline unless `s` is given.
        let newlines = match (flags.contains('s'), flags.contains('m')) {
            (true, true) => "w",
            (true, false) => "s",
            (false, true) => "n",
            (false, false) => "p",
        };
        Regex::new(&pattern, &(flags + newlines))
    }

    fn bracketed(&mut self) -> Result<Node> {
        self.expect("(")?;
        let inner = self.expression(0)?;
        self.expect(")").map(|()| inner)
    }

    fn operand(&mut self) -> Result<Node> {
        self.count_node()?;
        if self.skip("!") {
            return Ok(Predicate::Not(self.operand()?.into_predicate()?).into());
        }
        if let Some(sign) = ["-", "+"].into_iter().find(|sign| self.skip(sign)) {
            return Ok(Node::Signed {
                is_negative: sign == "-",
                operand: Box::new(self.operand()?),
            });
        }
        let (start, mut steps) = (self.primary()?, Vec::new());
        while let Some(step) = self.step()? {
            self.count_node()?;
            steps.push(step);
        }
        Ok(if steps.is_empty() { start } else { Node::Steps(Box::new(start), steps) })
    }

    fn primary(&mut self) -> Result<Node> {
        Ok(if self.skip("$") {
            let is_named = self.rest.starts_with(|c| is_in_word(c) || c == '"');
            if is_named { Node::Variable(self.name()?) } else { Node::Root }
        } else if self.filters > 0 && self.skip("@") {
            Node::Current
        } else if self.subscripts > 0 && self.skip("last") {
            Node::Last
        } else if self.skip("exists") {
            Predicate::Exists(self.bracketed()?).into()
        } else if self.rest.starts_with('(') {
            let inner = self.bracketed()?;
            if !self.skip("is") {
                return Ok(inner);
            }
            self.expect("unknown")?;
            Predicate::IsUnknown(inner.into_predicate()?).into()
        } else {
            let word = ["true", "false", "null"].into_iter().find(|word| self.skip(word));
            Node::Literal(word.map_or_else(|| self.literal(), |word| Ok(word.to_owned()))?)
        })
    }

    fn step(&mut self) -> Result<Option<Step>> {
        Ok(Some(if self.skip("?") {
            self.filters += 1;
            let condition = self.bracketed()?.into_predicate()?;
            self.filters -= 1;
            Step::Filter(condition)
        } else if self.skip("[") {
            let step = if self.skip("*") { Step::Elements } else { self.subscript_list()? };
            self.expect("]").map(|()| step)?
        } else if !self.skip(".") {
            return Ok(None);
        } else if self.skip("**") {
            if self.skip("{") { self.levels()? } else { Step::Descendants(0, LAST_LEVEL) }
        } else if self.skip("*") {
            Step::Members
        } else {
            let name = self.name()?;
            if self.skip("(") { self.method(&name)? } else { Step::Member(name) }
        }))
    }

    fn levels(&mut self) -> Result<Step> {
        let first = self.level()?;
        let last = if self.skip("to") { self.level()? } else { first };
        self.expect("}").map(|()| Step::Descendants(first, last))
    }

    fn level(&mut self) -> Result<usize> {
        if self.skip("last") {
            return Ok(LAST_LEVEL);
        }
        match self.rest.bytes().take_while(u8::is_ascii_digit).count() {
            0 => Err(self.unexpected()),
            digits => Ok(parse_integer::<i32>(self.take(digits), Type::INT4)? as usize),
        }
    }

    fn subscript_list(&mut self) -> Result<Step> {
        self.subscripts += 1;
        let mut ranges = Vec::new();
        while ranges.is_empty() || self.skip(",") {
            ranges.push((
                self.expression(0)?,
                self.skip("to").then(|| self.expression(0)).transpose()?,
            ));
        }
        self.subscripts -= 1;
        Ok(Step::Subscripts(ranges))
    }

    fn method(&mut self, name: &str) -> Result<Step> {
        let step = match name {
            "type" => Step::Type,
            "size" => Step::Size,
            "double" => Step::Double,
            "abs" => Step::Numeric(Numeric::abs),
            "floor" => Step::Numeric(Numeric::floor),
            "ceiling" => Step::Numeric(|number| number.negate().floor().negate()),
            "keyvalue" => Step::KeyValue,
            "datetime" => {
                return Err(Error::unsupported(format_args!("the JSON path method {name}")));
            }
            _ => return Err(self.unexpected()),
        };
        self.expect(")").map(|()| step)
    }
}

fn combine(left: Node, operator: &str, right: Node) -> Result<Node> {
    let sides = [left, right];
    let test = match operator {
        "||" | "&&" => {
            let [left, right] = sides.map(Node::into_predicate);
            return Ok(Predicate::Junction {
                decided_by: operator == "||",
                sides: [left?, right?],
            }
            .into());
        }
        "+" => return Ok(Node::Arithmetic(Numeric::plus, sides.into())),
        "-" => return Ok(Node::Arithmetic(Numeric::minus, sides.into())),
        "*" => return Ok(Node::Arithmetic(Numeric::times, sides.into())),
        "/" => return Ok(Node::Arithmetic(Numeric::divided_by, sides.into())),
        "%" => return Ok(Node::Arithmetic(Numeric::remainder, sides.into())),
        "==" => Ordering::is_eq,
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        ">=" => Ordering::is_ge,
        _ => Ordering::is_ne,
    };
    Ok(Predicate::Compare(test, sides).into())
}
