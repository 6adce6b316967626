//! Shared mappings of files.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use memmap2::{MmapOptions, MmapRaw};

/// The size of a page, which file offsets of mappings are multiples of.
pub(crate) fn page_bytes() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// What a process may do with a mapping.
#[derive(Clone, Copy)]
pub(crate) enum Access {
    Read,
    ReadWrite,
}

/// Part of a file, shared with every process that maps it.
#[derive(Debug)]
pub(crate) struct Mapping(MmapRaw);

impl Mapping {
    pub(crate) fn new(file: &File, offset: u64, len: usize, access: Access) -> io::Result<Self> {
        let mut options = MmapOptions::new();
        options.offset(offset).len(len);
        match access {
            Access::Read => options.map_raw_read_only(file).map(Self),
            Access::ReadWrite => options.map_raw(file).map(Self),
        }
    }

    /// Maps the same whole pages twice in a row, so that bytes which wrap around are contiguous.
    pub(crate) fn twice(file: &File, offset: u64, len: usize, access: Access) -> io::Result<Self> {
        let mapping = Self::new(file, offset, 2 * len, access)?;
        let protection = match access {
            Access::Read => libc::PROT_READ,
            Access::ReadWrite => libc::PROT_READ | libc::PROT_WRITE,
        };
        let flags = libc::MAP_SHARED | libc::MAP_FIXED;
        // SAFETY: this replaces the second half of a mapping that nobody else has seen yet.
        let address = unsafe {
            let second = mapping.start().add(len).cast();
            libc::mmap(second, len, protection, flags, file.as_raw_fd(), offset as libc::off_t)
        };
        if address == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(mapping) }
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }
}
