//! The bytes that one side of a copy, or a memset, touches.

use cuvet_traces::Transfer;
use std::ops::Range;

/// How many rows two shapes are compared in. Tiles that keep missing each other for so long never meet.
const ROW_LIMIT: usize = 64;

#[inline]
pub fn bytes_of(copy: &Transfer) -> u64 {
    copy.width.saturating_mul(copy.height).saturating_mul(copy.depth)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub start: u64,
    /// One past the last byte.
    pub end: u64,
    width: u64,
    height: u64,
    pitch: u64,
    slice_pitch: u64,
}

impl Shape {
    /// `None` if it is empty or overflows, or if its rows or slices run into each other.
    pub(crate) fn new(start: u64, [width, height, depth]: [u64; 3], pitch: u64, slice_pitch: u64) -> Option<Self> {
        let pitch = if height == 1 { width } else { pitch };
        let slice = height.checked_sub(1)?.checked_mul(pitch)?.checked_add(width)?;
        let slice_pitch = if depth == 1 { slice } else { slice_pitch };
        let extent = depth.checked_sub(1)?.checked_mul(slice_pitch)?.checked_add(slice)?;
        let end = start.checked_add(extent)?;
        (width > 0 && pitch >= width && slice_pitch >= slice).then_some(Self {
            start,
            end,
            width,
            height,
            pitch,
            slice_pitch,
        })
    }

    /// May say no where the rows of this one happen to cover the other.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self == other || self.is_dense() && self.start <= other.start && other.end <= self.end
    }

    /// How many bytes it has.
    pub(crate) fn volume(&self) -> u64 {
        self.width * self.height * (self.end - self.start).div_ceil(self.slice_pitch)
    }

    fn is_dense(&self) -> bool {
        self.pitch == self.width && self.slice_pitch == self.width * self.height
    }

    /// The first run of bytes that both touch.
    pub(crate) fn overlap(&self, other: &Self) -> Option<Range<u64>> {
        let mut from = self.start.max(other.start);
        for _ in 0..ROW_LIMIT {
            let (own, others) = (self.run_from(from)?, other.run_from(from)?);
            from = from.max(own.start).max(others.start);
            if from < own.end.min(others.end) {
                return Some(from..own.end.min(others.end));
            }
        }
        None
    }

    /// The first run of its bytes that ends after `from`, which is not below its start.
    fn run_from(&self, from: u64) -> Option<Range<u64>> {
        if from >= self.end || self.is_dense() {
            return (from < self.end).then_some(self.start..self.end);
        }
        let slice = from - (from - self.start) % self.slice_pitch;
        let row = (from - slice) / self.pitch + u64::from((from - slice) % self.pitch >= self.width);
        let start = if row < self.height { slice + row * self.pitch } else { slice + self.slice_pitch };
        Some(start..start + self.width)
    }
}

#[test]
fn shapes_overlap_exactly_where_their_bytes_do() {
    let rng = &mut fastrand::Rng::with_seed(0);
    let mut shape = || {
        let (start, size @ [width, height, depth]) = (rng.u64(..24), [(); 3].map(|()| rng.u64(1..4)));
        let pitch = width + rng.u64(..4);
        let slice_pitch = pitch * height + rng.u64(..4);
        let rows = (0..depth).flat_map(|z| (0..height).map(move |y| start + z * slice_pitch + y * pitch));
        let bytes: Vec<u64> = rows.flat_map(|row| row..row + width).collect();
        (Shape::new(start, size, pitch, slice_pitch).unwrap(), bytes)
    };
    for _ in 0..5000 {
        let ((a, a_bytes), (b, b_bytes)) = (shape(), shape());
        assert_eq!(a.overlap(&b).map(|run| run.start), a_bytes.into_iter().find(|byte| b_bytes.contains(byte)));
    }
}
