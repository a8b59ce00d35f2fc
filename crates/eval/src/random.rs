//! Counter-based random bits, laid out as XLA lays them out.
//!
//! A state is a 64-bit key followed by a counter. Elements of up to 32 bits each take the low bits of one 32-bit word,
//! and elements of 64 bits take two words.

use std::hash::{BuildHasher, RandomState};

use tenon_ir::{Literal, RandomAlgorithm, TensorType};

use crate::array::{generate, index_at, position_of};
use crate::{Error, Result};

/// Threefry-2x32 with 20 rounds.
fn threefry(key: u64, counter: u64) -> u64 {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key as u32, (key >> 32) as u32, 0x1BD1_1BDA ^ key as u32 ^ (key >> 32) as u32];
    let (mut low, mut high) = ((counter as u32).wrapping_add(keys[0]), ((counter >> 32) as u32).wrapping_add(keys[1]));
    for group in 0..5 {
        for rotation in ROTATIONS[group % 2] {
            low = low.wrapping_add(high);
            high = high.rotate_left(rotation) ^ low;
        }
        low = low.wrapping_add(keys[(group + 1) % 3]);
        high = high.wrapping_add(keys[(group + 2) % 3]).wrapping_add(group as u32 + 1);
    }
    u64::from(high) << 32 | u64::from(low)
}

/// Philox-4x32 with 10 rounds.
fn philox(key: u64, counter: u128) -> u128 {
    let mut keys = [key as u32, (key >> 32) as u32];
    let mut words: [u32; 4] = std::array::from_fn(|word| (counter >> (32 * word)) as u32);
    for _ in 0..10 {
        let (first, second) = (u64::from(words[0]) * 0xD251_1F53, u64::from(words[2]) * 0xCD9E_8D57);
        words = [
            (second >> 32) as u32 ^ words[1] ^ keys[0],
            second as u32,
            (first >> 32) as u32 ^ words[3] ^ keys[1],
            first as u32,
        ];
        keys = [keys[0].wrapping_add(0x9E37_79B9), keys[1].wrapping_add(0xBB67_AE85)];
    }
    words.iter().rev().fold(0, |block, &word| block << 32 | u128::from(word))
}

/// The bits, and how far they advance the counter.
fn threefry_bits(key: u64, counter: u64, ty: &TensorType) -> Result<(Literal, u64)> {
    let block = |number: usize| u128::from(threefry(key, counter.wrapping_add(number as u64)));
    if ty.element.bits() == 64 {
        return Ok((generate(ty, |position| Ok(block(position)))?, ty.elements() as u64));
    }
    // A block's two words are neighbours along the first dimension of even size or, failing that, the first longest.
    let shape = if ty.shape.is_empty() { &[1] } else { &ty.shape[..] };
    let longest = (0..shape.len()).fold(0, |best, it| if shape[it] > shape[best] { it } else { best });
    let paired = shape.iter().position(|size| size % 2 == 0).unwrap_or(longest);
    let mut blocks = shape.to_vec();
    blocks[paired] = shape[paired].div_ceil(2);
    let bits = generate(ty, |position| {
        let mut index = index_at(shape, position);
        let word = index[paired] % 2;
        index[paired] /= 2;
        Ok(block(position_of(&blocks, index)) >> (32 * word) & mask(ty))
    })?;
    Ok((bits, blocks.iter().product::<usize>() as u64))
}

/// The bits, and how far they advance the counter.
fn philox_bits(key: u64, counter: u128, ty: &TensorType) -> Result<(Literal, u64)> {
    let width = ty.element.bits().max(32) as usize;
    let per_block = 128 / width;
    let bits = generate(ty, |position| {
        let block = philox(key, counter.wrapping_add((position / per_block) as u128));
        Ok(block >> (position % per_block * width) & mask(ty))
    })?;
    Ok((bits, ty.elements().div_ceil(per_block) as u64))
}

fn mask(ty: &TensorType) -> u128 {
    (1 << ty.element.bits()) - 1
}

/// Each new hasher has keys of its own, which start from the operating system's entropy.
pub fn seed(ty: &TensorType) -> Result<Literal> {
    generate(ty, |word| Ok(RandomState::new().hash_one(word).into()))
}

pub fn random_bits(algorithm: RandomAlgorithm, state: &Literal, ty: &TensorType) -> Result<Vec<Literal>> {
    let words: Vec<u64> = state.bytes().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    if !(2..=3).contains(&words.len()) || !(1..=64).contains(&ty.element.bits()) {
        return Err(Error::Unsupported(format!("random bits of {ty} from a state of {}", state.ty())));
    }
    // A state of two words lends its key to the upper half of Philox's counter.
    let counter = u128::from(*words.get(2).unwrap_or(&words[0])) << 64 | u128::from(words[1]);
    let (bits, steps) = match algorithm {
        RandomAlgorithm::ThreeFry => threefry_bits(words[0], words[1], ty)?,
        RandomAlgorithm::Philox => philox_bits(words[0], counter, ty)?,
    };
    let mut next = state.bytes().to_vec();
    next[8..8 * words.len()].copy_from_slice(&counter.wrapping_add(steps.into()).to_le_bytes()[..8 * words.len() - 8]);
    Ok(vec![Literal::new(state.ty().clone(), next), bits])
}
