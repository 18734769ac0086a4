//! The zip archives that numpy and PyTorch save.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use zip::ZipArchive;

use super::{FileError, require_memory};

pub struct Archive {
    zip: ZipArchive<BufReader<File>>,
    names: Vec<String>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let zip = ZipArchive::new(BufReader::new(File::open(path)?))?;
        let mut names = Vec::new();
        for name in zip.file_names() {
            names.push(name?.into());
        }
        Ok(Self { zip, names })
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn read(&mut self, name: &str) -> Result<Vec<u8>, FileError> {
        let member = self.zip.by_name(name)?;
        let size = member.size();
        require_memory(size as usize)?;
        let mut bytes = Vec::new();
        // Its checksum is compared only by a read that reaches its end.
        let read = member.take(size + 1).read_to_end(&mut bytes);
        if read.is_err() || bytes.len() as u64 != size {
            return Err(FileError::Damaged("a member does not match its checksum"));
        }
        Ok(bytes)
    }
}
