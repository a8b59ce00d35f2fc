//! The Schur form and the eigenvectors of a general matrix.

mod balance;
mod blocks;
mod iteration;
mod multishift;
mod vectors;

use super::basics::{Engine, List, Matrix, Real, Result, Scalar, Workspace};
use super::reflectors::Product;
use balance::Balance;

/// A Hessenberg or quasi-triangular matrix, and the basis in which it has that form. If the basis has no rows, only the
/// eigenvalues are wanted, and entries outside the active block are not updated.
#[derive(Clone, Copy)]
struct Form<'a, T> {
    t: Matrix<'a, T>,
    basis: Matrix<'a, T>,
}

type Complex<T> = <<T as Scalar>::Real as Real>::Complex;

impl<T: Scalar> Engine<'_, T> {
    /// Makes `form.t` Hessenberg. Its basis starts as the identity.
    fn reduce(&self, Form { t, basis }: Form<T>) -> Result {
        let memory = Workspace::new();
        let taus = memory.list(t.rows() - 1)?;
        self.hessenberg(t, taus)?;
        if basis.rows() > 0 {
            self.apply_shifted_reflectors(t, taus, basis, Product::OfIdentity)?;
        }
        (2..t.rows()).for_each(|row| t.part(row.., row - 2..row - 1).update(|_| T::ZERO));
        Ok(())
    }

    /// `basis` starts as the identity. Says whether it converged.
    pub fn schur(&self, t: Matrix<T>, basis: Matrix<T>) -> Result<bool> {
        let balance = Balance::permute(t);
        self.reduce(Form { t, basis })?;
        let converged = self.triangularize(Form { t, basis })?;
        balance.restore_order(basis);
        Ok(converged)
    }

    /// Overwrites `t`. The left and right eigenvectors go to those of `sides` that have rows. Returns whether it
    /// converged.
    pub fn eig(&self, t: Matrix<T>, values: List<Complex<T>>, sides: [Matrix<Complex<T>>; 2]) -> Result<bool> {
        let (memory, order, mut balance) = (Workspace::new(), t.rows(), Balance::permute(t));
        balance.scale(t);
        let form = Form { t, basis: memory.identity(sides[0].rows().max(sides[1].rows()), order)? };
        self.reduce(form)?;
        if !self.triangularize(form)? {
            return Ok(false);
        }
        values.iter().enumerate().for_each(|(at, cell)| cell.set(Scalar::narrow(blocks::value(t, at))));
        for (vectors, is_left) in sides.into_iter().zip([true, false]).filter(|(vectors, _)| vectors.rows() > 0) {
            self.eigenvectors(form, &balance, is_left, vectors)?;
        }
        Ok(true)
    }
}
