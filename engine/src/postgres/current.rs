//! The statement that this thread is working for, so that code which sees only values or bytes can
//! notice an interruption, and count large values against the memory limit.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray};
use arrow::datatypes::{ByteViewType, DataType};
use bytes::Bytes;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use firesteel_catalog::Result;

use super::context::Context;
use crate::error::FromDataFusion;

/// A batch of smaller values takes no memory of note.
const LARGE_BYTES: usize = 1 << 10;
/// Memory is reserved in steps of at least this much.
const STEP_BYTES: usize = 1 << 20;

struct Current {
    context: Arc<Context>,
    /// Of the large values that have been made.
    bytes: usize,
    memory: Option<MemoryReservation>,
}

thread_local! {
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
}

/// Puts back what was current before, even after a panic.
struct Outer(Option<Current>);

impl Drop for Outer {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

pub fn working_for<T>(context: &Arc<Context>, work: impl FnOnce() -> T) -> T {
    let _outer =
        Outer(CURRENT.replace(Some(Current { context: context.clone(), bytes: 0, memory: None })));
    work()
}

pub fn context() -> Option<Arc<Context>> {
    CURRENT.with_borrow(|current| Some(current.as_ref()?.context.clone()))
}

pub fn check_interrupt() -> Result<()> {
    CURRENT
        .with_borrow(|current| current.as_ref().map_or(Ok(()), |own| own.context.interrupt.check()))
}

/// Fails unless there is room for a value of `bytes` that is about to be made.
#[inline]
pub fn expect(bytes: usize) -> Result<()> {
    if bytes < STEP_BYTES { Ok(()) } else { reserve(0, bytes) }
}

/// Counts a copy of a value of `bytes`, which goes into the result.
#[inline]
pub fn spend(bytes: usize) -> Result<()> {
    if bytes < LARGE_BYTES { Ok(()) } else { reserve(bytes, bytes) }
}

#[cold]
fn reserve(kept: usize, passing: usize) -> Result<()> {
    // It is out of its place meanwhile, as making room may run functions too.
    let mut outer = Outer(CURRENT.take());
    let Some(Current { context, bytes, memory }) = &mut outer.0 else { return Ok(()) };
    context.interrupt.check()?;
    *bytes += kept;
    let needed = (*bytes + passing) / STEP_BYTES * STEP_BYTES;
    let memory = match memory {
        Some(memory) => memory,
        None if needed == 0 => return Ok(()),
        None => memory.insert(
            MemoryConsumer::new("a function's result")
                .register(&context.databases()?.resources.pool),
        ),
    };
    memory.try_resize(needed.max(memory.size())).sql()
}

/// `result`, which stays counted for as long as it lives if it has large text or bytes.
pub fn counted(result: ArrayRef) -> Result<ArrayRef> {
    let take = |current: &mut Option<Current>| {
        let Current { bytes, memory, .. } = current.as_mut()?;
        memory.take().inspect(|memory| memory.resize(*bytes))
    };
    match (CURRENT.with_borrow_mut(take), result.data_type()) {
        (Some(memory), DataType::Utf8View) => holding(result.as_string_view(), memory),
        (Some(memory), DataType::BinaryView) => holding(result.as_binary_view(), memory),
        _ => Ok(result),
    }
}

/// Gives `values` one more buffer, which is empty and owns `memory`.
fn holding<T: ByteViewType>(
    values: &GenericByteViewArray<T>,
    memory: MemoryReservation,
) -> Result<ArrayRef> {
    struct Owner(#[expect(dead_code, reason = "it is held, and not read")] MemoryReservation);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &[]
        }
    }
    let buffers =
        values.data_buffers().iter().cloned().chain([Bytes::from_owner(Owner(memory)).into()]);
    let (views, nulls) = (values.views().clone(), values.nulls().cloned());
    Ok(Arc::new(GenericByteViewArray::<T>::try_new(views, buffers.collect::<Vec<_>>(), nulls)?))
}
