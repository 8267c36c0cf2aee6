//! The proleptic Gregorian calendar.

pub const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

pub const WEEKDAYS: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The calendar repeats every 400 years.
pub const DAYS_PER_CYCLE: i64 = 146_097;
/// Days from 0000-03-01 to 1970. Counting years from March puts the leap day last.
const MARCH_EPOCH_DAYS: i64 = 719_468;

/// A day by name. Year 0 is 1 BC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

/// It has no branch, as the months of a column are hard to predict.
#[inline]
pub fn days_in_month(year: i64, month: i64) -> i64 {
    const DAYS: [u8; 16] = [31, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 31, 31];
    let is_leap = (year % 4 == 0) & ((year % 25 != 0) | (year % 16 == 0));
    i64::from(DAYS[month as usize % 16]) + i64::from(is_leap & (month == 2))
}

impl Civil {
    pub fn new(year: i64, month: i64, day: i64) -> Self {
        Self { year, month, day }
    }

    #[inline]
    pub fn is_valid(self) -> bool {
        self.year.abs() < 1 << 31
            && (1..=12).contains(&self.month)
            && (1..=days_in_month(self.year, self.month)).contains(&self.day)
    }

    pub fn from_days(days: i64) -> Self {
        let quarter_days = 4 * (days + MARCH_EPOCH_DAYS) + 3;
        let century = quarter_days.div_euclid(DAYS_PER_CYCLE);
        let within_century = quarter_days.rem_euclid(DAYS_PER_CYCLE) | 3;
        let (year, day_of_year) = (within_century / 1461, within_century % 1461 / 4);
        let from_march = (5 * day_of_year + 2) / 153;
        Self {
            year: century * 100 + year + i64::from(from_march >= 10),
            month: (from_march + 2) % 12 + 1,
            day: day_of_year - (153 * from_march + 2) / 5 + 1,
        }
    }

    /// Days since 1970.
    #[inline]
    pub fn days(self) -> i64 {
        let year = self.year - i64::from(self.month < 3);
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        year * 365 + leap_days + day_of_year - MARCH_EPOCH_DAYS
    }

    pub fn plus_months(self, months: i64) -> Self {
        let months = self.year * 12 + self.month - 1 + months;
        let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
        Self { year, month, day: self.day.min(days_in_month(year, month)) }
    }

    /// The year as people write it, and whether it is BC.
    pub fn era_year(self) -> (i64, bool) {
        if self.year > 0 { (self.year, false) } else { (1 - self.year, true) }
    }

    /// Sunday is 0.
    pub fn weekday(self) -> i64 {
        (self.days() + 4).rem_euclid(7)
    }

    /// Monday is 1 and Sunday 7.
    pub fn iso_weekday(self) -> i64 {
        (self.weekday() + 6) % 7 + 1
    }

    pub fn day_of_year(self) -> i64 {
        self.days() - Self::new(self.year, 1, 1).days() + 1
    }

    /// The ISO year and week, which are those of the week's Thursday.
    pub fn iso_week(self) -> (i64, i64) {
        let thursday = Self::from_days(self.days() + 4 - self.iso_weekday());
        (thursday.year, (thursday.day_of_year() - 1) / 7 + 1)
    }
}
