//! The allocator of the command and the benchmarks. The library leaves the choice to its program.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// A batch's buffers are reused by the thread that frees them, in whose cache they are. Large state needs huge pages,
/// and an idle job gives memory back only through a background thread. Without an arena of their own for huge blocks,
/// the pages that a growing table leaves behind are used again, and need not be cleared by the kernel twice.
#[cfg(target_os = "linux")]
#[unsafe(export_name = "_rjem_malloc_conf")]
static SETTINGS: &[u8; 74] = b"tcache_max:8388608,thp:always,background_thread:true,oversize_threshold:0\0";
