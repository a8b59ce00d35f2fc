//! Running one function on several devices. They move in step, so a collective finds every operand ready.

use tenon_ir::{Collective, ElementType, Exchange, Function, Literal, Operation, TensorType};

use crate::{Error, Result, apply, check_arguments};

/// The values of one device.
type Frame = Vec<Literal>;

/// Runs `function` on as many devices as there are lists of arguments, and gives the results of each.
pub fn evaluate_on_devices(function: &Function, arguments: &[Vec<Literal>]) -> Result<Vec<Vec<Literal>>> {
    arguments.iter().try_for_each(|arguments| check_arguments(function, arguments))?;
    run(function, &(0..arguments.len()).collect::<Vec<_>>(), arguments.to_vec())
}

/// `ranks` ascend, and are those of the devices whose control flow has led here.
fn run(function: &Function, ranks: &[usize], arguments: Vec<Frame>) -> Result<Vec<Frame>> {
    let mut values = vec![Vec::new(); function.value_count()];
    for (position, parameter) in function.parameters().iter().enumerate() {
        values[parameter.index()] = arguments.iter().map(|frame| frame[position].clone()).collect();
    }
    let frames = |values: &[Vec<Literal>], wanted: &[tenon_ir::Value]| -> Vec<Frame> {
        (0..ranks.len()).map(|device| wanted.iter().map(|it| values[it.index()][device].clone()).collect()).collect()
    };
    for instruction in function.instructions() {
        let types: Vec<_> = instruction.results.iter().map(|&result| function.ty(result).clone()).collect();
        for frame in step(&instruction.operation, ranks, frames(&values, &instruction.operands), &types)? {
            instruction.results.iter().zip(frame).for_each(|(result, literal)| values[result.index()].push(literal));
        }
    }
    Ok(frames(&values, function.results()))
}

fn step(operation: &Operation, ranks: &[usize], mut frames: Vec<Frame>, types: &[TensorType]) -> Result<Vec<Frame>> {
    let run_some = |function: &Function, devices: &[usize], frames: &[Frame], skipped: usize| {
        let arguments = devices.iter().map(|&device| frames[device][skipped..].to_vec()).collect();
        run(function, &devices.iter().map(|&device| ranks[device]).collect::<Vec<_>>(), arguments)
    };
    match operation {
        Operation::Rank => Ok(ranks.iter().map(|&it| vec![Literal::from_bits(ElementType::U32, it as u128)]).collect()),
        Operation::Collective(collective) => {
            ranks.iter().map(|&rank| Ok(vec![receive(collective, rank, ranks, &frames, &types[0])?])).collect()
        }
        Operation::While { condition, body } => {
            let mut going: Vec<usize> = (0..ranks.len()).collect();
            loop {
                let verdicts = run_some(condition, &going, &frames, 0)?;
                going = going.into_iter().zip(verdicts).filter(|(_, it)| it[0].bits(0) != 0).map(|it| it.0).collect();
                if going.is_empty() {
                    frames.iter_mut().for_each(|frame| frame.truncate(types.len()));
                    return Ok(frames);
                }
                for (&device, carried) in going.iter().zip(run_some(body, &going, &frames, 0)?) {
                    frames[device].splice(..carried.len(), carried);
                }
            }
        }
        Operation::Case(branches) => {
            let choice = |frame: &Frame| usize::try_from(frame[0].integer(0)).unwrap_or(usize::MAX);
            let mut results = vec![Frame::new(); ranks.len()];
            for (position, branch) in branches.iter().enumerate() {
                let takes = |&device: &usize| choice(&frames[device]).min(branches.len() - 1) == position;
                let takers: Vec<usize> = (0..ranks.len()).filter(takes).collect();
                takers.iter().zip(run_some(branch, &takers, &frames, 1)?).for_each(|(&it, frame)| results[it] = frame);
            }
            Ok(results)
        }
        _ => frames.iter().map(|frame| apply(operation, &frame.iter().collect::<Vec<_>>(), types)).collect(),
    }
}

/// What a collective gives the device of rank `rank`.
fn receive(
    collective: &Collective,
    rank: usize,
    ranks: &[usize],
    frames: &[Frame],
    ty: &TensorType,
) -> Result<Literal> {
    let place = |group: &Vec<u32>| group.iter().position(|&member| member as usize == rank);
    let found = collective.groups.iter().find_map(|group| Some((group, place(group)?)));
    let (group, own) = found.ok_or_else(|| Error::Invalid(format!("device {rank} is in no group of a collective")))?;
    let sent = |&member: &u32| match ranks.binary_search(&(member as usize)) {
        Ok(device) => Ok(frames[device][0].bytes()),
        Err(_) => Err(Error::Invalid(format!("device {rank} waits in a collective that {member} does not reach"))),
    };
    let mut arrays = group.iter().map(sent).collect::<Result<Vec<_>>>()?;
    if let Exchange::ReduceScatter(_) | Exchange::AllToAll = collective.exchange {
        let length = arrays[0].len() / group.len();
        arrays.iter_mut().for_each(|array| *array = &array[own * length..][..length]);
    }
    let literal = |bytes: &[u8]| Literal::new(ty.clone(), bytes.to_vec());
    match &collective.exchange {
        Exchange::AllGather | Exchange::AllToAll => Ok(literal(&arrays.concat())),
        Exchange::Permute(sources) => {
            Ok(sources[own].map_or_else(|| literal(&vec![0; ty.bytes()]), |source| literal(arrays[source as usize])))
        }
        Exchange::AllReduce(reduction) | Exchange::ReduceScatter(reduction) => {
            arrays[1..].iter().try_fold(literal(arrays[0]), |total, term| {
                let operation = Operation::Binary(reduction.op());
                Ok(apply(&operation, &[&total, &literal(term)], std::slice::from_ref(ty))?.remove(0))
            })
        }
    }
}
