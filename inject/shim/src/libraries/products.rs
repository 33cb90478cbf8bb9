//! Works out which bytes a product of cuBLAS reads and writes.

use super::decode::Call;
use cuvet_traces::library::{LibraryOp, Matrix};

const NOT_TRANSPOSED: i32 = 0;

/// Its address, its `cudaDataType` unless the function's name gives that, and the elements from one column to the next
/// and from one matrix to the next.
pub type Operand = (u64, Option<i32>, i64, i64);

impl<'t> Call<'t> {
    pub fn product(
        self,
        handle: u64,
        operations: [i32; 2],
        [m, n, k, batch]: [i64; 4],
        operands: [Operand; 3],
    ) -> LibraryOp<'t> {
        let stored =
            |operation, rows, columns| if operation == NOT_TRANSPOSED { [rows, columns] } else { [columns, rows] };
        let shapes = [stored(operations[0], m, k), stored(operations[1], k, n), [m, n]];
        // With an empty result, nothing is read either.
        let batch = if self.count(m) == Some(0) || self.count(n) == Some(0) { 0 } else { batch };
        let matrices = operands.into_iter().zip(shapes).map(|(operand, shape)| self.matrix(operand, shape, batch));
        LibraryOp::Product { handle, matrices: matrices.collect(), workspace: None, stream: None }
    }

    /// A vector is a matrix of one row.
    pub fn vector_product(
        self,
        handle: u64,
        operation: i32,
        [m, n]: [i64; 2],
        operands: [(u64, i64); 3],
    ) -> LibraryOp<'t> {
        let [read, written] = if operation == NOT_TRANSPOSED { [n, m] } else { [m, n] };
        let batch = i64::from(self.count(m) != Some(0) && self.count(n) != Some(0));
        let shapes = [[m, n], [1, read], [1, written]];
        let matrices = operands.into_iter().zip(shapes);
        let matrices = matrices.map(|((address, step), shape)| self.matrix((address, None, step, 0), shape, batch));
        LibraryOp::Product { handle, matrices: matrices.collect(), workspace: None, stream: None }
    }

    pub fn dot_product(self, handle: u64, n: i64, operands: [Operand; 3]) -> LibraryOp<'t> {
        let matrices =
            operands.into_iter().zip([n, n, 1]).map(|(operand, length)| self.matrix(operand, [1, length], 1));
        LibraryOp::Product { handle, matrices: matrices.collect(), workspace: None, stream: None }
    }

    fn matrix(&self, (address, kind, leading, stride): Operand, [rows, columns]: [i64; 2], batch: i64) -> Matrix {
        let known = || {
            let element = self.element_bytes(kind)?;
            let bytes = |elements: u64| elements.checked_mul(element);
            let size = [bytes(self.count(rows)?)?, self.count(columns)?, self.count(batch)?];
            Some(Matrix {
                address,
                size: Some(size),
                pitches: [bytes(self.count(leading)?)?, bytes(stride.try_into().ok()?)?],
            })
        };
        known().unwrap_or(Matrix { address, ..Matrix::default() })
    }

    /// `None` if it is negative.
    fn count(&self, register: i64) -> Option<u64> {
        let is_wide = self.hook.function.name.ends_with("_64");
        (if is_wide { register } else { (register as i32).into() }).try_into().ok()
    }

    fn element_bytes(&self, kind: Option<i32>) -> Option<u64> {
        let named = || {
            [b'S', b'D', b'H', 0, b'C', b'Z']
                .iter()
                .position(|it| self.hook.function.name.as_bytes().get(6) == Some(it))
        };
        element_bytes(kind.map_or_else(|| named().map(|it| it as u32), |kind| kind.try_into().ok())?)
    }
}

/// Of a `cudaDataType`.
pub fn element_bytes(kind: u32) -> Option<u64> {
    const BYTES: [u64; 16] = [4, 8, 2, 1, 8, 16, 4, 2, 1, 2, 4, 8, 4, 8, 2, 4];
    const EIGHT_BIT_FLOATS: [u32; 2] = [28, 29];
    BYTES.get(kind as usize).copied().or(EIGHT_BIT_FLOATS.contains(&kind).then_some(1))
}
