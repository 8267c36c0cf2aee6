//! One column of one row group, read a chunk at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, TimeUnit};
use arrow::util::bit_chunk_iterator::UnalignedBitChunk;
use bytes::{Buf, Bytes};
use datafusion::parquet::basic::{Encoding, Type as Physical};
use datafusion::parquet::column::page::{Page, PageReader};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion::parquet::file::statistics::Statistics;
use firesteel_catalog::store::Reader;
use firesteel_catalog::{Base, Result, Type};

use super::bloom;
use super::hybrid::Hybrid;
use super::values::{Decoder, Number, Numbers, Texts};
use crate::encoding::{CHUNK_ROWS, EncodedColumn};
use crate::storage::parquet::damaged;

/// A chunk of longer values would take too much memory, and could outgrow 32-bit offsets.
const MAX_BYTES_PER_ROW: i64 = 1024;
/// Any decimal of this many digits fits 64 bits.
const MAX_DIGITS: u8 = 18;

enum PageValues {
    Codes(Hybrid),
    Plain(Bytes),
}

struct DataPage {
    rows_left: usize,
    /// Whether each row has a value, if any may not.
    presence: Option<Hybrid>,
    values: PageValues,
}

pub struct ColumnPages {
    file: Arc<Reader>,
    stored: ColumnChunkMetaData,
    pages: SerializedPageReader<Reader>,
    is_optional: bool,
    page: DataPage,
    next_row: usize,
    codes: Vec<u32>,
    decoder: Box<dyn Decoder>,
}

/// `read_as` is the type that Arrow's reader would give.
fn decoder(stored: &ColumnChunkMetaData, read_as: &DataType, ty: Type) -> Option<Box<dyn Decoder>> {
    use DataType as D;
    let is_decimal = ty.decimal().is_some_and(|(digits, _)| digits <= MAX_DIGITS);
    let width = stored.column_descr().type_length();
    let form = match (stored.column_type(), read_as) {
        (Physical::INT32, D::Int8 | D::Int16 | D::Int32 | D::Date32) => Number::Int32,
        (Physical::INT64, D::Int64 | D::Timestamp(TimeUnit::Microsecond, _)) => Number::Int64,
        (Physical::INT32, _) if is_decimal => Number::Int32,
        (Physical::INT64, _) if is_decimal => Number::Int64,
        (Physical::FIXED_LEN_BYTE_ARRAY, _) if is_decimal && (1..=16).contains(&width) => {
            Number::BigEndian(width as usize)
        }
        (Physical::FLOAT, D::Float32) => Number::Float32,
        (Physical::DOUBLE, D::Float64) => Number::Float64,
        (Physical::BYTE_ARRAY, D::Utf8View) if !matches!(ty.base, Base::Jsonb | Base::Numeric) => {
            let most = stored.num_values().max(CHUNK_ROWS as i64).saturating_mul(MAX_BYTES_PER_ROW);
            let is_short = stored.uncompressed_size() <= most.min(i32::MAX.into());
            return is_short.then(|| Box::new(Texts::new()) as _);
        }
        _ => return None,
    };
    Some(Box::new(Numbers::new(form)))
}

fn has_usual_encodings(stored: &ColumnChunkMetaData) -> bool {
    #[expect(deprecated, reason = "writers still name it for levels that take no bytes")]
    let is_usual = |encoding| match encoding {
        Encoding::PLAIN | Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY | Encoding::RLE => {
            true
        }
        Encoding::BIT_PACKED => {
            stored.column_descr().max_def_level() == 0
                || stored.encodings().any(|other| other == Encoding::RLE)
        }
        _ => false,
    };
    stored.encodings().all(is_usual)
}

impl ColumnPages {
    /// Gives nothing for a column that only Arrow's reader can decode as `ty`.
    pub fn open(
        file: &Arc<Reader>,
        stored: &ColumnChunkMetaData,
        read_as: &DataType,
        ty: Type,
    ) -> Result<Option<Self>> {
        let column = stored.column_descr();
        let is_flat = column.max_rep_level() == 0 && column.max_def_level() <= 1;
        let decoder =
            decoder(stored, read_as, ty).filter(|_| is_flat && has_usual_encodings(stored));
        let Some(decoder) = decoder else { return Ok(None) };
        let rows = usize::try_from(stored.num_values()).map_err(damaged)?;
        Ok(Some(Self {
            file: file.clone(),
            stored: stored.clone(),
            pages: SerializedPageReader::new(file.clone(), stored, rows, None).map_err(damaged)?,
            is_optional: column.max_def_level() == 1,
            page: DataPage {
                rows_left: 0,
                presence: None,
                values: PageValues::Plain(Bytes::new()),
            },
            next_row: 0,
            codes: Vec::new(),
            decoder,
        }))
    }

