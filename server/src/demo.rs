//! TPC-H sample tables, as Parquet files in the data folder.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use arrow::array::RecordBatchReader;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tpchgen::generators::*;
use tpchgen_arrow::*;

use crate::data_dir::DataDir;

/// 600,000 rows of `lineitem`: enough to show the cache at work, and made in seconds.
const SCALE_FACTOR: f64 = 0.1;
const ROW_GROUP_ROWS: usize = 1 << 16;

/// The folder that has the tables.
pub fn ensure_generated(data_dir: &DataDir) -> Result<PathBuf> {
    let folder = data_dir.path("demo");
    if !folder.exists() {
        tracing::info!("generating the sample tables in {}", folder.display());
        // An interrupted start must not leave half of the tables.
        let staging = tempfile::tempdir_in(data_dir.path(""))?;
        generate(staging.path()).context("could not write the sample tables")?;
        if let Err(cause) = std::fs::rename(staging.path(), &folder) {
            ensure!(folder.exists(), cause);
        }
    }
    Ok(folder)
}

fn generate(folder: &Path) -> Result<()> {
    macro_rules! tables {
        ($($name:literal: $arrow:ident($generator:ident),)*) => {
            [$(($name, Box::new($arrow::new($generator::new(SCALE_FACTOR, 1, 1))) as Box<dyn RecordBatchReader>),)*]
        };
    }
    let tables = tables! {
        "customer": CustomerArrow(CustomerGenerator),
        "lineitem": LineItemArrow(LineItemGenerator),
        "nation": NationArrow(NationGenerator),
        "orders": OrderArrow(OrderGenerator),
        "part": PartArrow(PartGenerator),
        "partsupp": PartSuppArrow(PartSuppGenerator),
        "region": RegionArrow(RegionGenerator),
        "supplier": SupplierArrow(SupplierGenerator),
    };
    for (name, batches) in tables {
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS));
        let mut writer = ArrowWriter::try_new(
            File::create(folder.join(format!("{name}.parquet")))?,
            batches.schema(),
            Some(properties.build()),
        )?;
        for batch in batches {
            writer.write(&batch?)?;
        }
        writer.into_inner()?.sync_all()?;
    }
    Ok(())
}
