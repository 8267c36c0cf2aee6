//! Keeps the size of the process near the memory that it uses.
//!
//! The allocator keeps freed memory for some seconds, as asking the system for it again is slow. It
//! gives that back only when it is next called, and knows nothing of the memory limit.

use std::io;
use std::time::{Duration, Instant};

use mimalloc::sys::mi_option_purge_delay;

/// For the program itself, and what the limit does not count.
const OVERHEAD_BYTES: usize = 32 << 20;
/// After the process has been too large, freed memory goes back at once for this long.
const THRIFT: Duration = Duration::from_secs(1);
/// About the fastest that the process can grow.
const BYTES_PER_MILLISECOND: usize = 4 << 20;

pub fn watch(memory_limit: usize) -> io::Result<()> {
    let ceiling = memory_limit.saturating_add(OVERHEAD_BYTES);
    let watch = move || {
        let (mut earlier, mut too_large, usual_delay) =
            (0, None, mimalloc::option_get(mi_option_purge_delay));
        while let Some(resident) = memory_stats::memory_stats().map(|own| own.physical_mem) {
            if resident > ceiling {
                too_large = Some(Instant::now());
            }
            let is_thrifty = too_large.is_some_and(|when| when.elapsed() < THRIFT);
            mimalloc::option_set(mi_option_purge_delay, if is_thrifty { 0 } else { usual_delay });
            mimalloc::collect(is_thrifty);
            let shortest =
                if std::mem::replace(&mut earlier, resident) == resident { 20 } else { 5 };
            let pause = ceiling.saturating_sub(resident) / BYTES_PER_MILLISECOND;
            std::thread::sleep(Duration::from_millis(pause.clamp(shortest, 1000) as u64));
        }
    };
    std::thread::Builder::new().name("resident".into()).spawn(watch).map(drop)
}
