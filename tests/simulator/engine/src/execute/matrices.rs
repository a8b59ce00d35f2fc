//! Runs matrix instructions.

use super::Machine;
use super::wave::Wave;
use crate::matrix::operand;
use crate::program::Multiply;
use crate::{Checked, Fault};

const SIDE: usize = 16;

impl Machine<'_> {
    pub(super) fn multiply(&mut self, wave: &mut Wave, multiply: &Multiply) -> Checked {
        let &Multiply { instruction, element, flushes, ref to, ref from, position } = multiply;
        let refuse = |lane: usize, detail: String| {
            Err(self.blame(Fault::BadFragment.because(detail), wave.first + lane, position))
        };
        if instruction.lanes != self.launch.wave_width {
            return refuse(0, format!("the instruction is for waves of {} lanes", instruction.lanes));
        }
        let (mut matrices, in_register) = ([[[0f32; SIDE]; SIDE]; 2], 32 / element.bits() as usize);
        for (side, matrix) in matrices.iter_mut().enumerate() {
            let ((count, layout), mut is_given) = (instruction.layouts[side], [[false; SIDE]; SIDE]);
            for i in 0..count {
                for (lane, &register) in wave.slot(from[side][i / in_register]).iter().enumerate() {
                    let ([row, column], value) =
                        (layout(lane, i), operand(element, register as u32 >> (i % in_register * 16), flushes));
                    if std::mem::replace(&mut is_given[row][column], true)
                        && matrix[row][column].to_bits() != value.to_bits()
                    {
                        return refuse(
                            lane,
                            format!("two lanes hold different values for row {row} and column {column}"),
                        );
                    }
                    matrix[row][column] = value;
                }
            }
        }

        let ((count, layout), [a, b], mut sums) = (instruction.layouts[2], matrices, [[0f32; SIDE]; SIDE]);
        for (sums, a) in sums.iter_mut().zip(a) {
            for (factor, b) in a.into_iter().zip(b).take(instruction.depth) {
                sums.iter_mut().zip(b).take(instruction.columns).for_each(|(sum, b)| *sum = factor.mul_add(b, *sum));
            }
        }
        // All of C is read before any of D is written, since they may share registers.
        let places = || (0..count).flat_map(|i| (0..instruction.lanes).map(move |lane| (i, lane, layout(lane, i))));
        places().for_each(|(i, lane, [row, column])| {
            sums[row][column] += f32::from_bits(wave.slot(from[2][i])[lane] as u32)
        });
        places().for_each(|(i, lane, [row, column])| wave.slot_mut(to[i])[lane] = sums[row][column].to_bits().into());
        self.counts.matrix_instructions += 1;
        Ok(())
    }
}
