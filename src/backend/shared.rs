//! A file without a name that the runner and a worker both map. It vanishes with them.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use memmap2::MmapMut;
use rayon::prelude::*;

const HUGE_PAGE: usize = 2 << 20;

pub struct Shared {
    file: File,
    map: Option<MmapMut>,
}

impl Shared {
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

    pub fn descriptor(&self) -> RawFd {
        self.file.as_raw_fd()
    }

    /// Makes the file at least this long, with pages that are ready for use.
    pub fn grow(&mut self, len: usize) -> io::Result<()> {
        if len > self.bytes().len() {
            self.follow()?;
        }
        let before = self.bytes().len();
        if len > before {
            crate::base::memory::require(len - before)?;
            if len > isize::MAX as usize / 2 {
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            let len = if len > HUGE_PAGE {
                len.next_multiple_of(HUGE_PAGE)
            } else {
                len
            };
            self.file.set_len(len as u64)?;
            #[cfg(target_os = "linux")]
            (before.div_ceil(HUGE_PAGE)..len / HUGE_PAGE)
                .into_par_iter()
                .try_for_each(|page| huge_page(&self.file, page * HUGE_PAGE));
            self.follow()?;
        }
        Ok(())
    }

    /// Maps what has been added to the file.
    pub fn follow(&mut self) -> io::Result<()> {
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

/// Backs an empty stretch of `file` with one huge page. Small ones would each cost a fault in both
/// processes, which is most of a large case's time. `None` where the kernel cannot (before 6.1).
#[cfg(target_os = "linux")]
fn huge_page(file: &File, offset: usize) -> Option<()> {
    use std::os::unix::fs::FileExt;

    use rustix::mm::{MapFlags, ProtFlags, mmap};
    const MADV_COLLAPSE: i32 = 25;

    // Only a stretch that has a page, and is mapped at an aligned address, can be collapsed.
    file.write_all_at(&[0], offset as u64).ok()?;
    let mut room = MmapMut::map_anon(2 * HUGE_PAGE).ok()?;
    let skip = room.as_ptr().align_offset(HUGE_PAGE);
    let (place, flags) = (
        room[skip..].as_mut_ptr().cast(),
        MapFlags::SHARED | MapFlags::FIXED,
    );
    // SAFETY: the new mapping replaces a part of `room`, which nothing reads and which unmaps it.
    unsafe {
        mmap(
            place,
            HUGE_PAGE,
            ProtFlags::READ | ProtFlags::WRITE,
            flags,
            file,
            offset as u64,
        )
        .ok()?;
        (libc::madvise(place, HUGE_PAGE, MADV_COLLAPSE) == 0).then_some(())
    }
}