    /// The least and greatest of its integers, if the footer has them.
    pub fn bounds(&self) -> Option<(i64, i64)> {
        match self.stored.statistics()? {
            Statistics::Int32(own) => Some(((*own.min_opt()?).into(), (*own.max_opt()?).into())),
            Statistics::Int64(own) => Some((*own.min_opt()?, *own.max_opt()?)),
            _ => None,
        }
    }

    pub fn lacks_all(&self, values: &ArrayRef) -> bool {
        bloom::lacks_all(&self.file, &self.stored, values)
    }

    /// `rows` may not start before the end of those last read.
    pub fn read(&mut self, rows: Range<usize>) -> Result<EncodedColumn> {
        self.skip_pages_before(rows.start)?;
        while self.next_row < rows.start {
            self.decode(CHUNK_ROWS.min(rows.start - self.next_row))?;
        }
        self.decode(rows.len())
    }

    /// They are neither read nor decompressed.
    fn skip_pages_before(&mut self, row: usize) -> Result<()> {
        if self.next_row + self.page.rows_left > row {
            return Ok(());
        }
        self.next_row += std::mem::take(&mut self.page.rows_left);
        while self.next_row < row
            && let Some(page) = self.pages.peek_next_page().map_err(damaged)?
        {
            match page.num_levels.filter(|&rows| rows <= row - self.next_row) {
                _ if page.is_dict => self.read_page()?,
                Some(rows) => {
                    self.pages.skip_next_page().map_err(damaged)?;
                    self.next_row += rows;
                }
                None => break,
            }
        }
        Ok(())
    }

    fn read_page(&mut self) -> Result<()> {
        let page = self.pages.get_next_page().map_err(damaged)?;
        let page = page.ok_or_else(|| damaged("a column has too few rows"))?;
        let (mut data, count) = (page.buffer().clone(), page.num_values() as usize);
        let level_bytes = match page {
            Page::DictionaryPage { .. } => return self.decoder.set_dictionary(data, count),
            Page::DataPage { .. } if !self.is_optional => 0..0,
            Page::DataPage { def_level_encoding: Encoding::RLE, .. } => {
                0..data.try_get_u32_le().map_err(damaged)? as usize
            }
            Page::DataPage { .. } => return Err(damaged("a page has an unlisted encoding")),
            Page::DataPageV2 {
                rep_levels_byte_len: start, def_levels_byte_len: length, ..
            } => start as usize..start as usize + length as usize,
        };
        if level_bytes.end > data.len() {
            return Err(damaged("a page ends early"));
        }
        let levels = data.split_to(level_bytes.end).slice(level_bytes);
        let values = match page.encoding() {
            Encoding::PLAIN => PageValues::Plain(data),
            Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY => {
                // A page of NULLs may not give a width.
                let width = data.try_get_u8().unwrap_or(1);
                PageValues::Codes(Hybrid::new(data, width)?)
            }
            _ => return Err(damaged("a page has an unlisted encoding")),
        };
        let presence = self.is_optional.then(|| Hybrid::new(levels, 1)).transpose()?;
        self.page = DataPage { rows_left: count, presence, values };
        Ok(())
    }

    fn decode(&mut self, rows: usize) -> Result<EncodedColumn> {
        let (mut flags, end) = (BooleanBufferBuilder::new(rows), self.next_row + rows);
        self.codes.clear();
        while self.next_row < end {
            while self.page.rows_left == 0 {
                self.read_page()?;
            }
            let length = self.page.rows_left.min(end - self.next_row);
            let mut count = length;
            if let Some(presence) = &mut self.page.presence {
                presence.read_flags(length, &mut flags)?;
                count = UnalignedBitChunk::new(flags.as_slice(), flags.len() - length, length)
                    .count_ones();
            }
            match &mut self.page.values {
                PageValues::Codes(codes) => codes.read(count, &mut self.codes)?,
                PageValues::Plain(page) => {
                    self.decoder.add_plain(&self.codes, page, count)?;
                    self.codes.clear();
                }
            }
            self.page.rows_left -= length;
            self.next_row += length;
        }
        let nulls = Some(NullBuffer::new(flags.finish())).filter(|nulls| nulls.null_count() > 0);
        let values = self.decoder.finish(&self.codes, nulls.as_ref())?;
        Ok(EncodedColumn { values, nulls, bounds: None })
    }
}
