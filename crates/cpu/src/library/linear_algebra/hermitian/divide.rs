//! Divide and conquer: solve two halves, and join them by a change of rank one, which is mostly matrix products.
//!
//! Bases start as the identity, or have no rows if only the values are wanted. Values come out in no order.

use super::secular::{Poles, Root};
use super::{Diagonals, order};
use crate::library::contraction::Store;
use crate::library::linear_algebra::basics::Operand::Plain;
use crate::library::linear_algebra::basics::{Engine, List, Matrix, Real, Result, Workspace, rotation};
use crate::library::simd::vectorized;

/// Up to this many rows, the QL or QR iteration is used instead of dividing further.
const LEAF: usize = 16;

/// Which rows of a basis may be other than zero in a column.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reach {
    Top,
    Both,
    Bottom,
}

/// Two solved halves, and the weights that couple them.
struct Join<'a, R> {
    values: List<'a, f64>,
    z: Vec<f64>,
    /// The eigenvectors, or the right and the left singular vectors.
    bases: &'a [Matrix<'a, R>],
    /// The first row and column of the second half.
    split: usize,
    /// For singular values, the column of the row that held the weights. Its value is zero.
    hub: Option<usize>,
    /// What is negligible, as a weight and as a distance between values.
    tolerances: [f64; 2],
}

fn greatest(values: List<f64>) -> f64 {
    values.iter().map(|cell| cell.get().abs()).fold(0.0, f64::max)
}

impl<R: Real> Engine<'_, R> {
    pub(super) fn solve_tridiagonal(&self, diagonals: Diagonals, basis: Matrix<R>) -> Result<bool> {
        let (on, size) = (diagonals.on, diagonals.on.len());
        if size <= LEAF || basis.rows() == 0 {
            return Ok(self.iterate_tridiagonal(diagonals, basis));
        }
        let (split, coupling) = (size / 2, diagonals.beside[size / 2 - 1].get());
        on[split - 1..=split].iter().for_each(|cell| cell.set(cell.get() - coupling.abs()));
        for half in [0..split, split..size] {
            if !self.solve_tridiagonal(diagonals.part(half.clone()), basis.part(half.clone(), half))? {
                return Ok(false);
            }
        }
        let root = coupling.abs().sqrt();
        let weight = |at| {
            if at < split {
                root * basis.get(split - 1, at).re()
            } else {
                root.copysign(coupling) * basis.get(split, at).re()
            }
        };
        let tolerance = (2.0 * R::EPSILON * greatest(on).max(coupling.abs())).max(1e-60);
        let (z, tolerances) = ((0..size).map(weight).collect(), [tolerance / root, tolerance]);
        self.join(Join { values: on, z, bases: &[basis], split, hub: None, tolerances }).map(|()| true)
    }

    /// The right basis has a column more than the left one if the matrix has.
    pub(super) fn solve_bidiagonal(&self, diagonals: Diagonals, [left, right]: [Matrix<R>; 2]) -> Result<bool> {
        let (on, size) = (diagonals.on, diagonals.on.len());
        if size <= LEAF || left.rows() == 0 {
            return Ok(self.iterate_bidiagonal(diagonals, [left, right]));
        }
        let (hub, split) = (size / 2, size / 2 + 1);
        let (upper, lower) = (on[hub].replace(0.0), diagonals.beside[hub].get());
        if !self.solve_bidiagonal(diagonals.part(0..hub), [left.part(..hub, ..hub), right.part(..split, ..split)])?
            || !self.solve_bidiagonal(diagonals.part(split..size), [left, right].map(|it| it.part(split.., split..)))?
        {
            return Ok(false);
        }
        let weight = |at| if at < split { upper * right.get(hub, at).re() } else { lower * right.get(split, at).re() };
        let mut z: Vec<f64> = (0..right.columns()).map(weight).collect();
        if let Some(extra) = z.get(size).copied() {
            let (cosine, sine);
            (cosine, sine, z[hub]) = rotation(z[hub], extra);
            self.rotate(right, [hub, size], cosine, sine);
        }
        let tolerance = (2.0 * R::EPSILON * greatest(on).max(upper.abs()).max(lower.abs())).max(1e-40);
        z[hub] = z[hub].abs().max(tolerance).copysign(z[hub]);
        let bases = &[right.part(.., ..size), left];
        self.join(Join { values: on, z, bases, split, hub: Some(hub), tolerances: [tolerance; 2] }).map(|()| true)
    }

    /// Finds the columns that the coupling changes, by ascending value. Of two with nearly the same value, a rotation
    /// leaves only one coupled.
    fn deflate(&self, join: &mut Join<R>, reaches: &mut [Reach]) -> Vec<usize> {
        let (values, z, mut coupled) = (join.values, &mut join.z, Vec::from_iter(join.hub));
        for at in order(values, 1.0).into_iter().filter(|&at| Some(at) != join.hub) {
            if z[at].abs() <= join.tolerances[0] {
                continue;
            }
            match coupled.last().copied() {
                Some(hub) if Some(hub) == join.hub => values[at].set(values[at].get().max(join.tolerances[1] / 2.0)),
                Some(previous) => {
                    let ((cosine, sine, length), distance) =
                        (rotation(z[at], z[previous]), values[at].get() - values[previous].get());
                    if (distance * cosine * sine).abs() <= join.tolerances[1] {
                        join.bases.iter().for_each(|&basis| self.rotate(basis, [at, previous], cosine, sine));
                        values[previous].set(values[previous].get() + distance * sine * sine);
                        values[at].set(values[at].get() - distance * sine * sine);
                        z[at] = length;
                        if reaches[at] != reaches[previous] {
                            reaches[at] = Reach::Both;
                        }
                        coupled.pop();
                    }
                }
                None => {}
            }
            coupled.push(at);
        }
        coupled
    }

    fn join(&self, mut join: Join<R>) -> Result {
        let reach = |at| {
            if Some(at) == join.hub {
                Reach::Both
            } else if at < join.split {
                Reach::Top
            } else {
                Reach::Bottom
            }
        };
        let mut reaches: Vec<Reach> = (0..join.values.len()).map(reach).collect();
        let coupled = self.deflate(&mut join, &mut reaches);
        let (count, memory, isa) = (coupled.len(), Workspace::new(), self.isa);
        let (values, mut z): (Vec<f64>, Vec<f64>) =
            coupled.iter().map(|&at| (join.values[at].get(), join.z[at])).unzip();
        let poles = Poles { values: &values, squared: join.hub.is_some() };
        let accuracy = (R::EPSILON / 1024.0).max(4.0 * f64::EPSILON);
        let roots = self.map_range(count, 8 * count, &|at| {
            vectorized(
                isa,
                #[inline(always)]
                || poles.root(&z, at, accuracy),
            )
        });
        vectorized(
            isa,
            #[inline(always)]
            || poles.reweigh(&roots, &mut z),
        );

        // With the columns grouped by their reach, the products skip the blocks of zeros.
        let mut grouped: Vec<usize> = (0..count).collect();
        grouped.sort_by_key(|&at| reaches[coupled[at]]);
        let [top, both] =
            [Reach::Top, Reach::Both].map(|reach| coupled.iter().filter(|&&it| reaches[it] <= reach).count());
        let (grouped_values, grouped_z): (Vec<f64>, Vec<f64>) = grouped.iter().map(|&at| (values[at], z[at])).unzip();
        let mixing = memory.matrix(count, count)?;
        for (side, &basis) in join.bases.iter().enumerate() {
            let hub = grouped.iter().position(|&at| at == 0).filter(|_| side == 1);
            self.fill_columns(mixing, 2, &|at, column| {
                vectorized(
                    isa,
                    #[inline(always)]
                    || vector(column, Poles { values: &grouped_values, ..poles }, &grouped_z, roots[at], hub),
                );
            });
            // The products fill the first columns, so the uncoupled ones among those move to where the coupled ones
            // were.
            let memory = Workspace::new();
            let before = memory.matrix(basis.rows(), count)?;
            for (column, source) in grouped.iter().map(|&at| coupled[at]).enumerate() {
                before.part(.., column..=column).copy_from(basis.part(.., source..=source));
            }
            moves(&coupled).for_each(|(from, to)| basis.part(.., to..=to).copy_from(basis.part(.., from..=from)));
            for (rows, terms) in [(0..join.split, 0..both), (join.split..basis.rows(), top..count)] {
                let (before, mixing) = (before.part(rows.clone(), terms.clone()), mixing.part(terms, ..));
                self.multiply(basis.part(rows, ..count), Store::Replace, Plain(before), Plain(mixing))?;
            }
        }
        moves(&coupled).for_each(|(from, to)| join.values[to].set(join.values[from].get()));
        join.values.iter().zip(roots).for_each(|(cell, root)| cell.set(poles.value(root)));
        Ok(())
    }
}

