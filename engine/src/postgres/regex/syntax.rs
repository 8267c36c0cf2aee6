//! Reads what PostgreSQL calls an advanced regular expression.

use std::sync::Arc;

use firesteel_catalog::{Error, Result};
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind, Look};

use super::options::Options;
use super::tree::{Count, Greed, Kind, Node};
use super::{invalid, too_complex};

/// PostgreSQL's limit on the numbers in `{m,n}`.
const MAX_COUNT: u32 = 255;
/// These bound the stack and the memory that a pattern takes.
const MAX_DEPTH: usize = 128;
const MAX_SIZE: usize = 500_000;

/// Gives the tree, and how many groups it has.
pub fn parse(pattern: &str, options: &Options) -> Result<(Node, usize)> {
    let mut parser =
        Parser { rest: pattern, options, groups: Vec::new(), depth: 0, size: 0, is_looking: false };
    let root = parser.alternatives()?;
    match parser.rest {
        "" => Ok((root, parser.groups.len())),
        _ => Err(unbalanced()),
    }
}

fn unbalanced() -> Error {
    invalid("parentheses () not balanced")
}

fn bad_escape() -> Error {
    invalid("invalid escape \\ sequence")
}

/// What an escape, or a member of a bracket expression, stands for.
enum Item {
    /// A code, which need not be that of a character.
    Code(u32),
    Class(ClassUnicode),
    Look(Look),
    Reference(usize),
}

/// The characters among these codes.
fn between(first: u32, last: u32) -> ClassUnicode {
    let first = (first..=last.min(char::MAX.into())).find_map(char::from_u32);
    let last = (0..=last.min(char::MAX.into())).rev().find_map(char::from_u32);
    ClassUnicode::new(first.zip(last).map(|(first, last)| ClassUnicodeRange::new(first, last)))
}

fn named_class(name: &str) -> Result<ClassUnicode> {
    let source = match name {
        "alpha" => r"\p{Alphabetic}".into(),
        "alnum" => r"[\p{Alphabetic}0-9]".into(),
        "upper" => r"\p{Uppercase}".into(),
        "lower" => r"\p{Lowercase}".into(),
        "word" => r"\w".into(),
        "space" => r"[\s--[\x85\xA0\u2007\u202F]]".into(),
        "print" => r"\P{Cc}".into(),
        "graph" => r"[^\p{Cc}\s]".into(),
        "ascii" | "blank" | "cntrl" | "digit" | "punct" | "xdigit" => format!("[[:{name}:]]"),
        _ => return Err(invalid("invalid character class")),
    };
    match regex_syntax::parse(&source).map_err(Error::internal)?.into_kind() {
        HirKind::Class(Class::Unicode(class)) => Ok(class),
        _ => Err(Error::internal(format_args!("{source} is no class"))),
    }
}

struct Parser<'a> {
    rest: &'a str,
    options: &'a Options,
    /// The pattern of each group, once it is closed.
    groups: Vec<Option<Arc<Node>>>,
    depth: usize,
    size: usize,
    /// Within look-around, brackets capture nothing.
    is_looking: bool,
}

