//! COPY TO a location: one file, or a folder of them.
//!
//! Every file is written and stored out of sight. Only when all are does `publish` show them.

mod files;
mod publish;

use std::sync::Arc;

use firesteel_catalog::store::Staged;
use firesteel_catalog::{Column, Error, FileFormat, Location, Result, bail};
use itertools::Itertools;

use super::options::{Given, Header};
use super::{Options, chosen_columns};
use crate::connection::Rows;
use crate::engine::Shared;
use crate::exec::Executor;
use crate::parse::CopyArgument;
use crate::storage::describe_name;
use crate::storage::output::{Router, Writer};
use files::{Form, Packing, Parts};

const OWN_OPTIONS: [&str; 5] = ["format", "partition_by", "overwrite", "append", "compression"];

/// What becomes of files that are there already.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Refuse,
    Overwrite,
    Append,
}

pub struct Export {
    pub location: Location,
    pub is_folder: bool,
    mode: Mode,
    /// In lower case.
    format: String,
    /// Whether PostgreSQL has this statement too, in which a header must be asked for.
    is_standard: bool,
    compression: Option<String>,
    partition_by: Vec<String>,
    /// Those of CSV.
    options: Vec<(String, CopyArgument)>,
}

impl Export {
    pub fn new(written: &str, options: &[(String, CopyArgument)]) -> Result<Self> {
        let (location, given) = (Location::parse(written)?, Given(options));
        if !options.iter().map(|own| &own.0).all_unique() {
            bail!(SYNTAX_ERROR, "conflicting or redundant options");
        }
        let partition_by = match given.get("partition_by") {
            None => Vec::new(),
            Some(CopyArgument::Columns(names)) => names.clone(),
            Some(CopyArgument::Text(name)) => vec![name.clone()],
            Some(_) => bail!(SYNTAX_ERROR, "PARTITION_BY requires a list of columns"),
        };
        let is_folder = written.ends_with('/')
            || !partition_by.is_empty()
            || location.as_path().map_or(location.parent().is_none(), |path| path.is_dir());
        let mode = match (given.flag("overwrite")?, given.flag("append")?) {
            (false, false) => Mode::Refuse,
            (true, false) => Mode::Overwrite,
            (false, true) if is_folder => Mode::Append,
            _ => bail!(SYNTAX_ERROR, "APPEND needs a folder, and cannot go with OVERWRITE"),
        };
        let name = location.name().into_owned();
        let (_, named, packing) = describe_name(&name);
        let format = match (given.text("format")?, named) {
            (Some(format), _) => format.to_ascii_lowercase(),
            (None, Some(FileFormat::Csv)) => "csv".to_owned(),
            (None, Some(FileFormat::Json)) => "json".to_owned(),
            (None, None) if !is_folder => "text".to_owned(),
            (None, _) => "parquet".to_owned(),
        };
        let mut rest = options
            .iter()
            .filter(|own| !OWN_OPTIONS.contains(&own.0.as_str()))
            .cloned()
            .collect_vec();
        if given.get("delimiter").is_none()
            && format == "csv"
            && name.to_ascii_lowercase().contains(".tsv")
        {
            rest.push(("delimiter".to_owned(), CopyArgument::Text("\t".to_owned())));
        }
        Ok(Self {
            is_standard: !is_folder && given.get("format").is_some(),
            compression: given.text("compression")?.or(packing).map(str::to_ascii_lowercase),
            options: rest,
            location,
            is_folder,
            mode,
            format,
            partition_by,
        })
    }

    /// `columns` are those that go in the files.
    fn form(&self, columns: &[Column], executor: &Executor) -> Result<Form> {
        let (compression, context) = (self.compression.as_deref(), executor.context.clone());
        match (self.format.as_str(), self.options.first()) {
            ("parquet", None) => Form::parquet(columns, compression, context),
            ("json", None) => Ok(Form::Json(Packing::named(compression)?, context)),
            ("parquet" | "json", Some((option, _))) => {
                bail!(SYNTAX_ERROR, "option \"{option}\" is only for CSV")
            }
            ("binary", _) => Err(Error::unsupported("the binary format in a file on the server")),
            (format, _) => {
                let given = [
                    &self.options[..],
                    &[("format".to_owned(), CopyArgument::Text(format.to_owned()))],
                ]
                .concat();
                let mut options =
                    Options::new(&given, false, columns, &chosen_columns(columns, &[])?)?;
                if format == "csv" && !self.is_standard && Given(&given).get("header").is_none() {
                    options.header = Header::Present;
                }
                Ok(Form::lines(options, Packing::named(compression)?, context))
            }
        }
    }

    /// Gives the files, which nobody sees yet, and the number of rows. Runs on the query threads.
    ///
    /// If `rows` end with a column of file numbers, each number has files of its own.
    pub async fn write(
        self: Arc<Self>,
        mut rows: Rows,
        has_numbers: bool,
        engine: Arc<Shared>,
        executor: Executor,
    ) -> Result<(Vec<Staged>, u64)> {
        let columns: Arc<[Column]> =
            rows.columns[..rows.columns.len() - usize::from(has_numbers)].into();
        let keys = if self.partition_by.is_empty() {
            Vec::new()
        } else {
            chosen_columns(&columns, &self.partition_by)?
        };
        // As in Spark, a partition's value is in its folder's name alone.
        let kept = (0..columns.len()).filter(|at| !keys.contains(at)).collect_vec();
        let stored = kept.iter().map(|&at| columns[at].clone()).collect_vec();
        crate::command::check_exported(
            &columns,
            &keys,
            self.format != "csv" && self.format != "text",
        )?;
        let (form, stores) = (self.form(&stored, &executor)?, engine.files.stores.clone());
        let parts = Parts::new(self.clone(), form, (kept, stored), !has_numbers, stores);
        let most =
            executor.context.settings().spark.max_records_per_file.filter(|_| self.is_folder);
        let router = Router::new(columns, keys, None, has_numbers);
        let mut writer =
            Writer::new(parts, router, most, engine.catalog.clone(), &executor.resources);
        let mut count = 0;
        while let Some(batch) = rows.next().await? {
            count += batch.num_rows() as u64;
            writer.push(batch).await?;
        }
        if count == 0 && self.partition_by.is_empty() {
            writer.open_empty()?;
        }
        Ok((writer.finish().await?, count))
    }
}
