//! Transposes of matrices that are in the cache.

use bytemuck::Pod;

use super::plane::{Plane, Strides};
use crate::{
    host_copy::{Stores, Writer},
    simd::{Source, widest},
};

/// The bytes of one row of a square that is transposed in registers.
pub(super) const VECTOR: usize = 16;

/// Two matrices with dense rows. The columns of the source become the rows of the destination.
#[derive(Clone, Copy)]
pub(super) struct Transpose {
    pub from: *const u8,
    pub from_pitch: usize,
    pub to: *mut u8,
    pub to_pitch: usize,
    /// The destination's shape. Its elements may have any size.
    pub shape: Plane,
}

impl Transpose {
    /// # Safety
    /// The source must be readable and initialised, and the destination writable and apart from it.
    /// That includes the gaps between rows and [`VECTOR`] bytes after the last, which are used too.
    pub unsafe fn run(self) {
        // SAFETY: the caller vouches for both matrices, and each type has their elements' size.
        unsafe {
            match self.shape.size {
                1 => self.typed::<u8, 16>(),
                2 => self.typed::<u16, 8>(),
                4 => self.typed::<u32, 4>(),
                8 => self.typed::<u64, 2>(),
                _ => self.by_elements(),
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`], where `T` is an element and `N` of them make a vector.
    unsafe fn typed<T: Pod, const N: usize>(self) {
        let Plane { rows, columns, size } = self.shape;
        let packed_columns = if self.to_pitch == columns * size { columns } else { 0 };
        let packed_rows = if self.from_pitch == rows * size { rows } else { 0 };
        // SAFETY: each arm's pattern is the shape that its function needs.
        unsafe {
            match (packed_rows, packed_columns) {
                _ if rows.min(columns) >= N => self.by_squares::<N>(),
                (2, _) => self.split::<T, 2>(),
                (3, _) => self.split::<T, 3>(),
                (4, _) => self.split::<T, 4>(),
                (_, 2) => self.interleave::<T, 2>(),
                (_, 3) => self.interleave::<T, 3>(),
                (_, 4) => self.interleave::<T, 4>(),
                _ => self.by_squares::<N>(),
            }
        }
    }

    /// # Safety
    /// As for [`Self::run`], where the source is packed pixels of `CHANNELS` elements.
    unsafe fn split<T: Pod, const CHANNELS: usize>(self) {
        widest(
            #[inline(always)]
            move || {
                for pixel in 0..self.shape.columns {
                    for channel in 0..CHANNELS {
                        // SAFETY: this is one element of each matrix.
                        unsafe {
                            let from = self.from.cast::<T>().add(pixel * CHANNELS + channel);
                            let to = self.to.add(channel * self.to_pitch).cast::<T>().add(pixel);
                            to.write_unaligned(from.read_unaligned());
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    /// As for [`Self::run`], where the destination is packed pixels of `CHANNELS` elements.
    unsafe fn interleave<T: Pod, const CHANNELS: usize>(self) {
        widest(
            #[inline(always)]
            move || {
                for pixel in 0..self.shape.rows {
                    for channel in 0..CHANNELS {
                        // SAFETY: this is one element of each matrix.
                        unsafe {
                            let from =
                                self.from.add(channel * self.from_pitch).cast::<T>().add(pixel);
                            let to = self.to.cast::<T>().add(pixel * CHANNELS + channel);
                            to.write_unaligned(from.read_unaligned());
                        }
                    }
                }
            },
        );
    }

    /// # Safety
    /// As for [`Self::run`], where `N` elements make a vector.
    unsafe fn by_squares<const N: usize>(self) {
        let Plane { rows, columns, .. } = self.shape;
        // SAFETY: the caller vouches for the matrices, and a square is cut to fit a shorter side.
        widest(
            #[inline(always)]
            move || unsafe {
                if rows.min(columns) >= N {
                    self.squares_of::<N>(N, N);
                } else {
                    self.squares_of::<N>(rows.min(N), columns.min(N));
                }
            },
        );
    }

    /// Where a side is shorter than a square, vectors overrun it. Rows are written in order, so
    /// each repairs what the one before has spilt into it.
    ///
    /// # Safety
    /// As for [`Self::by_squares`]. `height` and `width` are the lesser of `N` and each side.
    #[inline(always)]
    unsafe fn squares_of<const N: usize>(self, height: usize, width: usize) {
        let Plane { rows, columns, .. } = self.shape;
        for column in (0..columns.div_ceil(N)).map(|at| (at * N).min(columns - width)) {
            // The last square of a side overlaps its neighbour, so that it stays inside.
            for row in (0..rows.div_ceil(N)).map(|at| (at * N).min(rows - height)) {
                // SAFETY: each vector starts within its matrix.
                unsafe {
                    let from = self.from.add(column * self.from_pitch + row * (VECTOR / N));
                    let to = self.to.add(row * self.to_pitch + column * (VECTOR / N));
                    let mut square = [[0; VECTOR]; N];
                    for (index, vector) in square.iter_mut().enumerate() {
                        *vector =
                            Source::cached(from.add(index.min(width - 1) * self.from_pitch)).get(0);
                    }
                    for (index, vector) in transposed(square).into_iter().enumerate() {
                        if index < height {
                            to.add(index * self.to_pitch).cast::<[u8; VECTOR]>().write(vector);
                        }
                    }
                }
            }
        }
    }

    /// Copies each element as a dense row of bytes.
    ///
    /// # Safety
    /// As for [`Self::run`].
    unsafe fn by_elements(self) {
        let Plane { rows, columns, size } = self.shape;
        let elements = Plane { rows: columns, columns: size, size: 1 };
        let from = Strides { pitch: self.from_pitch as isize, step: 1 };
        let writer = Writer::new(Stores::Cached);
        for row in 0..rows {
            // SAFETY: this is a column of the source, and a row of the destination.
            unsafe {
                let (source, to) = (self.from.add(row * size), self.to.add(row * self.to_pitch));
                elements.copy(Source::cached(source), from, to, elements.dense(), &writer);
            }
        }
    }
}

/// Each round of a perfect shuffle moves one bit of the row's index into the column's.
#[inline(always)]
fn transposed<const N: usize>(mut square: [[u8; VECTOR]; N]) -> [[u8; VECTOR]; N] {
    for _ in 0..N.ilog2() {
        let before = square;
        for index in 0..N / 2 {
            [square[2 * index], square[2 * index + 1]] =
                zip::<N>(before[index], before[N / 2 + index]);
        }
    }
    square
}

/// Alternates the `N` elements of each vector.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn zip<const N: usize>(a: [u8; VECTOR], b: [u8; VECTOR]) -> [[u8; VECTOR]; 2] {
    use std::arch::x86_64::*;
    let (a, b) = (bytemuck::cast(a), bytemuck::cast(b));
    // SAFETY: every x86-64 processor has SSE2.
    bytemuck::cast(unsafe {
        match N {
            16 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
            8 => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            4 => [_mm_unpacklo_epi32(a, b), _mm_unpackhi_epi32(a, b)],
            _ => [_mm_unpacklo_epi64(a, b), _mm_unpackhi_epi64(a, b)],
        }
    })
}

/// Alternates the `N` elements of each vector.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn zip<const N: usize>(a: [u8; VECTOR], b: [u8; VECTOR]) -> [[u8; VECTOR]; 2] {
    let size = VECTOR / N;
    let mut zipped = [0; 2 * VECTOR];
    for (at, byte) in zipped.iter_mut().enumerate() {
        *byte = [a, b][at / size % 2][at / (2 * size) * size + at % size];
    }
    bytemuck::cast(zipped)
}
