//! Balancing: exact similarity transformations that make the eigenvalues easier to find.

use std::ops::Range;

use smallvec::SmallVec;

use crate::library::linear_algebra::basics::{Matrix, Real, Scalar};

pub struct Balance {
    exchanges: SmallVec<[(usize, usize); 4]>,
    /// Outside these rows and columns, the matrix is triangular.
    core: Range<usize>,
    /// Each column has been multiplied, and each row divided, by its power of two.
    pub factors: SmallVec<[f64; 16]>,
}

impl Balance {
    /// Moves each row or column that has nothing off the diagonal, and so shows an eigenvalue, out of the core.
    pub fn permute<T: Scalar>(a: Matrix<T>) -> Self {
        let (mut core, mut exchanges) = (0..a.rows(), SmallVec::new());
        while core.len() > 1 {
            let is_empty = |entry: &dyn Fn(usize) -> T, at| core.clone().all(|it| it == at || entry(it) == T::ZERO);
            let (from, to) = if let Some(row) = core.clone().rev().find(|&row| is_empty(&|it| a.get(row, it), row)) {
                core.end -= 1;
                (row, core.end)
            } else if let Some(column) = core.clone().find(|&column| is_empty(&|it| a.get(it, column), column)) {
                core.start += 1;
                (column, core.start - 1)
            } else {
                break;
            };
            a.swap_rows(from, to);
            a.swap_columns(from, to);
            exchanges.push((from, to));
        }
        Self { exchanges, core, factors: SmallVec::from_elem(1.0, a.rows()) }
    }

    /// Brings the length of each row of the core near that of its column.
    pub fn scale<T: Scalar>(&mut self, a: Matrix<T>) {
        let limit = T::Real::MODERATE.powf(-1.25);
        for _ in 0..100 {
            let mut is_settled = true;
            for at in self.core.clone() {
                let squares = |(down, across), it| (down + a.get(it, at).square(), across + a.get(at, it).square());
                let (down, across): (f64, f64) = self.core.clone().fold((0.0, 0.0), squares);
                if down == 0.0 || across == 0.0 || (0.25..4.0).contains(&(across / down)) {
                    continue;
                }
                let (down, across) = (down.sqrt(), across.sqrt());
                let factor = ((across / down).log2() / 2.0).round().exp2();
                if down * factor + across / factor < 0.95 * (down + across)
                    && (1.0 / limit..limit).contains(&(self.factors[at] * factor))
                {
                    let diagonal = a.get(at, at);
                    a.part(.., at..=at).update(|entry| entry.times(factor));
                    a.part(at..=at, ..).update(|entry| entry.times(1.0 / factor));
                    a.set(at, at, diagonal);
                    (self.factors[at], is_settled) = (self.factors[at] * factor, false);
                }
            }
            if is_settled {
                break;
            }
        }
    }

    pub fn restore_order<T: Scalar>(&self, vectors: Matrix<T>) {
        self.exchanges.iter().rev().for_each(|&(from, to)| vectors.swap_rows(from, to));
    }
}
