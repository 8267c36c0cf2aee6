//! Templates for numbers.

use firesteel_catalog::{Result, bail};

use super::scanner::{Case, Scanner};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Symbol {
    /// `9`: a digit, or padding where it would be a needless zero.
    Digit,
    /// `0`.
    Zero,
    Point,
    Group,
    Currency,
    /// `S`: a sign that stays next to the digits.
    AnchoredSign,
    /// `MI`.
    Minus,
    /// `PL`.
    Plus,
    /// `SG`.
    Sign,
    /// `PR`.
    Brackets,
    Roman,
    Ordinal,
    /// `V`: multiplies by ten for each digit after it.
    Shift,
    Exponent,
    /// `FM`: no padding.
    Compact,
    /// PostgreSQL accepts these, and they do nothing.
    Ignored,
}

/// A keyword comes before any shorter one that it starts with.
const KEYWORDS: &[(&str, Symbol)] = &[
    ("9", Symbol::Digit),
    ("0", Symbol::Zero),
    (".", Symbol::Point),
    (",", Symbol::Group),
    ("B", Symbol::Ignored),
    ("C", Symbol::Ignored),
    ("D", Symbol::Point),
    ("EEEE", Symbol::Exponent),
    ("FM", Symbol::Compact),
    ("G", Symbol::Group),
    ("L", Symbol::Currency),
    ("MI", Symbol::Minus),
    ("PL", Symbol::Plus),
    ("PR", Symbol::Brackets),
    ("RN", Symbol::Roman),
    ("SG", Symbol::Sign),
    ("SP", Symbol::Ignored),
    ("S", Symbol::AnchoredSign),
    ("TH", Symbol::Ordinal),
    ("V", Symbol::Shift),
];

pub enum Item {
    Symbol(Symbol, Case),
    Text(char),
}

#[derive(Default)]
pub struct NumberTemplate {
    pub items: Vec<Item>,
    /// Digits before the point, with those after `V`.
    pub whole_digits: usize,
    pub fraction_digits: usize,
    /// The power of ten that `V` multiplies by.
    pub shift: usize,
    /// How many digits stand before the first `0`, if that is before the point.
    pub first_zero: Option<usize>,
    /// How many digits there are up to and with the last `0`.
    pub last_zero: usize,
    /// How many digits stand before `S`. PostgreSQL leaves out those after `V`.
    sign_position: usize,
    /// A bit for each symbol that occurs.
    symbols: u32,
}

impl NumberTemplate {
    pub fn new(source: &str) -> Result<Self> {
        let (mut scanner, mut template) = (Scanner::new(source)?, Self::default());
        while !scanner.is_done() {
            match scanner.any_of(KEYWORDS) {
                Some((name, symbol, case)) => {
                    template.check_can_follow(name, symbol)?;
                    template.add(symbol, case);
                }
                None => scanner.literal(|c, _| template.items.push(Item::Text(c))),
            }
        }
        Ok(template)
    }

    pub fn has(&self, symbol: Symbol) -> bool {
        self.symbols & 1 << symbol as u32 != 0
    }

    /// Whether `S` stands before the number. Anywhere among the whole digits counts as before.
    pub fn has_leading_sign(&self) -> bool {
        self.has(Symbol::AnchoredSign) && self.sign_position < self.whole_digits
    }

    fn check_can_follow(&self, name: &str, symbol: Symbol) -> Result<()> {
        use Symbol::*;
        let excluded: &[Symbol] = match symbol {
            Digit | Zero => &[Brackets],
            Point => &[Point, Shift],
            Shift => &[Point],
            AnchoredSign => &[AnchoredSign, Minus, Plus, Sign, Brackets],
            Brackets => &[AnchoredSign, Minus, Plus, Sign],
            Minus | Plus | Sign => &[AnchoredSign],
            Exponent => &[Compact, AnchoredSign, Minus, Plus, Sign, Brackets, Roman, Shift],
            _ => &[],
        };
        let excludes = |earlier| earlier == Exponent || excluded.contains(&earlier);
        match KEYWORDS.iter().find(|&&(_, earlier)| self.has(earlier) && excludes(earlier)) {
            Some((earlier, _)) => {
                bail!(SYNTAX_ERROR, "\"{name}\" cannot follow \"{earlier}\" in a number template")
            }
            None => Ok(()),
        }
    }

    fn add(&mut self, symbol: Symbol, case: Case) {
        let digits = self.whole_digits + self.fraction_digits;
        match symbol {
            Symbol::Digit | Symbol::Zero if self.has(Symbol::Point) => self.fraction_digits += 1,
            Symbol::Digit => {
                self.whole_digits += 1;
                self.shift += usize::from(self.has(Symbol::Shift));
            }
            Symbol::Zero => {
                self.whole_digits += 1;
                self.first_zero.get_or_insert(digits - self.shift);
            }
            Symbol::AnchoredSign => self.sign_position = digits - self.shift,
            _ => {}
        }
        if symbol == Symbol::Zero {
            self.last_zero = digits + 1;
        }
        self.symbols |= 1 << symbol as u32;
        self.items.push(Item::Symbol(symbol, case));
    }
}
