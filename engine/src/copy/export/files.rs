//! The files of an export, in each format.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, RecordBatch};
use datafusion::parquet::basic::Compression;
use firesteel_catalog::store::{Staged, Stores};
use firesteel_catalog::{
    Base, Column, Definition, Error, Location, MAX_PRECISION, Modifier, Result, Type, bail,
    partition_name,
};
use itertools::Itertools;
use tempfile::TempPath;
use uuid::Uuid;

use super::Export;
use crate::copy::Options;
use crate::copy::unload::Unloader;
use crate::postgres::cast::cast;
use crate::postgres::coercion::Coercion;
use crate::postgres::context::Context;
use crate::postgres::json;
use crate::postgres::output::json_writer;
use crate::storage::output::{
    Encoder, FileKind, OpenFile, Route, RowGroup, TARGET_FILE_BYTES, escaped_value,
};

/// What Spark takes a `numeric` without a precision for.
const UNLIMITED_NUMERIC: Modifier = Modifier::Decimal(MAX_PRECISION, 18);

#[derive(Clone, Copy)]
pub enum Packing {
    None,
    Gzip,
    Zstd,
}

fn unknown_compression(name: &str) -> Error {
    Error::unsupported(format_args!("{name} compression for this format"))
}

impl Packing {
    pub fn named(name: Option<&str>) -> Result<Self> {
        match name {
            None | Some("none") => Ok(Self::None),
            Some("gzip") => Ok(Self::Gzip),
            Some("zstd") => Ok(Self::Zstd),
            Some(other) => Err(unknown_compression(other)),
        }
    }

    /// Both formats let whole streams follow each other, so threads can share one file's work.
    fn pack(self, text: Vec<u8>) -> Result<Vec<u8>> {
        Ok(match self {
            Self::None => text,
            Self::Gzip => {
                let mut packed =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                packed.write_all(&text).and_then(|()| packed.finish())?
            }
            Self::Zstd => zstd::bulk::compress(&text, zstd::DEFAULT_COMPRESSION_LEVEL)?,
        })
    }

    fn extension(self) -> &'static str {
        ["", ".gz", ".zst"][self as usize]
    }
}

pub enum Form {
    /// With the type in which each column is written.
    Parquet(Box<Encoder>, Vec<Type>, Arc<Context>),
    Json(Packing, Arc<Context>),
    Lines(Packing, Unloader),
}

impl Form {
    pub fn parquet(
        columns: &[Column],
        compression: Option<&str>,
        context: Arc<Context>,
    ) -> Result<Self> {
        let compression = match compression {
            None | Some("snappy") => Compression::SNAPPY,
            Some("none" | "uncompressed") => Compression::UNCOMPRESSED,
            Some("gzip") => Compression::GZIP(Default::default()),
            Some("zstd") => Compression::ZSTD(Default::default()),
            Some(other) => return Err(unknown_compression(other)),
        };
        let mut ids = Definition::default();
        let stored = |Column { name, ty, .. }: &Column| {
            let mut ty = *ty;
            if ty.base == Base::Numeric && ty.element().decimal().is_none() {
                context.notice(format!(
                    "column \"{name}\" is written as numeric(38,18); a cast chooses another scale"
                ));
                ty = ty.with(UNLIMITED_NUMERIC);
            }
            Column { id: ids.new_column_id(), ..Column::new(name, ty) }
        };
        let columns: Arc<[Column]> = columns.iter().map(stored).collect();
        let types = columns.iter().map(|own| own.ty).collect();
        Ok(Self::Parquet(Box::new(Encoder::new(columns, compression)?), types, context))
    }

    pub fn lines(options: Options, packing: Packing, context: Arc<Context>) -> Self {
        Self::Lines(packing, Unloader::new(options, context))
    }
}

fn write_objects(
    batch: &RecordBatch,
    columns: &[Column],
    context: &Context,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut members = Vec::new();
    for (place, (values, column)) in batch.columns().iter().zip(columns).enumerate() {
        let key = format!("{}{}:", if place == 0 { "" } else { "," }, json::quote(&column.name));
        members.push((
            key,
            values.nulls(),
            json_writer(values, column.ty, context)?,
            column.ty.base == Base::Json,
        ));
    }
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for (key, nulls, write, may_have_lines) in &members {
            out.extend_from_slice(key.as_bytes());
            let start = out.len();
            match nulls {
                Some(nulls) if nulls.is_null(row) => out.extend_from_slice(b"null"),
                _ => write(row, out),
            }
            if *may_have_lines {
                out[start..]
                    .iter_mut()
                    .filter(|byte| matches!(byte, b'\n' | b'\r'))
                    .for_each(|byte| *byte = b' ');
            }
        }
        out.extend_from_slice(b"}\n");
    }
    Ok(())
}

pub struct Parts {
    export: Arc<Export>,
    form: Form,
    /// The positions of the columns that go in the files, and those columns.
    kept: (Vec<usize>, Vec<Column>),
    has_size_limit: bool,
    stores: Arc<Stores>,
    /// In each file's name, so that no two exports share one.
    stamp: String,
    opened: AtomicUsize,
}

