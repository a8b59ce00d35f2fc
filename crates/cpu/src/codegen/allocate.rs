//! Register allocation by linear scan.
//!
//! Live intervals are never split, so no moves are needed where control flow merges. When registers run out, the value
//! with the fewest uses per length of interval is spilled to the frame.

use rustc_hash::FxHashMap;
use smallvec::smallvec;
use tenon_runtime::device::DeviceError;

use super::program::{Instruction, Operation, Register, Vector, VectorProgram, Word};

/// Keeps every offset in the frame within a displacement.
const MAX_FRAME_BYTES: usize = 1 << 30;
/// Assumed frequencies, relative to the enclosing code, of a loop body and of a rare branch. They weight spill costs.
const LOOP_FREQUENCY: f32 = 8.0;
const RARE_FREQUENCY: f32 = 1e-3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueLocation {
    /// A physical register, as an index among the allocatable ones.
    Register(usize),
    /// At this offset in the frame.
    Frame(usize),
    /// In the constant pool, as the contents of this virtual register.
    Constant(Vector),
}

pub(super) struct Allocation {
    pub vectors: Vec<ValueLocation>,
    pub words: Vec<ValueLocation>,
    pub frame_bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct Interval {
    start: usize,
    end: usize,
    /// How often it is read or written, roughly. 0 for a register that no instruction names.
    weight: f32,
    /// Coalescing hints: virtual registers whose physical register to prefer, if it is free by then.
    hints: [Option<u32>; 3],
}

impl Interval {
    fn density(&self) -> f32 {
        self.weight / (self.end - self.start + 1) as f32
    }
}

/// The first and last position of each loop, inner ones first, and how often each instruction runs, roughly.
fn structure(program: &VectorProgram) -> (Vec<(usize, usize)>, Vec<f32>) {
    let (mut labels, mut loops) = (vec![None; program.labels], Vec::new());
    let (mut branches, mut frequencies) = (FxHashMap::default(), vec![1.0f32; program.instructions.len()]);
    for (position, instruction) in program.instructions.iter().enumerate() {
        let (start, factor) = match *instruction {
            Instruction::JumpIfNone { target, .. } => {
                branches.insert(target, position + 1);
                continue;
            }
            Instruction::Label(label) => {
                labels[label.0 as usize] = Some(position);
                // Code under a branch is assumed to be rare, unless it stores or is the body of a loop.
                let Some(start) = branches.remove(&label) else { continue };
                let is_common = |it: &Instruction| matches!(it, Instruction::Store { .. } | Instruction::Jump(_));
                (start, if program.instructions[start..position].iter().any(is_common) { 1.0 } else { RARE_FREQUENCY })
            }
            Instruction::Jump(target) | Instruction::Advance { target, .. }
                if let Some(start) = labels[target.0 as usize] =>
            {
                loops.push((start, position));
                (start, LOOP_FREQUENCY)
            }
            _ => continue,
        };
        frequencies[start..=position].iter_mut().for_each(|frequency| *frequency *= factor);
    }
    (loops, frequencies)
}

/// Gives each of the hottest loops its own copies of the constants that it uses, so they compete for registers only
/// inside that loop. Returns the original constant of each copy.
fn localize_constants(program: &mut VectorProgram) -> FxHashMap<Vector, Vector> {
    let (loops, frequencies) = structure(program);
    let (mut originals, mut loads) = (FxHashMap::default(), Vec::new());
    for (start, end) in loops {
        let (busy, mut copies) = (frequencies[start], FxHashMap::default());
        if frequencies[start..end].iter().any(|&frequency| frequency > busy) {
            continue;
        }
        for position in (start..end).filter(|&position| frequencies[position] == busy) {
            program.instructions[position].visit(|register, _| match register {
                Register::Vector(vector) if program.vectors[vector.0 as usize].is_some() => {
                    *vector = *copies.entry(*vector).or_insert_with(|| {
                        let to = Vector(program.vectors.len() as u32);
                        program.vectors.push(None);
                        originals.insert(to, *vector);
                        loads.push((
                            start,
                            Instruction::Compute { to, operation: Operation::Copy, operands: smallvec![*vector] },
                        ));
                        to
                    });
                }
                _ => {}
            });
        }
    }
    loads.sort_by_key(|&(position, _)| position);
    let mut loads = loads.into_iter().peekable();
    for (position, instruction) in std::mem::take(&mut program.instructions).into_iter().enumerate() {
        program.instructions.extend(std::iter::from_fn(|| loads.next_if(|load| load.0 == position)).map(|load| load.1));
        program.instructions.push(instruction);
    }
    originals
}

/// The intervals of the vector registers and of the words.
fn intervals(program: &mut VectorProgram) -> [Vec<Interval>; 2] {
    let (loops, frequencies) = structure(program);
    let mut classes = [program.vectors.len(), program.words].map(|count| vec![Interval::default(); count]);
    let mut open: Vec<(usize, usize)> = Vec::new();
    let loops: FxHashMap<usize, usize> = loops.into_iter().collect();
    for (position, instruction) in program.instructions.iter_mut().enumerate() {
        open.retain(|&(_, end)| end >= position);
        open.extend(loops.get(&position).map(|&end| (position, end)));
        let mut hints = [None; 3];
        if let Instruction::Compute { operands, .. } = instruction {
            hints.iter_mut().zip(operands.iter().rev()).for_each(|(hint, operand)| *hint = Some(operand.0));
        }
        instruction.visit(|register, is_written| {
            let interval = match register {
                Register::Vector(vector) => &mut classes[0][vector.0 as usize],
                Register::Word(word) => &mut classes[1][word.0 as usize],
            };
            if interval.weight == 0.0 {
                *interval = Interval { start: position, end: position, weight: 0.0, hints };
            }
            // A value defined outside a loop stays live until the end of that loop.
            let outermost = open.iter().find(|&&(start, _)| start > interval.start);
            interval.end = interval.end.max(outermost.map_or(position, |&(_, end)| end));
            interval.weight += frequencies[position].max(f32::MIN_POSITIVE) * if is_written { 2.0 } else { 1.0 };
        });
    }
    classes
}

/// The register of each interval that gets one.
fn scan(intervals: &[Interval], registers: usize, is_candidate: impl Fn(usize) -> bool) -> Vec<Option<usize>> {
    let mut order: Vec<usize> =
        (0..intervals.len()).filter(|&it| intervals[it].weight > 0.0 && is_candidate(it)).collect();
    order.sort_by_key(|&it| intervals[it].start);
    let (mut assigned, mut holders) = (vec![None; intervals.len()], vec![None::<usize>; registers]);
    for current in order {
        let interval = &intervals[current];
        // An instruction may write the register of an operand that it is the last to read.
        let is_free =
            |&register: &usize| holders[register].is_none_or(|holder| intervals[holder].end <= interval.start);
        let hinted = interval.hints.iter().filter_map(|hint| *assigned.get((*hint)? as usize)?);
        let register = hinted.chain(0..registers).find(is_free).or_else(|| {
            let density = |register: usize| holders[register].map_or(0.0, |holder| intervals[holder].density());
            let weakest = (0..registers).min_by(|&a, &b| density(a).total_cmp(&density(b)))?;
            assigned[holders[weakest].filter(|_| density(weakest) < interval.density())?] = None;
            Some(weakest)
        });
        assigned[current] = register;
        register.into_iter().for_each(|register| holders[register] = Some(current));
    }
    assigned
}

/// `frame_bytes` is how much of the frame is taken already.
pub(super) fn allocate(
    program: &mut VectorProgram,
    [vector_registers, word_registers]: [usize; 2],
    register_bytes: usize,
    mut frame_bytes: usize,
) -> Result<Allocation, DeviceError> {
    let originals = localize_constants(program);
    let [vectors, words] = intervals(program);
    let constant =
        |vector: Vector| program.vectors[vector.0 as usize].map(|_| vector).or(originals.get(&vector).copied());
    let mut place = |intervals: &[Interval],
                     assigned: Vec<Option<usize>>,
                     bytes: usize,
                     home: &dyn Fn(usize) -> Option<ValueLocation>| {
        let mut places = vec![ValueLocation::Frame(0); intervals.len()];
        let mut order: Vec<usize> = (0..intervals.len()).collect();
        order.sort_by_key(|&it| intervals[it].start);
        // A slot of the frame is used again once its value is dead.
        let mut slots = std::collections::BinaryHeap::new();
        for current in order {
            places[current] =
                assigned[current].map(ValueLocation::Register).or_else(|| home(current)).unwrap_or_else(|| {
                    let offset = match slots.peek() {
                        Some(&(std::cmp::Reverse(end), offset)) if end < intervals[current].start => {
                            slots.pop();
                            offset
                        }
                        _ => frame_bytes,
                    };
                    frame_bytes = frame_bytes.max(offset + bytes);
                    slots.push((std::cmp::Reverse(intervals[current].end), offset));
                    ValueLocation::Frame(offset)
                });
        }
        places
    };
    let unused = |intervals: &[Interval], it: usize| (intervals[it].weight == 0.0).then_some(ValueLocation::Frame(0));
    let assigned = scan(&vectors, vector_registers, |it| program.vectors[it].is_none());
    let vectors = place(&vectors, assigned, register_bytes, &|it| {
        constant(Vector(it as u32)).map(ValueLocation::Constant).or(unused(&vectors, it))
    });
    let assigned = scan(&words, word_registers, |it| it != Word::FRAME.0 as usize);
    let words = place(&words, assigned, 8, &|it| unused(&words, it));
    if frame_bytes > MAX_FRAME_BYTES {
        return Err(DeviceError::Unsupported(format!("a kernel with {frame_bytes} bytes of locals")));
    }
    Ok(Allocation { vectors, words, frame_bytes })
}
