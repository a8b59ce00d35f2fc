//! The custom calls by which JAX reaches LAPACK, the GPU vendors' solvers and its own kernels.
//!
//! Each becomes operations of the tensor program, so a program that was made for one platform runs on any. The layouts
//! on such a call say only how the callee wants its memory, and are ignored.

mod arrays;
mod factorizations;
mod kernels;
mod spectra;
mod trivial;

use tenon_ir::{Builder, Value, Values};

use super::custom_call::configuration;
use crate::error::{Result, error};
use crate::syntax::{Attribute, Operation};

struct Call<'a> {
    builder: &'a mut Builder,
    operation: &'a Operation<'a>,
    operands: &'a [Value],
    /// LAPACK's settings are letters, and some of its calls have more results than the vendors'.
    is_lapack: bool,
}

/// The routine's name, without its library, element type or suffix.
fn routine(target: &str) -> Option<&str> {
    if let Some(typed) = target.strip_prefix("lapack_") {
        return typed.strip_prefix(['s', 'd', 'c', 'z'])?.strip_suffix("_ffi");
    }
    let on_gpu = target.strip_prefix("cu").or_else(|| target.strip_prefix("hip"));
    match on_gpu.and_then(|rest| rest.split_once('_')) {
        Some(("", name @ ("lu_pivots_to_permutation" | "tridiagonal_solve_perturbed")) | ("hybrid", name)) => {
            Some(name)
        }
        // Without the suffix, these are older calls whose settings are an opaque structure.
        Some(("" | "solver" | "sparse", rest)) => rest.strip_suffix("_ffi"),
        _ if target.starts_with(char::is_uppercase) => Some(target),
        _ if target == "tridiagonal_solve_perturbed_ffi" => target.strip_suffix("_ffi"),
        _ => target.strip_prefix("cpu_")?.strip_suffix("_ffi"),
    }
}

/// The results of a call, if its target is one of these.
pub fn expand(
    builder: &mut Builder,
    operation: &Operation,
    target: &[u8],
    operands: &[Value],
) -> Result<Option<Values>> {
    let Some(name) = str::from_utf8(target).ok().and_then(routine) else { return Ok(None) };
    let mut call = Call { builder, operation, operands, is_lapack: target.starts_with(b"lapack_") };
    let results = match name {
        "potrf" => call.cholesky(),
        "trsm" => call.triangular_solve(),
        "getrf" => call.lu(),
        "LuDecomposition" => call.apply(tenon_ir::LinearAlgebra::Lu, operands),
        "geqrf" | "Qr" => call.apply(tenon_ir::LinearAlgebra::Qr, operands),
        "geqp3" => call.pivoted_qr(),
        "orgqr" | "ungqr" | "ProductOfElementaryHouseholderReflectors" => {
            call.apply(tenon_ir::LinearAlgebra::ReflectorProduct, operands)
        }
        "ormqr" | "unmqr" => call.apply_reflectors(),
        "gehrd" => call.hessenberg(),
        "sytrd" | "hetrd" => call.tridiagonal(),
        "gtsv" | "gtsv2" => call.tridiagonal_solve(),
        "tridiagonal_solve_perturbed" => {
            call.apply(tenon_ir::LinearAlgebra::TridiagonalSolve { perturb: true }, operands)
        }

        "syevd" | "heevd" => call.eigh(),
        "Eigh" => call.portable_eigh(),
        "gesdd" | "gesvd" => call.svd(false),
        "gesvdj" | "gesvdp" => call.svd(true),
        "geev" if !call.is_lapack => call.packed_eig(),
        "geev" | "eig_real" | "eig_comp" => call.eig(),
        "gees" => call.schur(),

        "lu_pivots_to_permutation" => call.pivots_to_permutation(),
        "cholesky_update" => call.cholesky_update(),
        "syrk" => call.symmetric_product(),
        "csr_sparse_dense" => call.sparse_product(),
        "threefry2x32" => call.threefry(),
        "lgamma" | "digamma" => {
            crate::chlo::elementwise(call.builder, name, operands).map(|it| [it].into_iter().collect())
        }
        _ => return Ok(None),
    };
    results.map(Some)
}

impl Call<'_> {
    fn setting<T>(&self, name: &str, what: &str, read: impl Fn(&Attribute) -> Option<T>) -> Result<T> {
        let value = configuration(self.operation).and_then(|all| read(all.dictionary()?.get(name)?));
        value.ok_or_else(|| error!(Invalid, "the configuration needs `{name}`, {what}"))
    }

    fn flag(&self, name: &str) -> Result<bool> {
        self.setting(name, "a truth value", |value| value.flag())
    }

    fn letter(&self, name: &str, choices: &str) -> Result<char> {
        let read = |value: &Attribute| choices.chars().find(|&choice| value.size() == Some(choice as usize));
        self.setting(name, &format!("the code of one of the letters {choices}"), read)
    }

    /// Whether the lower triangle is the one that counts.
    fn lower(&self) -> Result<bool> {
        if self.is_lapack { Ok(self.letter("uplo", "LU")? == 'L') } else { self.flag("lower") }
    }

    /// A result that the callee was told to leave alone.
    fn unset(&mut self, result: usize) -> Result<Value> {
        Ok(self.builder.fill(self.operation.declared_static(result)?, 0.0)?)
    }
}
