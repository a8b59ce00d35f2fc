//! Decides whether each instruction is inlined into its users, or is a root that is computed once into memory.

use tenon_ir::{BinaryOp, Function, Instruction, Operation, UnaryOp, Value};

use super::roots::Root;
use super::updates::updated_by_kernel;
use super::{Fusion, Role, is_alias, is_regrouping};

/// An expression of at most this cost is cheaper to compute again than to store and load.
const CHEAP: usize = 3;
/// The same for a large array that is computed without reading memory, such as the counters behind random numbers.
const CHEAP_GENERATION: usize = 8;
/// Kernels are built by recursion over inline expressions, so their depth is limited.
const MAX_DEPTH: usize = 128;
/// A slice of at most `1 / SAVED_SHARE` of an array is stored if that may avoid copying the whole array.
const SAVED_SHARE: usize = 4;

/// The cost of an instruction for one element, in simple operations.
pub(crate) fn cost(function: &Function, instruction: &Instruction) -> usize {
    use UnaryOp::*;
    let element = || function.ty(instruction.results[0]).element;
    match &instruction.operation {
        Operation::Unary(Sqrt | Rsqrt) | Operation::Binary(BinaryOp::Divide) | Operation::Gather { .. } => 4,
        Operation::Unary(Cbrt | Cos | Erf | Exp | Exp2 | Expm1 | Log | Log1p | Log2 | Logistic | Sin | Tan | Tanh) => {
            20
        }
        // A step of squaring and multiplying for each bit of the exponent.
        Operation::Binary(BinaryOp::Power) if element().is_integer() => 6 * element().bits() as usize,
        Operation::Binary(BinaryOp::Atan2 | BinaryOp::Power | BinaryOp::Remainder) => 40,
        operation => operation.is_elementwise().into(),
    }
}

/// What a value's users require of it.
#[derive(Clone, Copy, Default)]
struct Demand {
    in_memory: bool,
    /// The instruction that decides the order in which elements are read. Users that agree on it share each element in
    /// a register.
    by: Option<usize>,
    /// Some element would be computed more than once.
    repeatedly: bool,
    depth: usize,
    /// The position of the last root that computes it.
    until: usize,
}

impl Demand {
    const IN_MEMORY: Self = Self { in_memory: true, by: None, repeatedly: false, depth: 0, until: 0 };

    fn by(user: usize) -> Self {
        Self { by: Some(user), until: user, ..Self::default() }
    }

    fn add(&mut self, other: Self) {
        self.repeatedly |= other.repeatedly || self.by.zip(other.by).is_some_and(|(a, b)| a != b);
        self.in_memory |= other.in_memory;
        self.by = self.by.or(other.by);
        self.depth = self.depth.max(other.depth);
        self.until = self.until.max(other.until);
    }
}

