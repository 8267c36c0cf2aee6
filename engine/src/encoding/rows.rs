//! A selection of a chunk's rows.

/// Positions in a chunk, ascending.
#[derive(Clone, Copy, Debug)]
pub enum Rows<'a> {
    Range { start: usize, end: usize },
    List(&'a [u16]),
}

impl<'a> Rows<'a> {
    pub fn all(rows: usize) -> Self {
        Self::Range { start: 0, end: rows }
    }

    /// A list with no gaps becomes a range, which kernels read without gathering.
    pub fn of(list: &'a [u16]) -> Self {
        match (list.first(), list.last()) {
            (Some(&first), Some(&last)) if usize::from(last - first) + 1 == list.len() => {
                Self::Range { start: first.into(), end: usize::from(last) + 1 }
            }
            _ => Self::List(list),
        }
    }

    pub fn len(self) -> usize {
        match self {
            Self::Range { start, end } => end - start,
            Self::List(list) => list.len(),
        }
    }

    /// Splits into parts of at most `size` rows.
    pub fn pieces(self, size: usize) -> impl Iterator<Item = Self> {
        (0..self.len()).step_by(size).map(move |first| {
            let last = self.len().min(first + size);
            match self {
                Self::Range { start, .. } => {
                    Self::Range { start: start + first, end: start + last }
                }
                Self::List(list) => Self::of(&list[first..last]),
            }
        })
    }

    #[inline]
    pub fn get(self, index: usize) -> usize {
        match self {
            Self::Range { start, .. } => start + index,
            Self::List(list) => list[index].into(),
        }
    }

    /// Converts the selected ones of `values`.
    #[inline]
    pub fn map<T: Copy, U>(self, values: &[T], convert: impl Fn(T) -> U) -> Vec<U> {
        match self {
            Self::Range { start, end } => {
                values[start..end].iter().map(|&value| convert(value)).collect()
            }
            Self::List(list) => list.iter().map(|&row| convert(values[usize::from(row)])).collect(),
        }
    }
}
