//! Barriers, shuffles and votes.
//!
//! Only a barrier orders memory. A shuffle or a vote makes lanes wait for each other, and promises no more.

use super::Machine;
use super::wave::{Wave, join, lanes};
use crate::program::{BlockIndex, Collective, Shuffle};
use crate::{Checked, Fault};

impl Machine<'_> {
    /// Lets those lanes at `block` go on whose partners have all arrived or exited.
    pub(super) fn release_complete(&mut self, wave: &mut Wave, block: BlockIndex) -> Checked {
        let meeting = self.meeting(block);
        let arrived = wave.waiting.iter().find(|group| group.0 == block).map_or(0, |group| group.1);
        let complete = match meeting.members {
            _ if matches!(meeting.kind, Collective::Barrier) => 0,
            _ if arrived == wave.live => arrived,
            Some(members) => {
                let is_complete =
                    |&lane: &usize| u64::from(wave.slot(members)[lane] as u32) & wave.live & !arrived == 0;
                lanes(arrived).filter(is_complete).fold(0, |mask, lane| mask | 1 << lane)
            }
            None => 0,
        };
        if complete == 0 { Ok(()) } else { self.exchange(wave, block, complete) }
    }

    /// Called when no lane can run: whoever has not arrived at a shuffle or a vote by now never will.
    pub(super) fn release_stragglers(&mut self, wave: &mut Wave) -> Checked {
        let mut stuck = None;
        for index in (0..wave.waiting.len()).rev() {
            let (block, mask) = wave.waiting[index];
            match self.meeting(block) {
                meeting if matches!(meeting.kind, Collective::Barrier) => continue,
                meeting if meeting.members.is_none() => self.exchange(wave, block, mask)?,
                _ => self.release_complete(wave, block)?,
            }
            if !wave.ready.is_empty() {
                return Ok(());
            }
            stuck.get_or_insert((block, mask));
        }
        stuck.map_or(Ok(()), |group| {
            let detail = format!("the lanes {:#x} wait for others of their mask, which never arrive", group.1);
            Err(self.blame_group(Fault::AbsentLane.because(detail), wave, group))
        })
    }

    fn exchange(&mut self, wave: &mut Wave, block: BlockIndex, mask: u64) -> Checked {
        let meeting = self.meeting(block);
        if let Collective::Converge = meeting.kind {
            if mask.count_ones() as usize != self.launch.wave_width {
                let detail = format!("only the lanes {mask:#x} reach an instruction that takes the whole wave");
                return Err(self.blame_group(Fault::AbsentLane.because(detail), wave, (block, mask)));
            }
            wave.waiting.clear();
            join(&mut wave.ready, meeting.next, mask);
            return Ok(());
        }
        let (mut results, [values, second, third]) = ([[0; 2]; 64], meeting.from.map(|slot| wave.slot(slot)));
        let truths = if let Collective::Ballot = meeting.kind { wave.truths(meeting.from[0]) } else { 0 };
        for lane in lanes(mask) {
            let absent =
                |detail: String| Err(self.blame_group(Fault::AbsentLane.because(detail), wave, (block, 1 << lane)));
            let members = meeting.members.map_or(mask, |slot| u64::from(wave.slot(slot)[lane] as u32) & mask);
            if members >> lane & 1 == 0 {
                return absent(format!("lane {lane} is not in its own mask"));
            }
            results[lane] = match meeting.kind {
                Collective::Barrier | Collective::WaveBarrier | Collective::Converge => [0; 2],
                Collective::Ballot => [truths & members, !truths & members],
                Collective::Shuffle(mode) => {
                    let found = shuffle_source(mode, lane, second[lane] as usize, third[lane] as usize, values.len());
                    let source = found.unwrap_or(lane);
                    if members >> source & 1 == 0 {
                        return absent(format!("lane {lane} reads from lane {source}, which does not take part"));
                    }
                    [values[source], found.is_some().into()]
                }
                Collective::Match(of) => {
                    let equal = lanes(members).filter(|&other| of.extend(values[other]) == of.extend(values[lane]));
                    let equal = equal.fold(0, |mask, other| mask | 1 << other);
                    [equal, members & !equal]
                }
                Collective::Reduce(of, combine) => {
                    [lanes(members).map(|other| of.integer(values[other])).reduce(combine).unwrap_or(0) as u64, 0]
                }
            };
        }
        for (index, &slot) in meeting.to.iter().enumerate() {
            let targets = wave.slot_mut(slot);
            lanes(mask).for_each(|lane| targets[lane] = results[lane][index]);
        }
        if let Collective::WaveBarrier = meeting.kind {
            self.memory.order.wave_barrier = self.memory.order.tick();
        }
        wave.waiting.retain_mut(|group| {
            group.1 &= !mask;
            group.1 != 0
        });
        join(&mut wave.ready, meeting.next, mask);
        Ok(())
    }

    /// Called when every thread of the block has exited or waits at a barrier.
    pub(super) fn pass_barrier(&mut self, waves: &mut [Wave]) -> Checked {
        let (block, threads) = (waves[0].waiting[0].0, self.launch.threads() as u64);
        let groups = waves.iter().flat_map(|wave| &wave.waiting).filter(|group| group.0 == block);
        let arrived: u64 = groups.map(|group| u64::from(group.1.count_ones())).sum();
        if arrived != threads {
            let detail =
                format!("{arrived} of {threads} threads are here, and the others have exited or wait elsewhere");
            return Err(self.blame_group(Fault::DivergentBarrier.because(detail), &waves[0], waves[0].waiting[0]));
        }
        let meeting = self.meeting(block);
        let truths: u64 =
            waves.iter().map(|wave| u64::from((wave.truths(meeting.from[0]) & wave.live).count_ones())).sum();
        let has_acquired = waves.iter().any(|wave| wave.has_acquired);
        for wave in waves {
            wave.slot_mut(meeting.to[0]).fill(truths);
            wave.slot_mut(meeting.to[1]).fill(threads - truths);
            wave.has_acquired = has_acquired;
            wave.waiting.clear();
            wave.ready.push((meeting.next, wave.live));
        }
        self.memory.order.barrier = self.memory.order.tick();
        Ok(())
    }
}

/// The lane to read from, unless it is outside the lane's segment. `control` packs a segment mask and a limit.
fn shuffle_source(mode: Shuffle, lane: usize, operand: usize, control: usize, width: usize) -> Option<usize> {
    let (distance, segment) = (operand & 31, control >> 8 & 31);
    let limit = lane & segment | control & 31 & !segment;
    let source = match mode {
        Shuffle::Permute => return Some(operand % width),
        Shuffle::Up => return lane.checked_sub(distance).filter(|&source| source >= limit),
        Shuffle::Down => lane + distance,
        Shuffle::Butterfly => lane ^ distance,
        Shuffle::Index => lane & segment | distance & !segment,
    };
    (source <= limit).then_some(source)
}