pub(super) fn place(fusion: &mut Fusion) {
    let function = fusion.function;
    let costs = expression_costs(fusion);
    // For each array, the position of the first instruction that would change it in place.
    let mut updated_at = vec![usize::MAX; function.value_count()];
    for position in (0..function.instructions().len()).rev() {
        fusion.updates(position).into_iter().for_each(|(source, _)| updated_at[source.index()] = position);
    }
    let mut wanted = vec![Demand::default(); function.value_count()];
    function.results().iter().for_each(|result| wanted[result.index()] = Demand::IN_MEMORY);

    for (position, instruction) in function.instructions().iter().enumerate().rev() {
        let mut own = Demand::default();
        instruction.results.iter().for_each(|result| own.add(wanted[result.index()]));
        if !own.in_memory && own.by.is_none() && !instruction.operation.has_side_effect() {
            fusion.roles[position] = Role::Unused;
            continue;
        }
        let elements = instruction.results.first().map_or(0, |&result| function.ty(result).elements());
        let is_alias = is_alias(function, instruction);
        if matches!(fusion.roles[position], Role::Inline) && !is_alias && !instruction.operands.is_empty() {
            // Data movement is free to repeat, so the decision to store is passed on to its operand.
            let is_costly =
                cost(function, instruction) > 0 && own.repeatedly && costs[instruction.results[0].index()] > CHEAP;
            // Store a slice that is taken before an in-place update of its array and used after it, as in a swap.
            let array = fusion.source(instruction.operands[0]);
            let is_saved = matches!(
                instruction.operation,
                Operation::Slice(_) | Operation::DynamicSlice(_) | Operation::Gather { .. }
            ) && own.until > updated_at[array.index()]
                && elements <= function.ty(array).elements() / SAVED_SHARE;
            if own.in_memory || is_costly || is_saved || own.depth > MAX_DEPTH {
                fusion.roles[position] = Role::Root;
            }
        } else if let (Role::Inline, Operation::Iota { .. }) = (&fusion.roles[position], &instruction.operation)
            && own.in_memory
        {
            fusion.roles[position] = Role::Root;
        }
        let mut want = |value: Value, how: Demand| wanted[value.index()].add(how);
        let own = match &fusion.roles[position] {
            Role::Call(_) | Role::Parallel(_) => {
                fusion.operands(position).iter().for_each(|&input| want(input, Demand::IN_MEMORY));
                continue;
            }
            Role::Inline if is_regrouping(function, instruction) || instruction.operation == Operation::Barrier => {
                Demand::IN_MEMORY
            }
            Role::Inline if own.depth > MAX_DEPTH => Demand::IN_MEMORY,
            Role::Inline => Demand { depth: own.depth + 1, ..own },
            Role::Control(_) => Demand::IN_MEMORY,
            _ => Demand::by(position),
        };
        let in_place = updated_by_kernel(fusion, instruction);
        for (index, &operand) in instruction.operands.iter().enumerate() {
            let size = function.ty(operand).elements();
            let how = match &instruction.operation {
                _ if in_place.contains(&index) => Demand::IN_MEMORY,
                Operation::While { body, .. } if index >= body.results().len() => Demand::IN_MEMORY,
                operation if operation.is_elementwise() || is_alias || own.by.is_none() => own,
                Operation::ReduceWindow { windows, .. } => {
                    let terms = windows.iter().fold(elements, |terms, window| terms.saturating_mul(window.size));
                    Demand { repeatedly: terms > size, ..own }
                }
                Operation::Broadcast { .. } | Operation::Gather { .. } if size < elements => {
                    Demand { by: Some(position), repeatedly: true, ..own }
                }
                _ => Demand { by: Some(position), ..own },
            };
            want(operand, how);
        }
    }
    separate_updates(fusion);
}

/// For each value, the cost of computing it inline, if every costly value with several users is stored.
fn expression_costs(fusion: &Fusion) -> Vec<usize> {
    let mut costs = vec![1; fusion.function.value_count()];
    // For a value that is made from positions and scalar constants alone, the cost of that.
    let mut generation_costs: Vec<Option<usize>> = vec![None; fusion.function.value_count()];
    for (instruction, role) in fusion.function.instructions().iter().zip(&fusion.roles) {
        let (Role::Inline, &[result]) = (role, &instruction.results[..]) else { continue };
        let operand = |value: &Value| match costs[value.index()] {
            cost if cost > CHEAP && fusion.use_counts[value.index()] > 1 => 1,
            cost => cost,
        };
        costs[result.index()] = match instruction.operation {
            // A costly operand of a broadcast will be stored, and is small enough that reading it counts as free.
            Operation::Broadcast { .. } if costs[instruction.operands[0].index()] > CHEAP => 0,
            _ => cost(fusion.function, instruction) + instruction.operands.iter().map(operand).sum::<usize>(),
        };
        let mut operands = instruction.operands.iter().map(|operand| generation_costs[operand.index()]);
        let generation = operands.try_fold(cost(fusion.function, instruction), |sum, cost| Some(sum + cost?));
        generation_costs[result.index()] = generation.filter(|&cost| cost <= CHEAP_GENERATION);
        let is_large = fusion.function.ty(result).bytes() > fusion.target.hardware.local_bytes;
        if is_large && generation_costs[result.index()].is_some() {
            costs[result.index()] = costs[result.index()].min(1);
        }
    }
    costs
}

/// An in-place update must not read the array that it is changing, so inline operands that read it become roots.
fn separate_updates(fusion: &mut Fusion) {
    let function = fusion.function;
    for (position, instruction) in function.instructions().iter().enumerate() {
        let in_place = updated_by_kernel(fusion, instruction);
        if in_place.is_empty() || !matches!(fusion.roles[position], Role::Root) {
            continue;
        }
        let updated: Vec<Value> = in_place.iter().map(|&index| fusion.source(instruction.operands[index])).collect();
        for &operand in &instruction.operands[in_place.len()..] {
            let source = fusion.source(operand);
            if !fusion.is_stored(source)
                && Root::sources_of(fusion, operand).iter().any(|it| updated.contains(it))
                && let Some(position) = function.position(source)
            {
                fusion.roles[position] = Role::Root;
            }
        }
    }
}
