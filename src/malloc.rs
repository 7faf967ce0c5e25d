//! Gives the command's C libraries its allocator too.
//!
//! librdkafka allocates each message on one thread and frees it on another. glibc takes a lock that both threads share
//! for that, and keeps returning pages that it needs again at once.
//!
//! glibc lets a program replace its allocator by defining these functions. All must be defined, as memory from any of
//! them may be given to `free`. jemalloc's own feature for this would reach every program that depends on weir.

use std::ffi::{c_int, c_void};

use tikv_jemalloc_sys as jemalloc;

macro_rules! replace {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $call:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: jemalloc asks the same of its callers as glibc does.
            unsafe { $call }
        }
    )*};
}

replace! {
    fn malloc(size: usize) -> *mut c_void = jemalloc::malloc(size);
    fn calloc(count: usize, size: usize) -> *mut c_void = jemalloc::calloc(count, size);
    fn realloc(block: *mut c_void, size: usize) -> *mut c_void = jemalloc::realloc(block, size);
    fn free(block: *mut c_void) -> () = jemalloc::free(block);
    fn malloc_usable_size(block: *mut c_void) -> usize = jemalloc::malloc_usable_size(block);
    fn posix_memalign(out: *mut *mut c_void, align: usize, size: usize) -> c_int =
        jemalloc::posix_memalign(out, align, size);
    fn aligned_alloc(align: usize, size: usize) -> *mut c_void = jemalloc::aligned_alloc(align, size);
    fn memalign(align: usize, size: usize) -> *mut c_void = jemalloc::aligned_alloc(align, size);
    fn valloc(size: usize) -> *mut c_void = jemalloc::aligned_alloc(page_bytes(), size);
    // jemalloc rounds a size up to its alignment.
    fn pvalloc(size: usize) -> *mut c_void = jemalloc::aligned_alloc(page_bytes(), size);
}

fn page_bytes() -> usize {
    // SAFETY: the call takes no pointer.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
