//! Products, transforms and factorizations.

use tenon_ir::{
    self as ir, Builder, Convolution, ConvolutionLayout, Dimensions, Dot, ElementType, Fft, FftKind, Precision,
    TriangularSolve, Value,
};

use super::{constant, exactly, normalization, reduction};
use crate::error::{Result, ensure, error};
use crate::syntax::{Attribute, Operation, Type};

fn precision(operation: &Operation) -> Result<Precision> {
    // An algorithm names the least accuracy that it needs. The default meets one pass on 16-bit operands, and full accuracy
    // meets any.
    let is_single_pass = |ty: &Attribute| {
        let passes = operation.attribute("num_primitive_operations").and_then(Attribute::integer);
        let is_narrow = |ty: &Type| matches!(ty, Type::Element(ElementType::Bf16 | ElementType::F16));
        passes == Some(1) && matches!(ty, Attribute::Type(ty) if is_narrow(ty))
    };
    let is_default = operation.attribute("lhs_precision_type").is_none_or(is_single_pass);
    let mut highest = if is_default { Precision::Default } else { Precision::Highest };
    let operands = operation.list("precision_config")?;
    ensure!(operands.len() <= 2, Invalid, "there are {} precisions, for two operands", operands.len());
    for operand in operands {
        highest = highest.max(match operand.text() {
            Some(b"DEFAULT") => Precision::Default,
            Some(b"HIGH") => Precision::High,
            Some(b"HIGHEST") => Precision::Highest,
            _ => return Err(error!(Invalid, "a precision must be DEFAULT, HIGH or HIGHEST")),
        });
    }
    Ok(highest)
}

/// The product that an operation's dimension numbers describe.
pub fn dot_general(operation: &Operation) -> Result<Dot> {
    Ok(Dot {
        left_batch: operation.sizes("lhs_batching_dimensions")?,
        right_batch: operation.sizes("rhs_batching_dimensions")?,
        left_contracting: operation.sizes("lhs_contracting_dimensions")?,
        right_contracting: operation.sizes("rhs_contracting_dimensions")?,
        precision: precision(operation)?,
        element: operation.declared(0)?.element,
    })
}

pub fn general_dot(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    Ok(builder.single(ir::Operation::Dot(Box::new(dot_general(operation)?)), operands)?)
}

pub fn dot(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let ranks = exactly::<2>(operands)?.map(|operand| builder.ty(operand).rank());
    ensure!(matches!(ranks, [1 | 2, 1 | 2]), Invalid, "the operands must be vectors or matrices");
    let mut dot = dot_general(operation)?;
    (dot.left_contracting, dot.right_contracting) = ([ranks[0] - 1][..].into(), [0][..].into());
    Ok(builder.single(ir::Operation::Dot(Box::new(dot)), operands)?)
}

pub fn einsum(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let (equation, element) = (operation.text("einsum_config")?, operation.declared(0)?.element);
    let unsupported =
        || error!(Unsupported, "the equation must have the form ab,bc->ac, with no letter twice in a term");
    let equation =
        str::from_utf8(equation).ok().filter(|text| text.len() < 1024).ok_or_else(unsupported)?.replace(' ', "");
    let (inputs, output) = equation.split_once("->").ok_or_else(unsupported)?;
    let mut terms: Vec<Vec<u8>> = inputs.split(',').chain([output]).map(Vec::from).collect();
    let is_plain =
        |term: &Vec<u8>| (0..term.len()).all(|at| term[at].is_ascii_alphabetic() && !term[..at].contains(&term[at]));
    if !terms.iter().all(is_plain) {
        return Err(unsupported());
    }
    let (output, mut operands) = (terms.pop().unwrap_or_default(), operands.to_vec());
    let fits = operands.iter().map(|&operand| builder.ty(operand).rank()).eq(terms.iter().map(Vec::len));
    ensure!(fits && operands.len() <= 2, Invalid, "the equation does not fit the operands' ranks");
    let places = |term: &[u8], letters: &[u8]| -> Dimensions {
        letters.iter().filter_map(|letter| term.iter().position(|it| it == letter)).collect()
    };

    for index in 0..terms.len() {
        let shared = |letter: &u8| terms.iter().chain([&output]).filter(|term| term.contains(letter)).count() > 1;
        let (kept, summed): (Vec<u8>, Vec<u8>) = terms[index].iter().partition(|letter| shared(letter));
        if !summed.is_empty() {
            let operand = builder.convert(operands[index], element)?;
            operands[index] = normalization::sum(builder, operand, places(&terms[index], &summed))?;
            terms[index] = kept;
        }
    }
    let (product, letters) = match &terms[..] {
        [left, right] => {
            let common = left.iter().filter(|letter| right.contains(letter));
            let (batch, contracted): (Vec<u8>, Vec<u8>) = common.partition(|letter| output.contains(letter));
            let dot = Dot {
                left_batch: places(left, &batch),
                right_batch: places(right, &batch),
                left_contracting: places(left, &contracted),
                right_contracting: places(right, &contracted),
                precision: Precision::Default,
                element,
            };
            let free = left.iter().chain(right).filter(|letter| left.contains(letter) != right.contains(letter));
            (builder.single(ir::Operation::Dot(Box::new(dot)), &operands)?, batch.iter().chain(free).copied().collect())
        }
        _ => (builder.convert(operands[0], element)?, terms[0].clone()),
    };
    ensure!(output.len() == letters.len(), Invalid, "the result has a letter that no operand has");
    Ok(builder.transpose(product, &places(&letters, &output))?)
}

