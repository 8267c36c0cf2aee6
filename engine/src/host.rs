//! What the engine lends to the catalog: its memory pool, and its knowledge of values.

use std::any::Any;
use std::sync::{Arc, Weak};

use arrow::array::ArrayRef;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use firesteel_catalog::{Host, Result, Type};

use crate::error::FromDataFusion;
use crate::postgres::context::{Context, Identity};
use crate::postgres::settings::Settings;
use crate::resources::Resources;
use crate::storage::managed::spelling;

pub struct EngineHost {
    memory: MemoryReservation,
    /// Has default settings, so that what is stored depends on no connection's.
    context: Arc<Context>,
}

impl EngineHost {
    pub fn new(resources: &Resources) -> Result<Self> {
        let identity = Identity::new("", 0);
        let context =
            Context::new(identity, Settings::new(1, &[])?, Default::default(), Weak::new());
        let memory = MemoryConsumer::new("a table's rows in memory").register(&resources.pool);
        Ok(Self { memory, context: Arc::new(context) })
    }
}

impl Host for EngineHost {
    fn reserve(&self, bytes: usize) -> Result<Box<dyn Any + Send + Sync>> {
        let reservation = self.memory.new_empty();
        reservation.try_grow(bytes).sql()?;
        Ok(Box::new(reservation))
    }

    fn compact(&self, values: &ArrayRef) -> Result<ArrayRef> {
        crate::encoding::compact(values)
    }

    fn spell(&self, values: &ArrayRef, ty: Type) -> Result<ArrayRef> {
        spelling::spell(values, ty, &self.context)
    }

    fn parse(&self, texts: &ArrayRef, ty: Type) -> Result<ArrayRef> {
        spelling::parse(texts, ty, &self.context)
    }
}
