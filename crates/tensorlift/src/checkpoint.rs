//! Loading safetensors files.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path, sync::Arc};

use safetensors::tensor::TensorInfo;
use tensorlift_core::{Error, ErrorKind, Result};

use crate::{Buffer, FileRange, Pending, Progress, Stream};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
const PREFIX_BYTES: u64 = 8;

/// An open safetensors file whose header has been read and checked.
///
/// ```no_run
/// use tensorlift::{Checkpoint, Device};
///
/// let stream = Device::open("auto")?.stream()?;
/// let weights = Checkpoint::open("model.safetensors")?.load(&stream).wait()?;
/// println!("{:?}", weights["wte.weight"]);
/// # Ok::<(), tensorlift::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Checkpoint {
    file: Arc<File>,
    entries: Vec<CheckpointEntry>,
}

/// One tensor of a [`Checkpoint`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckpointEntry {
    /// Its name.
    pub name: String,
    /// Its element type as the file spells it, such as `F32`.
    pub dtype: String,
    /// Its extent along each axis.
    pub shape: Vec<usize>,
    /// Where its bytes begin in the file.
    pub offset: u64,
    /// The number of its bytes.
    pub byte_len: usize,
}

impl Checkpoint {
    /// Reads the header, and checks it against the file's length.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let open = || {
            let file = File::open(path)?;
            Ok(Self { entries: read_header(&file)?, file: Arc::new(file) })
        };
        open().map_err(|reason: Reason| {
            Error::new("open", ErrorKind::BadFile { path: path.into(), reason: reason.to_string() })
        })
    }

    /// Its tensors, in the order of their bytes.
    pub fn entries(&self) -> &[CheckpointEntry] {
        &self.entries
    }

    /// The bytes of all its tensors.
    pub fn byte_len(&self) -> usize {
        self.entries.iter().map(|entry| entry.byte_len).sum()
    }

    /// Copies each tensor's bytes to a new, aligned buffer.
    pub fn load(&self, stream: &Stream) -> Pending<'static, BTreeMap<String, Buffer<u8>>> {
        self.load_with_progress(stream, &Progress::default())
    }

    /// As [`load`](Self::load), adding the bytes to `progress` as they are read.
    pub fn load_with_progress(
        &self,
        stream: &Stream,
        progress: &Progress,
    ) -> Pending<'static, BTreeMap<String, Buffer<u8>>> {
        let range = |entry: &CheckpointEntry| {
            FileRange::new(self.file.clone(), entry.offset, entry.byte_len).with_progress(progress)
        };
        let loading = stream.upload_files(self.entries.iter().map(range));
        let names: Vec<_> = self.entries.iter().map(|entry| entry.name.clone()).collect();
        loading.map(|buffers| Ok(names.into_iter().zip(buffers?).collect()))
    }
}

type Reason = Box<dyn std::error::Error>;

/// The safetensors crate checks a header only against a whole file in memory, and its errors do not
/// name the tensor.
fn read_header(mut file: &File) -> Result<Vec<CheckpointEntry>, Reason> {
    let file_len = file.metadata()?.len();
    let mut prefix = [0; PREFIX_BYTES as usize];
    file.read_exact(&mut prefix).map_err(|error| match error.kind() {
        std::io::ErrorKind::UnexpectedEof => {
            format!("{file_len} bytes are too few for a safetensors file")
        }
        _ => error.to_string(),
    })?;
    let header_len = u64::from_le_bytes(prefix);
    if header_len > MAX_HEADER_BYTES {
        return Err(format!("not a safetensors file: its header would be {header_len} bytes, and the limit is {MAX_HEADER_BYTES}").into());
    }
    let data_start = PREFIX_BYTES + header_len;
    if data_start > file_len {
        return Err(format!(
            "the file is cut off: its header ends at byte {data_start}, but it has {file_len}"
        )
        .into());
    }
    let mut header = vec![0; header_len as usize];
    file.read_exact(&mut header)?;
    let mut header: serde_json::Map<_, _> = serde_json::from_slice(&header)
        .map_err(|error| format!("the header is not a JSON object: {error}"))?;
    header.remove("__metadata__");

    let mut entries = Vec::with_capacity(header.len());
    for (name, info) in header {
        entries.push(
            check_entry(&name, info, data_start, file_len)
                .map_err(|reason| format!("tensor {name:?}: {reason}"))?,
        );
    }
    entries.sort_by_key(|entry| (entry.offset, entry.byte_len));
    let mut end = data_start;
    for entry in &entries {
        if entry.offset != end {
            return Err(format!(
                "tensor {:?}: it starts at byte {}, but what precedes it ends at {end}",
                entry.name, entry.offset
            )
            .into());
        }
        end += entry.byte_len as u64;
    }
    if end != file_len {
        return Err(format!("{} bytes follow the last tensor", file_len - end).into());
    }
    Ok(entries)
}

fn check_entry(
    name: &str,
    info: serde_json::Value,
    data_start: u64,
    file_len: u64,
) -> Result<CheckpointEntry, Reason> {
    let TensorInfo { dtype, shape, data_offsets: (start, end) } = serde_json::from_value(info)?;
    let bits = if shape.contains(&0) {
        Some(0)
    } else {
        shape.iter().try_fold(dtype.bitsize(), |bits, &extent| bits.checked_mul(extent))
    };
    let bits = bits.ok_or_else(|| format!("the size of shape {shape:?} overflows"))?;
    if !bits.is_multiple_of(8) || end.checked_sub(start) != Some(bits / 8) {
        return Err(format!(
            "{dtype} {shape:?} takes {} bytes, but its range is {start}..{end}",
            bits as f64 / 8.0
        )
        .into());
    }
    let file_end = data_start.saturating_add(end as u64);
    if file_end > file_len {
        return Err(format!(
            "it ends at byte {file_end}, but the file has {file_len}: it may be cut off"
        )
        .into());
    }
    Ok(CheckpointEntry {
        name: name.into(),
        dtype: dtype.to_string(),
        shape,
        offset: data_start + start as u64,
        byte_len: end - start,
    })
}
