//! Random values. The generator is PostgreSQL's, so a seed gives the same values as there.

use std::f64::consts::TAU;

use arrow::array::ArrayRef;
use firesteel_catalog::{Result, Type, bail};
use parking_lot::MutexGuard;
use rand::seq::SliceRandom;
use rand_xoshiro::Xoroshiro128StarStar;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use super::arrays::{INT, Lists, Slot, assemble, typing};
use super::{Call, Registry, Setup, scalar};
use crate::postgres::context::Context;
use crate::postgres::value::build;

/// How many steps a random fraction has between 0 and 1.
const FRACTION_STEPS: f64 = (1u64 << 52) as f64;

pub fn register(r: &mut Registry) {
    scalar!(r, "random", random as Random, || -> f64 { random.fraction() }).volatile();
    scalar!(r, "setseed", context as &Context, |seed: f64| -> &str {
        if !(-1.0..=1.0).contains(&seed) {
            bail!(INVALID_PARAMETER_VALUE, "the seed {seed} is not between -1 and 1");
        }
        let seed = (seed * (FRACTION_STEPS - 1.0)) as i64;
        *context.seeded.lock() = Some(SeedableRng::seed_from_u64(seed as u64));
        ""
    })
    .volatile();
    let normal = r.fixed("random_normal", &[Type::FLOAT8; 2], Type::FLOAT8, normal);
    normal.named_parameters = &[("mean", "0"), ("stddev", "1")];
    normal.volatile();
    r.generic("array_shuffle", |types| typing(types, &[Slot::Array], 1, Slot::Array), sample)
        .volatile();
    r.generic("array_sample", |types| typing(types, &[Slot::Array, INT], 2, Slot::Array), sample)
        .volatile();
}

/// Without a seed each batch has a generator of its own, so that threads do not wait for one.
struct Random<'a> {
    seeded: Option<MutexGuard<'a, Option<Xoroshiro128StarStar>>>,
    own: Xoroshiro128StarStar,
}

impl<'a> Setup<'a> for Random<'a> {
    fn new(call: &Call<'a>) -> Self {
        let seeded = Some(call.context.seeded.lock()).filter(|seeded| seeded.is_some());
        Self { seeded, own: SeedableRng::seed_from_u64(rand::random()) }
    }
}

impl Random<'_> {
    fn bits(&mut self) -> u64 {
        self.seeded.as_mut().and_then(|seeded| seeded.as_mut()).unwrap_or(&mut self.own).next_u64()
    }

    fn fraction(&mut self) -> f64 {
        (self.bits() >> 12) as f64 / FRACTION_STEPS
    }
}

/// By the transform of Box and Muller.
fn normal(call: &Call) -> Result<ArrayRef> {
    let (means, deviations) = (call.reader::<f64>(0)?, call.reader::<f64>(1)?);
    let mut random = Random::new(call);
    build(call.rows, |row| {
        Ok(means.get(row).zip(deviations.get(row)).map(|(mean, deviation)| {
            let radius = (-2.0 * (1.0 - random.fraction()).ln()).sqrt();
            deviation * (radius * (TAU * (1.0 - random.fraction())).sin()) + mean
        }))
    })
}

/// Some elements of each array, or all of them, in a random order. As in PostgreSQL, the seed
/// plays no part.
fn sample(call: &Call) -> Result<ArrayRef> {
    let (lists, counts) = (Lists::new(call, 0)?, call.reader::<i32>(1).ok());
    assemble(call, &[lists.elements], |row| {
        let Some(range) = lists.get(row) else { return Ok(None) };
        let length = range.len();
        let count = match counts.as_ref().map(|counts| counts.get(row)) {
            None => length,
            Some(None) => return Ok(None),
            Some(Some(count)) if (0..=length as i32).contains(&count) => count as usize,
            _ => bail!(INVALID_PARAMETER_VALUE, "sample size must be between 0 and {length}"),
        };
        let mut picks: Vec<_> = range.map(|position| (0, position)).collect();
        picks.shuffle(&mut rand::rng());
        picks.truncate(count);
        Ok(Some(picks))
    })
}
