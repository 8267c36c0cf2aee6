//! Trigonometry in degrees, which is exact at the angles whose answers are round numbers.

use super::math::in_domain;
use super::{Registry, scalar};

pub fn register(r: &mut Registry) {
    scalar!(r, "sind", |angle: f64| -> f64 { in_domain(angle, sine)? });
    scalar!(r, "cosd", |angle: f64| -> f64 { in_domain(angle, cosine)? });
    // Adding zero turns a negative zero into a plain one.
    scalar!(r, "tand", |angle: f64| -> f64 { in_domain(angle, sine)? / cosine(angle) + 0.0 });
    scalar!(r, "cotd", |angle: f64| -> f64 { cosine(angle) / in_domain(angle, sine)? + 0.0 });
    scalar!(r, "asind", |a: f64| -> f64 { in_domain(a, arcsine)? });
    scalar!(r, "acosd", |a: f64| -> f64 {
        if a.abs() == 0.5 { 90.0 - arcsine(a) } else { in_domain(a, f64::acos)?.to_degrees() }
    });
    scalar!(r, "atand", |a: f64| -> f64 { a.atan().to_degrees() });
    scalar!(r, "atan2d", |y: f64, x: f64| -> f64 { y.atan2(x).to_degrees() });
}

fn sine(angle: f64) -> f64 {
    let turn = angle.abs() % 360.0;
    let half_turn = if turn > 180.0 { turn - 180.0 } else { turn };
    let size = match half_turn.min(180.0 - half_turn) {
        30.0 => 0.5,
        acute => acute.to_radians().sin(),
    };
    if (angle < 0.0) == (turn > 180.0) { size } else { -size }
}

fn cosine(angle: f64) -> f64 {
    sine(90.0 - angle.abs() % 360.0) + 0.0
}

fn arcsine(a: f64) -> f64 {
    if a.abs() == 0.5 { a * 60.0 } else { a.asin().to_degrees() }
}