/// Pairs each uncoupled column among the first with a coupled one beyond them.
fn moves(coupled: &[usize]) -> impl Iterator<Item = (usize, usize)> {
    let mut is_coupled = vec![false; coupled.len()];
    coupled.iter().filter(|&&at| at < coupled.len()).for_each(|&at| is_coupled[at] = true);
    (0..coupled.len()).filter(move |&at| !is_coupled[at]).zip(coupled.iter().copied().filter(|&at| at >= coupled.len()))
}

/// A root's eigenvector or right singular vector or, given the position of the hub, its left singular vector.
#[inline(always)]
fn vector<R: Real>(column: List<R>, poles: Poles, z: &[f64], root: Root, hub: Option<usize>) {
    let entry = |(&value, &z): (&f64, &f64)| z * if hub.is_some() { value } else { 1.0 } / poles.gap(value, root);
    let mut entries = vec![0.0; z.len().next_multiple_of(8)];
    entries.iter_mut().zip(poles.values.iter().zip(z)).for_each(|(to, term)| *to = entry(term));
    hub.into_iter().for_each(|hub| entries[hub] = -1.0);
    let mut squares = [0.0; 8];
    for group in entries.as_chunks::<8>().0 {
        squares.iter_mut().zip(group).for_each(|(square, entry)| *square += entry * entry);
    }
    let scale = squares.iter().sum::<f64>().sqrt().recip();
    column.iter().zip(entries).for_each(|(cell, entry)| cell.set(R::real(entry * scale)));
}