pub enum Group {
    Parquet(RowGroup),
    Text(Vec<u8>),
}

pub struct Part {
    draft: TempPath,
    target: Location,
    parquet: Option<OpenFile>,
}

impl Part {
    /// Gives the file's new size. It is not kept open, as thousands may be under way.
    fn append_text(&self, text: &[u8]) -> Result<u64> {
        let mut file = File::options().append(true).open(&self.draft)?;
        Ok(file.write_all(text).and_then(|()| file.metadata())?.len())
    }
}

impl Parts {
    pub fn new(
        export: Arc<Export>,
        form: Form,
        kept: (Vec<usize>, Vec<Column>),
        has_size_limit: bool,
        stores: Arc<Stores>,
    ) -> Self {
        let (stamp, has_size_limit) =
            (Uuid::new_v4().simple().to_string(), has_size_limit && export.is_folder);
        Self { export, form, kept, has_size_limit, stores, stamp, opened: 0.into() }
    }

    fn target(&self, route: &Route) -> Result<Location> {
        let Export { location, partition_by, format, .. } = &*self.export;
        let mut path = String::new();
        for (column, value) in partition_by.iter().zip(&route.partition) {
            let escaped = escaped_value(value.as_deref());
            if escaped.contains('~') {
                bail!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "a value of \"{column}\" is too long for the name of a folder"
                );
            }
            path += &format!("{}={escaped}/", partition_name(column));
        }
        let packing = match self.form {
            Form::Parquet(..) => "",
            Form::Json(packing, _) | Form::Lines(packing, _) => packing.extension(),
        };
        Ok(location.join(&format!(
            "{path}part-{:05}-{}.{format}{packing}",
            self.opened.fetch_add(1, Relaxed),
            self.stamp
        )))
    }
}

impl FileKind for Parts {
    type Group = Group;
    type Open = Part;
    type Done = Staged;

    fn encode(&self, batches: &[RecordBatch]) -> Result<Group> {
        let ((kept, columns), mut text) = (&self.kept, Vec::new());
        let batches: Vec<_> = batches.iter().map(|own| own.project(kept)).try_collect()?;
        let packing = match &self.form {
            Form::Parquet(encoder, types, context) => {
                let converted = |batch: &RecordBatch| {
                    let convert = |(place, column): (usize, &Column)| {
                        let values = cast(
                            batch.column(place),
                            column.ty,
                            types[place],
                            Coercion::Assignment,
                            context,
                        );
                        values.map(|own| (column.name.clone(), own)).map_err(|error| {
                            error.about(format_args!("column \"{}\"", column.name))
                        })
                    };
                    Ok(RecordBatch::try_from_iter(
                        columns.iter().enumerate().map(convert).collect::<Result<Vec<_>>>()?,
                    )?)
                };
                return encoder
                    .encode(&batches.iter().map(converted).collect::<Result<Vec<_>>>()?)
                    .map(Group::Parquet);
            }
            Form::Json(packing, context) => batches
                .iter()
                .try_for_each(|own| write_objects(own, columns, context, &mut text))
                .map(|()| packing),
            Form::Lines(packing, lines) => batches
                .iter()
                .try_for_each(|own| lines.rows(own, columns)?.write_all(&mut text))
                .map(|()| packing),
        };
        packing?.pack(text).map(Group::Text)
    }

    fn open(&self, route: &Route) -> Result<Part> {
        let Export { location, is_folder, .. } = &*self.export;
        let target = if *is_folder { self.target(route)? } else { location.clone() };
        let folder = location.parent().filter(|_| !is_folder).unwrap_or_else(|| location.clone());
        let mut part = Part {
            draft: self.stores.draft(&folder).map_err(|error| target.error(error))?,
            target,
            parquet: None,
        };
        let mut start = Vec::new();
        match &self.form {
            Form::Parquet(encoder, ..) => {
                part.parquet = Some(OpenFile::new(part.draft.to_path_buf(), encoder)?)
            }
            Form::Json(packing, _) => _ = part.append_text(&packing.pack(start)?)?,
            Form::Lines(packing, lines) => {
                lines.header(&self.kept.1).map_or(Ok(()), |header| header.write_all(&mut start))?;
                part.append_text(&packing.pack(start)?)?;
            }
        }
        Ok(part)
    }

    fn append(&self, part: &mut Part, group: Group) -> Result<bool> {
        let bytes = match (group, &mut part.parquet) {
            (Group::Parquet(group), Some(file)) => file.append(group).map(|()| file.bytes()),
            (Group::Text(text), None) => part.append_text(&text),
            _ => Err(Error::internal("an export has two formats")),
        };
        Ok(bytes.map_err(|error| part.target.error(error))? >= TARGET_FILE_BYTES
            && self.has_size_limit)
    }

    fn finish(&self, Part { draft, target, parquet }: Part) -> Result<Staged> {
        parquet.map(OpenFile::finish).transpose().map_err(|error| target.error(error))?;
        self.stores.stage(draft, target)
    }
}
