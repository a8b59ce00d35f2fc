//! Matrices that are hard to factor, and arithmetic to check the factors with.

use fastrand::Rng;
use num_complex::Complex64;
use tenon_ir::{ElementType, Literal, TensorType};

#[derive(Clone, Debug)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub entries: Vec<Complex64>,
}

impl Matrix {
    pub fn new<T: Into<Complex64>>(rows: usize, columns: usize, mut entry: impl FnMut(usize, usize) -> T) -> Self {
        Self {
            rows,
            columns,
            entries: (0..rows * columns).map(|at| entry(at / columns, at % columns).into()).collect(),
        }
    }

    pub fn identity(order: usize) -> Self {
        Self::new(order, order, |row, column| f64::from(row == column))
    }

    pub fn at(&self, row: usize, column: usize) -> Complex64 {
        self.entries[row * self.columns + column]
    }

    pub fn map(&self, change: impl Fn(usize, usize, Complex64) -> Complex64) -> Self {
        Self::new(self.rows, self.columns, |row, column| change(row, column, self.at(row, column)))
    }

    pub fn keep(&self, is_kept: impl Fn(usize, usize) -> bool) -> Self {
        self.map(|row, column, entry| if is_kept(row, column) { entry } else { Complex64::ZERO })
    }

    pub fn adjoint(&self) -> Self {
        Self::new(self.columns, self.rows, |row, column| self.at(column, row).conj())
    }

    /// Ignores the columns or rows that only one of the two has.
    pub fn times(&self, other: &Self) -> Self {
        let mut product = Self::new(self.rows, other.columns, |_, _| 0.0);
        for (sums, factors) in product.entries.chunks_mut(other.columns).zip(self.entries.chunks(self.columns)) {
            for (factor, terms) in factors.iter().zip(other.entries.chunks(other.columns)) {
                for at in 0..sums.len() {
                    sums[at].re += factor.re * terms[at].re - factor.im * terms[at].im;
                    sums[at].im += factor.re * terms[at].im + factor.im * terms[at].re;
                }
            }
        }
        product
    }

    /// NaN if any entry is.
    pub fn norm(&self) -> f64 {
        let scale = self.entries.iter().map(|entry| entry.l1_norm()).fold(f64::MIN_POSITIVE, f64::max);
        self.entries.iter().map(|entry| (entry / scale).norm_sqr()).sum::<f64>().sqrt() * scale
    }

    /// The matrices of a batch. A list is a matrix of one column.
    pub fn split(literal: &Literal) -> Vec<Self> {
        let TensorType { element, shape } = literal.ty();
        let parts = 1 + usize::from(element.is_complex());
        let flat = literal.reinterpret(TensorType::new(element.component(), &[parts * literal.ty().elements()]));
        let entry = |at: usize| match element {
            ElementType::I32 => (flat.integer(at) as f64).into(),
            _ => Complex64::new(flat.float(parts * at), if parts == 2 { flat.float(2 * at + 1) } else { 0.0 }),
        };
        let (rows, columns) = (shape[1], shape.get(2).copied().unwrap_or(1));
        (0..shape[0])
            .map(|it| Self::new(rows, columns, |row, column| entry((it * rows + row) * columns + column)))
            .collect()
    }

    pub fn stack(element: ElementType, matrices: &[Self]) -> Literal {
        let (component, parts) = (element.component(), 1 + usize::from(element.is_complex()));
        let numbers = matrices.iter().flat_map(|it| &it.entries).flat_map(|it| [it.re, it.im].into_iter().take(parts));
        let bytes = numbers.flat_map(|number| Literal::from_f64(component, number).bytes().to_vec()).collect();
        Literal::new(TensorType::new(element, &[matrices.len(), matrices[0].rows, matrices[0].columns]), bytes)
    }
}

pub fn epsilon(element: ElementType) -> f64 {
    if element.component() == ElementType::F32 { f32::EPSILON.into() } else { f64::EPSILON }
}

pub const KINDS: usize = 14;

/// A matrix of one of the kinds. Kind 0 is plain noise.
pub fn sample(random: &mut Rng, element: ElementType, [rows, columns]: [usize; 2], kind: usize) -> Matrix {
    let mut noise = |rows, columns| {
        let imaginary = f64::from(element.is_complex());
        Matrix::new(rows, columns, |_, _| Complex64::new(random.f64() - 0.5, imaginary * (random.f64() - 0.5)))
    };
    let (a, extreme) = (noise(rows, columns), if element.component() == ElementType::F32 { 1e30 } else { 1e280 });
    let pattern = |entry: &dyn Fn(usize, usize) -> f64| Matrix::new(rows, columns, entry);
    match kind {
        0 => a,
        1 => noise(rows, 2).times(&noise(2, columns)),
        // All values but one are equal.
        2 => {
            let x = noise(rows.max(columns), 1);
            a.map(|row, column, _| x.at(row, 0) * x.at(column, 0).conj() + f64::from(row == column))
        }
        3 => a.map(|_, _, entry| entry * extreme),
        4 => a.map(|_, _, entry| entry / extreme),
        5 => a.map(|row, column, entry| entry * 1e-12f64.powf((row + column) as f64 / (rows + columns) as f64)),
        6 => a.map(|row, column, entry| entry * 1e12f64.powf((row + column) as f64 / (rows + columns) as f64)),
        7 => pattern(&|_, _| 0.0),
        8 => pattern(&|_, _| 1.0),
        // A cycle, which the usual shifts leave as it is.
        9 => pattern(&|row, column| f64::from(row == (column + 1) % rows)),
        // One Jordan block.
        10 => pattern(&|row, column| f64::from(row == column || row == column + 1)),
        // Wilkinson's matrices, barely joined, whose values come in tight clusters.
        11 => pattern(&|row, column| match row.abs_diff(column) {
            0 => (row % 11).abs_diff(5) as f64,
            1 if row.max(column) % 11 == 0 => 1e-6,
            distance => f64::from(distance == 1),
        }),
        // The cosine transform, whose singular values differ only by rounding.
        12 => pattern(&|row, column| {
            ((row as f64 + 0.5) * (column as f64 + 0.5) * std::f64::consts::PI / rows as f64).cos()
        }),
        _ => a.map(|_, _, entry| (entry.re * 2.2).round().into()),
    }
}