pub fn convolution(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let ([input, mut filter], padding) = if operation.name.operation == "dynamic_conv" {
        let [input, filter, padding] = exactly(operands)?;
        ([input, filter], constant::integers(builder, padding)?)
    } else {
        (exactly(operands)?, operation.integers("padding")?)
    };
    let layout = |batch, feature, spatial| -> Result<_> {
        let (batch, feature) = (operation.size_or(batch, 0)?, operation.size_or(feature, 0)?);
        Ok(ConvolutionLayout { batch, feature, spatial: operation.sizes(spatial)? })
    };
    let filter_layout =
        layout("kernel_output_feature_dimension", "kernel_input_feature_dimension", "kernel_spatial_dimensions")?;
    let ty = builder.ty(filter);
    let sizes: Option<Dimensions> = filter_layout.spatial.iter().map(|&it| ty.shape.get(it).copied()).collect();
    let sizes = sizes.ok_or_else(|| error!(Invalid, "{ty} lacks one of the dimensions {:?}", filter_layout.spatial))?;

    let reversal = operation.integers("window_reversal")?;
    ensure!(
        reversal.is_empty() || reversal.len() == sizes.len(),
        Invalid,
        "the reversal must have {} entries",
        sizes.len()
    );
    let reversed = filter_layout.spatial.iter().zip(reversal).filter(|(_, reversed)| *reversed != 0);
    let mut reversed: Dimensions = reversed.map(|(&dimension, _)| dimension).collect();
    if !reversed.is_empty() {
        reversed.sort_unstable();
        filter = builder.single(ir::Operation::Reverse(reversed), &[filter])?;
    }
    let convolution = Convolution {
        input: layout("input_batch_dimension", "input_feature_dimension", "input_spatial_dimensions")?,
        filter: filter_layout,
        output: layout("output_batch_dimension", "output_feature_dimension", "output_spatial_dimensions")?,
        windows: reduction::windows(operation, &sizes, &padding, ["lhs_dilation", "rhs_dilation"])?,
        feature_groups: operation.size_or("feature_group_count", 1)?,
        batch_groups: operation.size_or("batch_group_count", 1)?,
        precision: precision(operation)?,
        element: operation.declared(0)?.element,
    };
    Ok(builder.single(ir::Operation::Convolution(Box::new(convolution)), &[input, filter])?)
}

pub fn fft(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let kind = operation.required("fft_type", "FFT, IFFT, RFFT or IRFFT", |kind| match kind.text()? {
        b"FFT" => Some(FftKind::Forward),
        b"IFFT" => Some(FftKind::Inverse),
        b"RFFT" => Some(FftKind::RealToComplex),
        b"IRFFT" => Some(FftKind::ComplexToReal),
        _ => None,
    })?;
    let mut lengths = operation.sizes("fft_length")?;
    let shape = &builder.ty(exactly::<1>(operands)?[0]).shape;
    // Between complex arrays, only the number of lengths has a meaning.
    if matches!(kind, FftKind::Forward | FftKind::Inverse) && lengths.len() <= shape.len() {
        lengths = shape[shape.len() - lengths.len()..].into();
    }
    Ok(builder.single(ir::Operation::Fft(Fft { kind, lengths }), operands)?)
}

pub fn cholesky(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    Ok(builder.single(ir::Operation::Cholesky { lower: operation.flag("lower")? }, operands)?)
}

pub fn triangular_solve(builder: &mut Builder, operation: &Operation, operands: &[Value]) -> Result<Value> {
    let expected = "NO_TRANSPOSE, TRANSPOSE or ADJOINT";
    let (transpose, conjugate) = operation.required("transpose_a", expected, |mode| match mode.text()? {
        b"NO_TRANSPOSE" => Some((false, false)),
        b"TRANSPOSE" => Some((true, false)),
        b"ADJOINT" => Some((true, true)),
        _ => None,
    })?;
    let (left_side, lower) = (operation.flag("left_side")?, operation.flag("lower")?);
    let solve =
        TriangularSolve { left_side, lower, unit_diagonal: operation.flag("unit_diagonal")?, transpose, conjugate };
    Ok(builder.single(ir::Operation::TriangularSolve(solve), operands)?)
}
