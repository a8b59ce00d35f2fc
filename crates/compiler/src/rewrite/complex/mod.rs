//! Turns each complex array into two real ones, so that no kernel knows of complex numbers.
//!
//! Complex arrays remain only at the borders: parameters, results and calls. There they are
//! bitcasts of real arrays with a last dimension of 2.

mod arithmetic;

use arithmetic::Complex;
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tenon_ir::{BinaryOp, Builder, Function, Instruction, Literal, Operation, SliceRange, UnaryOp, Value, Values};

use super::expand::select_and_scatter;
use super::formula::Formula;
use super::rebuild;
use crate::Target;
use crate::error::Result;

pub(crate) fn split_complex(function: &Function) -> Result<Option<Function>> {
    mentions_complex(function).then(|| split(function)).transpose()
}

fn mentions_complex(function: &Function) -> bool {
    function.instructions().iter().any(|instruction| {
        instruction.operands.iter().chain(&instruction.results).any(|&value| function.ty(value).element.is_complex())
            || instruction.operation.functions().into_iter().any(|nested| mentions_complex(nested))
    })
}

fn split(function: &Function) -> Result<Function> {
    let mut parts = FxHashMap::default();
    rebuild(function, |builder, instruction, operands| {
        Splitter { builder, parts: &mut parts }.instruction(function, instruction, operands)
    })
}

/// Rewrites a nested function to take and return real and imaginary parts. Parameters are split in groups of `run`,
/// which is 2 for a comparator: `(left, right)` becomes `(left real, right real, left imaginary, right imaginary)`.
fn split_nested(function: &Function, run: usize) -> Result<Function> {
    let (mut builder, mut parts) = (Builder::new(), FxHashMap::default());
    let mut splitter = Splitter { builder: &mut builder, parts: &mut parts };
    let mut arguments = Vec::new();
    for parameters in function.parameters().chunks(run) {
        let ty = function.ty(parameters[0]);
        let count = if ty.element.is_complex() { 2 * run } else { run };
        let fresh = super::declare(splitter.builder, vec![&ty.with_element(ty.element.component()); count])?;
        for position in 0..run {
            arguments.push(match fresh.get(run + position) {
                Some(&imaginary) => splitter.join([fresh[position], imaginary])?,
                None => fresh[position],
            });
        }
    }
    let results = builder.copy(function, &arguments, |builder, instruction, operands| {
        Splitter { builder, parts: &mut parts }.instruction(function, instruction, operands)
    })?;
    let results = Splitter { builder: &mut builder, parts: &mut parts }.flatten(&results)?;
    super::prune::prune(builder.finish(&results))
}

struct Splitter<'a> {
    builder: &'a mut Builder,
    /// The real and imaginary parts of the complex values so far. The values themselves mostly end up unused.
    parts: &'a mut FxHashMap<Value, [Value; 2]>,
}