impl<'a> Parser<'a> {
    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    /// Takes what stands before `end`, and `end` too.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (taken, rest) = self.rest.split_once(end).unzip();
        self.rest = rest.unwrap_or_default();
        taken
    }

    fn number(&mut self, radix: u32, least: usize, most: usize) -> Option<u32> {
        let length = self.rest.chars().take(most).take_while(|c| c.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        u32::from_str_radix(digits, radix).ok().filter(|_| length >= least)
    }

    fn skip_blanks(&mut self) {
        loop {
            if self.options.ignores_space {
                self.rest = self.rest.trim_start();
            }
            if self.options.ignores_space && self.skip("#") {
                self.until("\n");
            } else if self.skip("(?#") {
                self.until(")");
            } else {
                return;
            }
        }
    }

    fn alternatives(&mut self) -> Result<Node> {
        let first = self.branch()?;
        if !self.rest.starts_with('|') {
            return Ok(first);
        }
        let mut branches = vec![first];
        while self.skip("|") {
            branches.push(self.branch()?);
        }
        Ok(Node::new(Kind::Alternatives(branches), Some(Greed::Longest)))
    }

    fn branch(&mut self) -> Result<Node> {
        let mut atoms = Vec::new();
        loop {
            let size = self.size;
            let atom = match self.options.is_literal {
                true => self.next().map(|c| self.class(between(c.into(), c.into()))),
                false => self.quantified()?,
            };
            self.size = size + atom.as_ref().map_or(1, |atom| atom.size);
            if self.size > MAX_SIZE || atom.as_ref().is_some_and(|atom| atom.depth > MAX_DEPTH) {
                return Err(too_complex());
            }
            match atom {
                Some(atom) => atoms.push(atom),
                None => return Ok(Node::sequence(atoms)),
            }
        }
    }

    /// Nothing at the end of a branch.
    fn quantified(&mut self) -> Result<Option<Node>> {
        self.skip_blanks();
        if self.quantifier()?.is_some() {
            return Err(invalid("quantifier operand invalid"));
        }
        if let Some(constraint) = self.constraint()? {
            return Ok(Some(Node::new(constraint, None)));
        }
        if self.rest.starts_with(['|', ')']) {
            return Ok(None);
        }
        let atom = match self.next() {
            None => return Ok(None),
            Some('(') => self.group()?,
            Some('[') => self.brackets()?,
            Some('.') => self.complement(ClassUnicode::empty()),
            Some('\\') => match self.escape()? {
                Item::Code(code) => self.class(between(code, code)),
                Item::Class(class) => Node::new(Kind::Class(class), None),
                Item::Look(look) => return Ok(Some(Node::new(Kind::Look(look), None))),
                Item::Reference(group) => return self.reference(group).map(Some),
            },
            Some(c) => self.class(between(c.into(), c.into())),
        };
        Ok(Some(match self.quantifier()? {
            Some((Count { max: Some(0), .. }, _)) => Node::sequence(Vec::new()),
            Some((count, greed)) => Node::new(Kind::Repeat(Box::new(atom), count), greed),
            None => atom,
        }))
    }

    fn quantifier(&mut self) -> Result<Option<(Count, Option<Greed>)>> {
        self.skip_blanks();
        let (count, has_greed) = if self.skip("*") {
            (Count::ANY, true)
        } else if self.skip("+") {
            (Count { min: 1, max: None }, true)
        } else if self.skip("?") {
            (Count { min: 0, max: Some(1) }, true)
        } else if matches!(self.rest.as_bytes(), [b'{', b'0'..=b'9', ..]) {
            self.bounds()?
        } else {
            return Ok(None);
        };
        let greed = if self.skip("?") { Greed::Shortest } else { Greed::Longest };
        Ok(Some((count, has_greed.then_some(greed))))
    }

    /// Also gives whether there is a comma. Without one, the atom keeps its own greed.
    fn bounds(&mut self) -> Result<(Count, bool)> {
        let malformed = || invalid("invalid repetition count(s)");
        let bounds = self.until("}").ok_or_else(|| invalid("braces {} not balanced"))?;
        let bound = |digits: &str| {
            let digits = if self.options.ignores_space { digits.trim() } else { digits };
            let bound = digits.parse().ok().filter(|_| !digits.starts_with('+'));
            bound.filter(|&bound: &u32| bound <= MAX_COUNT).ok_or_else(malformed)
        };
        let (min, max) = bounds[1..].split_once(',').unwrap_or((&bounds[1..], &bounds[1..]));
        let (min, max) = (bound(min)?, (!max.is_empty()).then(|| bound(max)).transpose()?);
        match max.is_some_and(|max| max < min) {
            true => Err(malformed()),
            false => Ok((Count { min, max }, bounds.contains(','))),
        }
    }

    fn constraint(&mut self) -> Result<Option<Kind>> {
        let by_line = self.options.anchors_lines;
        let looks = [
            ("^", if by_line { Look::StartLF } else { Look::Start }),
            ("$", if by_line { Look::EndLF } else { Look::End }),
            ("[[:<:]]", Look::WordStartUnicode),
            ("[[:>:]]", Look::WordEndUnicode),
        ];
        if let Some((_, look)) = looks.into_iter().find(|(written, _)| self.skip(written)) {
            return Ok(Some(Kind::Look(look)));
        }
        let opening = ["(?=", "(?!", "(?<=", "(?<!"].into_iter().find(|start| self.skip(start));
        let Some(opening) = opening else { return Ok(None) };
        let was_looking = std::mem::replace(&mut self.is_looking, true);
        let inner = Box::new(self.enclosed()?);
        self.is_looking = was_looking;
        let (is_behind, is_negated) = (opening.contains('<'), opening.contains('!'));
        Ok(Some(Kind::Around { is_behind, is_negated, inner }))
    }

    /// Reads up to a closing bracket.
    fn enclosed(&mut self) -> Result<Node> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(too_complex());
        }
        let inner = self.alternatives()?;
        self.depth -= 1;
        if self.skip(")") { Ok(inner) } else { Err(unbalanced()) }
    }

    fn group(&mut self) -> Result<Node> {
        if self.skip("?:") || self.is_looking {
            return self.enclosed();
        }
        let index = self.groups.len();
        self.groups.push(None);
        let inner = Arc::new(self.enclosed()?);
        self.groups[index] = Some(inner.clone());
        Ok(Node::new(Kind::Group(index + 1, inner), None))
    }

    fn reference(&mut self, group: usize) -> Result<Node> {
        let pattern = self.groups.get(group - 1).cloned().flatten().filter(|_| !self.is_looking);
        let pattern = pattern.ok_or_else(|| invalid("invalid backreference number"))?;
        Ok(match self.quantifier()?.unwrap_or((Count::ONCE, None)) {
            (Count { max: Some(0), .. }, _) => Node::sequence(Vec::new()),
            (count, greed) => Node::new(Kind::Reference { group, count, pattern }, greed),
        })
    }

    fn folded(&self, mut class: ClassUnicode) -> ClassUnicode {
        if self.options.ignores_case {
            class.case_fold_simple();
        }
        class
    }

    fn class(&self, class: ClassUnicode) -> Node {
        Node::new(Kind::Class(self.folded(class)), None)
    }

    fn complement(&self, class: ClassUnicode) -> Node {
        let mut class = self.folded(class);
        if self.options.stops_at_newline {
            class.push(ClassUnicodeRange::new('\n', '\n'));
        }
        class.negate();
        Node::new(Kind::Class(class), None)
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Result<Item> {
        if self.rest.starts_with(|c: char| c.is_ascii_digit()) {
            return self.numbered_escape().ok_or_else(bad_escape);
        }
        let c = self.next().ok_or_else(bad_escape)?;
        let code = match c {
            'A' => return Ok(Item::Look(Look::Start)),
            'Z' => return Ok(Item::Look(Look::End)),
            'm' => return Ok(Item::Look(Look::WordStartUnicode)),
            'M' => return Ok(Item::Look(Look::WordEndUnicode)),
            'y' => return Ok(Item::Look(Look::WordUnicode)),
            'Y' => return Ok(Item::Look(Look::WordUnicodeNegate)),
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => {
                let mut class = named_class(match c {
                    'd' | 'D' => "digit",
                    's' | 'S' => "space",
                    _ => "word",
                })?;
                if c.is_ascii_uppercase() {
                    class.negate();
                }
                return Ok(Item::Class(class));
            }
            'a' => Some(7),
            'b' => Some(8),
            't' => Some(9),
            'n' => Some(10),
            'v' => Some(11),
            'f' => Some(12),
            'r' => Some(13),
            'e' => Some(27),
            'B' => Some('\\'.into()),
            'c' => self.next().map(|c| u32::from(c) & 31),
            'x' => self.number(16, 1, usize::MAX),
            'u' => self.number(16, 4, 4),
            'U' => self.number(16, 8, 8),
            _ => (!c.is_ascii_alphabetic()).then_some(c.into()),
        };
        code.map(Item::Code).ok_or_else(bad_escape)
    }

    /// Digits are octal, unless there is only one or there are that many groups.
    fn numbered_escape(&mut self) -> Option<Item> {
        let start = self.rest;
        let number = self.number(10, 1, usize::MAX).filter(|_| !start.starts_with('0'));
        match number.map(|number| number as usize) {
            Some(group) if group <= self.groups.len().max(9) => Some(Item::Reference(group)),
            _ => {
                self.rest = start;
                // The code must fit in a byte.
                let most = if start.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                self.number(8, 1, most).map(Item::Code)
            }
        }
    }

    /// Reads what follows `[`.
    fn brackets(&mut self) -> Result<Node> {
        let bad_range = || invalid("invalid character range");
        let is_negated = self.skip("^");
        let (mut class, mut is_first) = (ClassUnicode::empty(), true);
        while is_first || !self.skip("]") {
            if !std::mem::take(&mut is_first) && self.is_at_range() {
                return Err(bad_range());
            }
            class.union(&match self.member()? {
                Item::Code(first) if self.is_at_range() && self.skip("-") => match self.member()? {
                    Item::Code(last) if first <= last => between(first, last),
                    _ => return Err(bad_range()),
                },
                Item::Code(code) => between(code, code),
                Item::Class(class) => class,
                Item::Look(_) | Item::Reference(_) => return Err(bad_escape()),
            });
        }
        Ok(if is_negated { self.complement(class) } else { self.class(class) })
    }

    fn is_at_range(&self) -> bool {
        self.rest.starts_with('-') && !self.rest.starts_with("-]")
    }

    fn member(&mut self) -> Result<Item> {
        let unclosed = || invalid("brackets [] not balanced");
        if self.skip("[:") {
            return named_class(self.until(":]").ok_or_else(unclosed)?).map(Item::Class);
        }
        for (start, end) in [("[.", ".]"), ("[=", "=]")] {
            if self.skip(start) {
                return match self.until(end).ok_or_else(unclosed)?.parse::<char>() {
                    Ok(c) => Ok(Item::Code(c.into())),
                    Err(_) => Err(Error::unsupported("a named character in a regular expression")),
                };
            }
        }
        match self.next().ok_or_else(unclosed)? {
            '\\' => self.escape(),
            c => Ok(Item::Code(c.into())),
        }
    }
}
