//! What names mean in one FROM clause.

use datafusion::logical_expr::Expr;
use firesteel_catalog::{Result, bail};
use itertools::Itertools;
use sqlparser::ast::TableAlias;

use super::Named;
use crate::parse::identifier;

/// A table, under the name that it has in the query.
#[derive(Clone, Debug)]
pub struct Range {
    pub name: String,
    /// Known only for a table that has no alias.
    pub schema: Option<String>,
    pub columns: Vec<Named>,
    /// Whether this is a function's single column, which its bare name then stands for.
    pub is_scalar: bool,
    /// A column that is true, but NULL in the rows that an outer join made up for this table.
    pub presence: Option<Expr>,
    /// The positions of the columns of its primary key, if it has one.
    pub primary_key: Option<Vec<usize>>,
}

#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// For qualified names.
    pub ranges: Vec<Range>,
    /// For bare names and `*`. A USING join puts one merged column here in place of two.
    pub columns: Vec<Named>,
}

pub fn find_column<'a>(columns: &'a [Named], name: &str) -> Result<Option<&'a Named>> {
    match columns.iter().filter(|column| column.name == name).at_most_one() {
        Ok(found) => Ok(found),
        Err(_) => bail!(AMBIGUOUS_COLUMN, "column reference \"{name}\" is ambiguous"),
    }
}

/// Gives the first columns the names in an alias's list.
pub fn rename_columns(columns: &mut [Named], alias: &TableAlias) -> Result<()> {
    let (available, specified) = (columns.len(), alias.columns.len());
    if specified > available {
        let name = identifier(&alias.name);
        bail!(
            INVALID_COLUMN_REFERENCE,
            "table \"{name}\" has {available} columns available but {specified} columns specified"
        );
    }
    for (column, new) in columns.iter_mut().zip(&alias.columns) {
        column.name = identifier(&new.name);
    }
    Ok(())
}

impl Scope {
    pub fn anonymous(columns: Vec<Named>) -> Self {
        Self { ranges: Vec::new(), columns }
    }

    pub fn of_table(name: &str, schema: Option<String>, columns: Vec<Named>) -> Self {
        let range = Range {
            name: name.to_owned(),
            schema,
            columns: columns.clone(),
            is_scalar: false,
            presence: None,
            primary_key: None,
        };
        Self { ranges: vec![range], columns }
    }

    /// An alias hides every name inside it.
    pub fn aliased(mut self, alias: Option<&TableAlias>) -> Result<Self> {
        let Some(alias) = alias else { return Ok(self) };
        rename_columns(&mut self.columns, alias)?;
        Ok(Self::of_table(&identifier(&alias.name), None, self.columns))
    }

    pub fn merged(mut self, other: Self) -> Result<Self> {
        for range in &other.ranges {
            let differs = |known: &Range| {
                known.schema.is_some() && range.schema.is_some() && known.schema != range.schema
            };
            if self.ranges.iter().any(|known| known.name == range.name && !differs(known)) {
                bail!(DUPLICATE_ALIAS, "table name \"{}\" specified more than once", range.name);
            }
        }
        self.ranges.extend(other.ranges);
        self.columns.extend(other.columns);
        Ok(self)
    }

    /// The table that `qualifier`, a name with or without its schema, stands for.
    pub fn range(&self, qualifier: &[String]) -> Result<Option<&Range>> {
        let matches = |range: &&Range| match qualifier {
            [name] => range.name == *name,
            [.., schema, name] => range.name == *name && range.schema.as_ref() == Some(schema),
            [] => false,
        };
        match self.ranges.iter().filter(matches).at_most_one() {
            Ok(found) => Ok(found),
            Err(_) => {
                bail!(AMBIGUOUS_COLUMN, "table reference \"{}\" is ambiguous", qualifier.join("."))
            }
        }
    }
}