impl Splitter<'_> {
    fn is_complex(&self, value: Value) -> bool {
        self.builder.ty(value).element.is_complex()
    }

    /// The parts of any number.
    fn parts(&mut self, value: Value) -> Result<[Value; 2]> {
        if let Some(&parts) = self.parts.get(&value) {
            return Ok(parts);
        }
        let ty = self.builder.ty(value).clone();
        if !ty.element.is_complex() {
            return Ok([value, self.builder.fill(&ty, 0.0)?]);
        }
        let component = ty.element.component();
        let scalar = self.builder.function().constant(value).filter(|_| ty.rank() == 0).map(|literal| literal.bits(0));
        let mut part = |part: usize| match scalar {
            Some(bits) => {
                self.builder.constant(Literal::from_bits(component, bits >> (part as u32 * component.bits())))
            }
            None => {
                let pairs = self.builder.bitcast(value, component)?;
                let column = self.builder.slice_along(pairs, ty.rank(), SliceRange::new(part, part + 1))?;
                self.builder.reshape(column, &ty.shape)
            }
        };
        let parts = [part(0)?, part(1)?];
        self.parts.insert(value, parts);
        Ok(parts)
    }

    fn join(&mut self, parts: [Value; 2]) -> Result<Value> {
        let ty = self.builder.ty(parts[0]).clone();
        let shape = [&ty.shape[..], &[1]].concat();
        let columns = [self.builder.reshape(parts[0], &shape)?, self.builder.reshape(parts[1], &shape)?];
        let pairs = self.builder.concatenate(&columns, ty.rank())?;
        let value = self.builder.bitcast(pairs, ty.element.complex().unwrap_or(ty.element))?;
        self.parts.insert(value, parts);
        Ok(value)
    }

    fn flatten(&mut self, values: &[Value]) -> Result<Values> {
        let mut flat = Values::new();
        for &value in values {
            if self.is_complex(value) { flat.extend(self.parts(value)?) } else { flat.push(value) }
        }
        Ok(flat)
    }

    fn instruction(&mut self, function: &Function, instruction: &Instruction, operands: &[Value]) -> Result<Values> {
        let operation = &instruction.operation;
        let gives_complex = instruction.results.iter().any(|&result| function.ty(result).element.is_complex());
        let involved = gives_complex || operands.iter().any(|&operand| self.is_complex(operand));
        let result = match operation {
            Operation::While { .. }
            | Operation::Case(_)
            | Operation::Scatter { .. }
            | Operation::Reduce { .. }
            | Operation::ReduceWindow { .. }
            | Operation::Cumulative { .. }
            | Operation::Sort { .. } => return self.variadic(function, instruction, operands),
            _ if !involved => return Ok(self.builder.push(operation.clone(), operands)?),
            Operation::SelectAndScatter { windows, select, combiner } => {
                // Expand it first, into operations that this pass can split.
                let mut expansion = Builder::new();
                let parameters = super::declare(&mut expansion, operands.iter().map(|&it| self.builder.ty(it)))?;
                let result =
                    select_and_scatter(&mut expansion, windows, select, combiner, &parameters, &Target::default())?;
                let (expansion, parts) = (expansion.finish(&[result]), &mut *self.parts);
                return self.builder.copy(&expansion, operands, |builder, instruction, operands| {
                    Splitter { builder, parts }.instruction(&expansion, instruction, operands)
                });
            }
            Operation::Iota { ty, dimension } => {
                let real = self.builder.iota(ty.with_element(ty.element.component()), *dimension)?;
                let parts = self.parts(real)?;
                self.join(parts)?
            }
            Operation::Convert(element) if !self.is_complex(operands[0]) => {
                let real = self.builder.convert(operands[0], element.component())?;
                let parts = self.parts(real)?;
                self.join(parts)?
            }
            Operation::Convert(element) => {
                let [real, imaginary] = self.parts(operands[0])?;
                let [real, imaginary] = [real, imaginary].map(|part| self.builder.convert(part, element.component()));
                if gives_complex { self.join([real?, imaginary?])? } else { real? }
            }
            Operation::Unary(UnaryOp::Real) => self.parts(operands[0])?[0],
            Operation::Unary(UnaryOp::Imaginary) => self.parts(operands[0])?[1],
            Operation::Binary(BinaryOp::Complex) => self.join([operands[0], operands[1]])?,
            Operation::Select
            | Operation::Broadcast { .. }
            | Operation::Reshape(_)
            | Operation::Transpose(_)
            | Operation::Reverse(_)
            | Operation::Slice(_)
            | Operation::Pad(_)
            | Operation::Concatenate(_)
            | Operation::DynamicSlice(_)
            | Operation::DynamicUpdateSlice
            | Operation::Gather { .. } => {
                let parts = [self.on_part(operation, operands, 0)?, self.on_part(operation, operands, 1)?];
                self.join(parts)?
            }
            Operation::Dot(_) | Operation::Convolution(_) => self.product(operation, operands, gives_complex)?,
            _ if operation.is_elementwise() => return self.elementwise(operation, operands),
            _ => return Ok(self.builder.push(operation.clone(), operands)?),
        };
        Ok(smallvec![result])
    }

    /// An operation that only moves numbers, applied to one part.
    fn on_part(&mut self, operation: &Operation, operands: &[Value], part: usize) -> Result<Value> {
        let pick = |&operand: &Value| Ok(if self.is_complex(operand) { self.parts(operand)?[part] } else { operand });
        let operands = operands.iter().map(pick).collect::<Result<Values>>()?;
        Ok(self.builder.single(operation.clone(), &operands)?)
    }

    /// Splits a variadic operation by passing each part as a separate array.
    fn variadic(&mut self, function: &Function, instruction: &Instruction, operands: &[Value]) -> Result<Values> {
        let run = if matches!(instruction.operation, Operation::Sort { .. }) { 2 } else { 1 };
        let operation = instruction.operation.map_functions(|it| split_nested(it, run))?;
        let operands = self.flatten(operands)?;
        let flat = self.builder.push(operation, &operands)?;
        let mut position = 0;
        let gather = |&result: &Value| {
            let is_complex = function.ty(result).element.is_complex();
            position += 1 + usize::from(is_complex);
            if is_complex { self.join([flat[position - 2], flat[position - 1]]) } else { Ok(flat[position - 1]) }
        };
        instruction.results.iter().map(gather).collect()
    }

    fn product(&mut self, operation: &Operation, operands: &[Value], gives_complex: bool) -> Result<Value> {
        let mut operation = operation.clone();
        match &mut operation {
            Operation::Dot(dot) => dot.element = dot.element.component(),
            Operation::Convolution(convolution) => convolution.element = convolution.element.component(),
            _ => {}
        }
        let ([a, b], [c, d]) = (self.parts(operands[0])?, self.parts(operands[1])?);
        let [ac, bd, ad, bc] =
            [[a, c], [b, d], [a, d], [b, c]].map(|pair| self.builder.single(operation.clone(), &pair));
        if !gives_complex {
            return Ok(ac?);
        }
        let parts = [self.builder.binary(BinaryOp::Subtract, ac?, bd?)?, self.builder.binary(BinaryOp::Add, ad?, bc?)?];
        self.join(parts)
    }

    fn elementwise(&mut self, operation: &Operation, operands: &[Value]) -> Result<Values> {
        let parts = operands.iter().map(|&operand| self.parts(operand)).collect::<Result<Vec<_>>>()?;
        let result = Formula::build(self.builder, |formula| {
            let number = |parts: &[Value; 2]| Complex::new(formula.array(parts[0]), formula.array(parts[1]));
            arithmetic::apply(operation, &parts.iter().map(number).collect::<Vec<_>>())
        })?;
        Ok(match result[..] {
            [real] => smallvec![real],
            [real, imaginary] => smallvec![self.join([real, imaginary])?],
            _ => self.builder.push(operation.clone(), operands)?,
        })
    }
}
