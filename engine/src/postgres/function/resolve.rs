//! Picks among the overloads of a function or operator, by the rules of chapter 10 of
//! PostgreSQL's manual.

use firesteel_catalog::{Base, Category, Type};

use super::{Function, Signature};
use crate::postgres::coercion::{is_implicit, is_preferred};

pub enum Resolution<T> {
    Found(T),
    Ambiguous,
    Missing,
}

/// An overload, with the types that its arguments must be converted to and its result's.
pub type Candidate = (&'static Function, Vec<Type>, Type);

pub fn resolve(
    overloads: &'static [Function],
    arguments: &[Type],
    is_operator: bool,
) -> Resolution<Candidate> {
    let typed = |function: &'static Function| {
        let (parameters, result) = match &function.signature {
            Signature::Fixed(parameters, result) => (parameters.clone(), *result),
            Signature::Generic(typing) => typing(arguments)?,
            Signature::Internal => return None,
        };
        let fits = parameters.len() == arguments.len()
            && arguments.iter().zip(&parameters).all(|(&from, &to)| is_implicit(from, to));
        fits.then_some((function, parameters, result))
    };
    let mut candidates: Vec<Candidate> = overloads.iter().filter_map(typed).collect();
    let is_unknown = |ty: &Type| ty.is(Base::Unknown);
    let count = |candidate: &Candidate, test: &dyn Fn(Type, Type) -> bool| {
        let pairs = arguments.iter().zip(&candidate.1);
        pairs.filter(|&(from, to)| test(from.unmodified(), to.unmodified())).count()
    };
    let known = arguments.iter().find(|ty| !is_unknown(ty)).map(|ty| ty.unmodified());
    if is_operator && arguments.iter().any(is_unknown) {
        // An untyped operand is first taken to be like the other.
        keep_best(&mut candidates, |found| count(found, &|_, to| Some(to) == known) == 2);
    }
    keep_best(&mut candidates, |found| count(found, &|from, to| from == to));
    keep_best(&mut candidates, |found| {
        count(found, &|from, to| from == to || is_preferred(to) && from.category() == to.category())
    });
    for position in (0..arguments.len()).filter(|&position| is_unknown(&arguments[position])) {
        keep_best(&mut candidates, |found| found.1[position].category() == Category::String);
        if candidates
            .windows(2)
            .all(|pair| pair[0].1[position].category() == pair[1].1[position].category())
        {
            keep_best(&mut candidates, |found| is_preferred(found.1[position]));
        }
    }
    if let Some(known) = known {
        keep_best(&mut candidates, |found| found.1.iter().all(|&to| is_implicit(known, to)));
    }
    // Only now can a generic overload be even with another, and then it fits more closely.
    keep_best(&mut candidates, |found| matches!(found.0.signature, Signature::Generic(_)));
    match candidates.pop() {
        Some(only) if candidates.is_empty() => Resolution::Found(only),
        Some(_) => Resolution::Ambiguous,
        None => Resolution::Missing,
    }
}

fn keep_best<S: Ord>(candidates: &mut Vec<Candidate>, score: impl Fn(&Candidate) -> S) {
    let best = candidates.iter().map(&score).max();
    candidates.retain(|candidate| Some(score(candidate)) == best);
}
