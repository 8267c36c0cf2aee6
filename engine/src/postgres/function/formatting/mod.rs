//! Functions that write or read text by a template. Names and symbols are the C locale's.
//!
//! | File | Duty |
//! |---|---|
//! | `scanner` | The syntax that date and number templates share |
//! | `date_template`, `number_template` | Compiling a template |
//! | `date_output`, `number_output` | `to_char` |
//! | `date_input`, `number_input` | `to_date`, `to_timestamp` and `to_number` |
//! | `date_parts` | From the parts that were read to a date and a time |
//! | `spelling` | Roman numerals and ordinals |
//! | `format` | `format` |

mod date_input;
mod date_output;
mod date_parts;
mod date_template;
mod format;
mod number_input;
mod number_output;
mod number_template;
mod scanner;
mod spelling;

use date_output::Moment;
use date_template::DateTemplate;
use firesteel_catalog::Result;
use number_output::Number;
use number_template::NumberTemplate;

use super::{Call, Compiled, Registry, Setup, scalar};
use crate::postgres::datetime::{Date, Interval, Timestamp, TimestampTz, Zone};
use crate::postgres::numeric::Numeric;

pub fn register(r: &mut Registry) {
    register_dates(r);
    register_numbers(r);
    r.generic("format", format::typing, format::format).takes_nulls();
}

struct Dates<'a> {
    templates: Compiled<'a, DateTemplate>,
    zone: Zone,
}

impl<'a> Setup<'a> for Dates<'a> {
    fn new(call: &Call<'a>) -> Self {
        Self { templates: Compiled::new(call), zone: call.context.zone() }
    }
}

impl Dates<'_> {
    /// The compiled template, and the session's zone.
    fn get(&mut self, template: &str) -> Result<(&DateTemplate, &Zone)> {
        Ok((self.templates.get(&[template], || DateTemplate::new(template))?, &self.zone))
    }
}

fn register_dates(r: &mut Registry) {
    scalar!(r, "to_char", dates as Dates, |at: Timestamp, template: &str| -> Option<String> {
        date_output::write(dates.get(template)?.0, Moment::local(at))?
    });
    scalar!(r, "to_char", dates as Dates, |at: TimestampTz, template: &str| -> Option<String> {
        let (template, zone) = dates.get(template)?;
        date_output::write(template, Moment::zoned(at, zone)?)?
    });
    scalar!(r, "to_char", dates as Dates, |span: Interval, template: &str| -> Option<String> {
        date_output::write(dates.get(template)?.0, Some(Moment::span(span)))?
    });
    scalar!(r, "timeofday", dates as Dates, || -> Option<String> {
        let (template, zone) = dates.get("Dy Mon DD HH24:MI:SS.US YYYY TZ")?;
        date_output::write(template, Moment::zoned(TimestampTz::now(), zone)?)?
    })
    .volatile();
    scalar!(r, "to_date", dates as Dates, |text: &str, template: &str| -> Date {
        date_input::read(dates.get(template)?.0, text)?.date()?
    });
    scalar!(r, "to_timestamp", dates as Dates, |text: &str, template: &str| -> TimestampTz {
        let (template, zone) = dates.get(template)?;
        date_input::read(template, text)?.instant(zone)?
    });
}

type Numbers<'a> = Compiled<'a, NumberTemplate>;

impl Numbers<'_> {
    fn template(&mut self, template: &str) -> Result<&NumberTemplate> {
        self.get(&[template], || NumberTemplate::new(template))
    }
}

fn register_numbers(r: &mut Registry) {
    macro_rules! to_char {
        ($($ty:ty),*) => {$(
            scalar!(r, "to_char", numbers as Numbers, |value: $ty, template: &str| -> String {
                number_output::write(numbers.template(template)?, Number::from(value))?
            });
        )*};
    }
    to_char!(i32, i64, Numeric, f32, f64);
    scalar!(r, "to_number", numbers as Numbers, |text: &str, template: &str| -> Option<Numeric> {
        match template {
            "" => None,
            _ => Some(number_input::read(numbers.template(template)?, text)?),
        }
    });
}
