//! Kernels as statements that one thread runs within a template: prologues, epilogues and functions of scalars.

use tenon_compiler::library::TileKernel;
use tenon_kernel::{Buffer, Kernel};

use super::footprint::{accesses, memory};
use super::layout::BlockLayout;
use super::registers::Register;
use super::text::{line, nest};
use super::{ThreadGroup, Writer};
use crate::unit::cell_type;

fn writer(kernel: &Kernel, arguments: Vec<String>) -> Writer<'_> {
    let mut writer = Writer::new(kernel, BlockLayout { group_size: 1, groups: 1, is_interleaved: false }, 1, arguments);
    writer.text.depth = 1;
    writer
}

impl Writer<'_> {
    /// Makes all accesses to a buffer use a variable that holds the cell's bits.
    fn keep_in(&mut self, buffer: Buffer, place: &str) {
        for statement in &self.kernel.body {
            accesses(self.kernel, statement, &mut |access, _| {
                if access.buffer == buffer {
                    self.registers.insert(access.clone(), Register { place: place.into(), is_first: false });
                }
            });
        }
    }
}

/// Runs a prologue or an epilogue on `width` cells from `position` on, which is a multiple of that. The cells are in the
/// chunk `cells`. The kernel's other arguments are the pointers named `{prefix}1` and so on.
pub(crate) fn tile_kernel(
    TileKernel { kernel, .. }: &TileKernel,
    prefix: &str,
    width: usize,
    cell_bytes: usize,
) -> String {
    let name = |index| match memory(kernel, Buffer::Argument(index)) {
        Buffer::Argument(first) | Buffer::Local(first) => format!("{prefix}{first}"),
    };
    let mut writer = writer(kernel, (0..kernel.arguments.len()).map(name).collect());
    let together = writer.width(&kernel.grid, &kernel.body, width);
    writer.keep_in(Buffer::Argument(0), if together > 1 { "words[done + part]" } else { "words[done]" });
    line!(writer, "{} words[{width}];", cell_type(cell_bytes));
    line!(writer, "memcpy(words, &cells, sizeof(words));");
    line!(writer, "#pragma unroll");
    nest!(writer, "for (int done = 0; done < {width}; done += {together})" => {
        // What only this kernel reads lives for one position.
        for (local, bytes) in kernel.locals.iter().enumerate().filter(|(_, bytes)| **bytes > 0) {
            line!(writer, "alignas(8) char l{local}[{bytes}];");
        }
        writer.iteration(&kernel.grid, "(position + done)", together, &kernel.body, &[], |_| {});
    });
    line!(writer, "memcpy(&cells, words, sizeof(words));");
    format!("\n{}", writer.text.finish())
}

/// Runs a function of scalars. `places` has an expression for the bits of each parameter, and then a variable for the bits
/// of each result.
pub(crate) fn scalar_function(kernel: &Kernel, places: &[String]) -> String {
    let mut writer = writer(kernel, Vec::new());
    places.iter().enumerate().for_each(|(index, place)| writer.keep_in(Buffer::Argument(index), place));
    nest!(writer, "" => { writer.block(&kernel.body, &ThreadGroup::alone()); });
    format!("\n{}", writer.text.finish())
}
