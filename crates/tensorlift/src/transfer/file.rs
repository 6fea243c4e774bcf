//! Ranges of files as the host end of a transfer.

use std::{
    fs::File,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tensorlift_core::{DType, ErrorKind, host::Strided, host_copy::Stores};

/// How much of a file is read at a time to be cast. It stays in the core's cache.
const CAST_BYTES: usize = 64 << 10;

/// `len` bytes of a file from `offset`, to [write](crate::Stream::write_owned) to a buffer or
/// [read](crate::Stream::read_owned) one into.
///
/// The file is used by offset from several threads, so it must not be opened for appending.
#[derive(Clone, Debug)]
pub struct FileRange {
    file: Arc<File>,
    offset: u64,
    len: usize,
    progress: Option<Progress>,
}

/// Counts the bytes that file transfers have moved. Clones share the count.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<AtomicUsize>);

impl Progress {
    /// The bytes so far.
    pub fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }
}

impl FileRange {
    /// Names the range. It is checked against the file's length as it is read.
    pub fn new(file: impl Into<Arc<File>>, offset: u64, len: usize) -> Self {
        Self { file: file.into(), offset, len, progress: None }
    }

    /// Adds the bytes to `progress` as they move.
    #[must_use]
    pub fn with_progress(self, progress: &Progress) -> Self {
        Self { progress: Some(progress.clone()), ..self }
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn read(&self, at: usize, bytes: &mut [u8]) -> Result<(), ErrorKind> {
        self.repeat(at, bytes.len(), |done, offset| read_at(&self.file, &mut bytes[done..], offset))
    }

    /// Fills `bytes` with elements from `first` on, cast from one dtype to the other.
    pub(super) fn read_cast(
        &self,
        first: usize,
        [from, to]: [DType; 2],
        bytes: &mut [u8],
        stores: Stores,
    ) -> Result<(), ErrorKind> {
        let most = CAST_BYTES / from.size();
        let (mut read, cast) =
            ([0; CAST_BYTES], Strided::new(&[most], &[from.size() as isize], from, to));
        for (index, bytes) in bytes.chunks_mut(most * to.size()).enumerate() {
            let count = bytes.len() / to.size();
            self.read((first + index * most) * from.size(), &mut read[..count * from.size()])?;
            // SAFETY: each of the two holds `count` elements of its dtype.
            unsafe { cast.gather(read.as_ptr(), 0..count, bytes.as_mut_ptr(), stores) };
        }
        Ok(())
    }

    pub(super) fn write(&self, at: usize, bytes: &[u8]) -> Result<(), ErrorKind> {
        self.repeat(at, bytes.len(), |done, offset| write_at(&self.file, &bytes[done..], offset))
    }

    fn repeat(
        &self,
        at: usize,
        len: usize,
        mut call: impl FnMut(usize, u64) -> io::Result<usize>,
    ) -> Result<(), ErrorKind> {
        let mut done = 0;
        while done < len {
            let error = match call(done, self.offset.saturating_add((at + done) as u64)) {
                Ok(0) => io::Error::new(io::ErrorKind::UnexpectedEof, "the file ends before them"),
                Ok(moved) => {
                    done += moved;
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => error,
            };
            return Err(ErrorKind::Io {
                offset: self.offset,
                len: self.len,
                error: Arc::new(error),
            });
        }
        if let Some(progress) = &self.progress {
            progress.0.fetch_add(len, Relaxed);
        }
        Ok(())
    }
}

fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, bytes, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, bytes, offset);
}

fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_at(file, bytes, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_write(file, bytes, offset);
}
