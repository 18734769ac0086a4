//! A file without a name that the runner and a worker both map. It vanishes with them.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

use memmap2::MmapMut;

use crate::base::memory;

const HUGE_PAGE: usize = 2 << 20;

pub struct SharedFile {
    file: File,
    map: Option<MmapMut>,
}

impl SharedFile {
    pub fn new() -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        let file = {
            use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
            let fd = memfd_create("opcheck", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            fcntl_add_seals(&fd, SealFlags::SHRINK)?;
            File::from(fd)
        };
        #[cfg(not(target_os = "linux"))]
        let file = tempfile::tempfile()?;
        Ok(Self { file, map: None })
    }

    pub fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// Makes the file at least this long, with pages that are ready for use.
    pub fn grow(&mut self, len: usize) -> io::Result<()> {
        if len > self.bytes().len() {
            // The worker may have grown it already.
            self.remap()?;
        }
        let old_len = self.bytes().len();
        if len <= old_len {
            return Ok(());
        }
        memory::require(len - old_len)?;
        if len > isize::MAX as usize / 2 {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let new_len = if len > HUGE_PAGE {
            len.next_multiple_of(HUGE_PAGE)
        } else {
            len
        };
        self.file.set_len(new_len as u64)?;
        #[cfg(target_os = "linux")]
        use_huge_pages(&self.file, old_len..new_len);
        self.remap()
    }

    /// Maps the file again if either side has made it longer.
    pub fn remap(&mut self) -> io::Result<()> {
        if self.file.metadata()?.len() > self.bytes().len() as u64 {
            self.map = None;
            // SAFETY: the file never shrinks, so the mapping stays backed. The protocol has the
            // two sides take turns, and a worker that writes out of turn can only spoil plain
            // bytes, which are copied or compared but never trusted as pointers or lengths.
            self.map = Some(unsafe { MmapMut::map_mut(&self.file)? });
        }
        Ok(())
    }

    pub fn bytes(&self) -> &[u8] {
        self.map.as_deref().unwrap_or_default()
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.map.as_deref_mut().unwrap_or_default()
    }
}

/// Backs an empty stretch of `file` with huge pages, as far as the kernel will. Small ones would
/// each cost a page fault in both processes, which is most of a large case's time.
#[cfg(target_os = "linux")]
fn use_huge_pages(file: &File, stretch: std::ops::Range<usize>) {
    use rayon::prelude::*;

    let pages = stretch.start.div_ceil(HUGE_PAGE)..stretch.end / HUGE_PAGE;
    // Linux before 6.1 refuses, and the file then keeps its small pages.
    let _ = pages
        .into_par_iter()
        .try_for_each(|page| use_huge_page(file, page * HUGE_PAGE));
}

#[cfg(target_os = "linux")]
fn use_huge_page(file: &File, offset: usize) -> io::Result<()> {
    use std::os::unix::fs::FileExt;

    use rustix::mm::{MapFlags, ProtFlags, mmap};
    const MADV_COLLAPSE: i32 = 25;

    // Only a stretch that has a page, and is mapped at an aligned address, can be collapsed.
    file.write_all_at(&[0], offset as u64)?;
    let mut scratch = MmapMut::map_anon(2 * HUGE_PAGE)?;
    let padding = scratch.as_ptr().align_offset(HUGE_PAGE);
    let address = scratch[padding..].as_mut_ptr().cast();
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    let flags = MapFlags::SHARED | MapFlags::FIXED;
    // SAFETY: the new mapping replaces a part of `scratch`, which nothing reads and which unmaps it.
    let status = unsafe {
        mmap(address, HUGE_PAGE, protection, flags, file, offset as u64)?;
        libc::madvise(address, HUGE_PAGE, MADV_COLLAPSE)
    };
    if status != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
