//! Tells Linux from a kernel that only imitates it, such as gVisor's.

/// Only Linux itself has block devices. Another kernel counts no writes to storage, and may leave signals unsent.
pub fn is_real_linux() -> bool {
    std::path::Path::new("/proc/diskstats").exists()
}
