//! Shapes and layouts from the host, and the layouts extension.

use std::sync::Arc;

use tenon_abi::*;

use super::buffer::BufferHandle;
use super::client::ClientHandle;
use super::executable::ExecutableHandle;
use super::pointer::{Handle, Pointers, give_bytes, list, parts};
use super::topology::TopologyHandle;
use super::{extend, serve};
use crate::layout::AxisOrder;
use crate::shape::Axes;
use crate::{Client, Error, Port, Result, Shape};

/// # Safety
///
/// The host's contract holds for the dimensions.
pub(super) unsafe fn read_shape(element_type: PJRT_Buffer_Type, dimensions: *const i64, rank: usize) -> Result<Shape> {
    let unknown = || Error::invalid(format_args!("the element type {element_type} is unknown"));
    // SAFETY: by the caller.
    Shape::new(ElementType::from_raw(element_type).ok_or_else(unknown)?, unsafe {
        list(dimensions, rank, "dimensions")
    }?)
}

/// # Safety
///
/// The host's contract holds for the strides.
pub(super) unsafe fn read_strides(shape: &Shape, strides: *const i64, count: usize) -> Result<Axes<isize>> {
    if count != shape.dimensions().len() {
        return Err(Error::invalid(format_args!("{shape} needs a stride for each axis, but {count} were given")));
    }
    // SAFETY: by the caller.
    Ok(unsafe { list(strides, count, "strides") }?.iter().map(|&stride| stride as isize).collect())
}

/// The strides of an array in the host's memory, which is row-major if `layout` is absent.
///
/// # Safety
///
/// The host's contract holds for `layout`.
pub(super) unsafe fn read_host_layout(shape: &Shape, layout: *const PJRT_Buffer_MemoryLayout) -> Result<Axes<isize>> {
    // SAFETY: by the caller, and `type` says which member of the union is set.
    unsafe {
        match layout.as_ref() {
            Some(layout) if layout.r#type == PJRT_Buffer_MemoryLayout_Type_Strides => {
                read_strides(shape, layout.value.strides.byte_strides, layout.value.strides.num_byte_strides)
            }
            _ => Ok(shape.strides(read_device_layout(shape, layout)?.minor_to_major(shape.dimensions().len()))),
        }
    }
}

/// The layout of a buffer, which must be dense. It is row-major if `layout` is absent.
///
/// The sizes inside a layout are not looked at: hosts leave them unset.
///
/// # Safety
///
/// The host's contract holds for `layout`.
#[allow(non_upper_case_globals, reason = "C names keep C spelling")]
pub(super) unsafe fn read_device_layout(shape: &Shape, layout: *const PJRT_Buffer_MemoryLayout) -> Result<AxisOrder> {
    // SAFETY: by the caller.
    let Some(given) = (unsafe { layout.as_ref() }) else { return Ok(AxisOrder::default()) };
    let rank = shape.dimensions().len();
    match given.r#type {
        PJRT_Buffer_MemoryLayout_Type_Strides => {
            // SAFETY: by the caller.
            let strides = unsafe { read_host_layout(shape, layout) }?;
            if shape.is_row_major(&strides) {
                return Ok(AxisOrder::default());
            }
            let mut order: Axes<usize> = (0..rank).collect();
            order.sort_by_key(|&axis| std::cmp::Reverse(strides[axis]));
            let layout = AxisOrder::new(&order);
            let is_dense = layout.stored_shape(shape)?.is_row_major(&layout.to_stored(&strides));
            let gaps = || Error::unsupported(format_args!("a buffer of {shape} cannot have the strides {strides:?}"));
            is_dense.then_some(layout).ok_or_else(gaps)
        }
        PJRT_Buffer_MemoryLayout_Type_Tiled => {
            // SAFETY: by the caller, and `type` says which member of the union is set.
            let (order, tiles) = unsafe {
                let tiled = &given.value.tiled;
                (list(tiled.minor_to_major, tiled.minor_to_major_size, "axis order")?, tiled.num_tiles)
            };
            if tiles > 0 {
                return Err(Error::unsupported("layouts with tiles are not supported"));
            }
            if order.len() != rank || !(0..rank as i64).all(|axis| order.contains(&axis)) {
                return Err(Error::invalid(format_args!("{order:?} is not an order of the axes of {shape}")));
            }
            Ok(AxisOrder::new(&order.iter().rev().map(|&axis| axis as usize).collect::<Axes<_>>()))
        }
        other => Err(Error::invalid(format_args!("the layout type {other} is unknown"))),
    }
}

struct LayoutHandle {
    rank: usize,
    layout: AxisOrder,
}

impl Handle for LayoutHandle {
    type Raw = PJRT_Layouts_MemoryLayout;
    const NAME: &'static str = "layout";
}

/// The layouts of an executable's parameters or outputs.
pub(super) struct Layouts {
    _layouts: Vec<LayoutHandle>,
    raw: Pointers<PJRT_Layouts_MemoryLayout>,
}

impl Layouts {
    pub(super) fn new(ports: &[Port]) -> Self {
        let handle = |port: &Port| LayoutHandle { rank: port.shape.dimensions().len(), layout: AxisOrder::of(port) };
        let layouts: Vec<_> = ports.iter().map(handle).collect();
        Self { raw: layouts.iter().map(Handle::as_raw).collect(), _layouts: layouts }
    }

    fn parts(&self) -> (*mut *mut PJRT_Layouts_MemoryLayout, usize) {
        let (start, length) = self.raw.parts();
        (start.cast_mut(), length)
    }
}

pub(super) fn install<C: Client>(api: &mut PJRT_Api) {
    method!(api.PJRT_Buffer_GetMemoryLayout, |buffer: &BufferHandle<C>, args| {
        let axes = || buffer.layout.minor_to_major(buffer.shape().dimensions().len()).map(|axis| axis as i64).collect();
        let (minor_to_major, minor_to_major_size) = parts(buffer.minor_to_major.get_or_init(axes));
        let tiled = PJRT_Buffer_MemoryLayout_Tiled {
            struct_size: PJRT_Buffer_MemoryLayout_Tiled::STRUCT_SIZE,
            extension_start: std::ptr::null_mut(),
            minor_to_major,
            minor_to_major_size,
            tile_dims: std::ptr::null(),
            tile_dim_sizes: std::ptr::null(),
            num_tiles: 0,
        };
        args.layout = PJRT_Buffer_MemoryLayout {
            struct_size: PJRT_Buffer_MemoryLayout::STRUCT_SIZE,
            extension_start: std::ptr::null_mut(),
            value: PJRT_Buffer_MemoryLayout_Value { tiled },
            r#type: PJRT_Buffer_MemoryLayout_Type_Tiled,
        };
        Ok(())
    });
    // SAFETY: the table is that of this extension.
    unsafe { extend(api, PJRT_Extension_Type_Layouts, fill::<C>) };
}

fn fill<C: Client>(table: &mut PJRT_Layouts_Extension) {
    destructor!(table.PJRT_Layouts_MemoryLayout_Destroy, layout as LayoutHandle);
    method!(table.PJRT_Layouts_MemoryLayout_Serialize, |layout: &LayoutHandle, args| {
        (args.serialized_bytes, args.serialized_bytes_size, args.serialized_layout, args.serialized_layout_deleter) =
            give_bytes(layout.layout.display(layout.rank).to_string().into_bytes());
        Ok(())
    });
    method!(table.PJRT_Layouts_PJRT_Buffer_MemoryLayout, |buffer: &BufferHandle<C>, args| {
        args.layout =
            LayoutHandle { rank: buffer.shape().dimensions().len(), layout: buffer.layout.clone() }.into_raw();
        Ok(())
    });
    serve(&mut table.PJRT_Layouts_PJRT_Client_GetDefaultLayout, |args| {
        // SAFETY: the host's contract.
        unsafe { Arc::<ClientHandle<C>>::borrow(args.client).and(list(args.dims, args.num_dims, "dimensions")) }?;
        args.layout = LayoutHandle { rank: args.num_dims, layout: AxisOrder::default() }.into_raw();
        Ok(())
    });
    serve(&mut table.PJRT_Layouts_PJRT_Topology_GetDefaultLayout, |args| {
        // SAFETY: the host's contract.
        unsafe { TopologyHandle::borrow(args.topology_description).and(list(args.dims, args.num_dims, "dimensions")) }?;
        args.layout = LayoutHandle { rank: args.num_dims, layout: AxisOrder::default() }.into_raw();
        Ok(())
    });
    method!(table.PJRT_Layouts_PJRT_Executable_GetParameterLayouts, |executable: &ExecutableHandle, args| {
        (args.layouts, args.num_parameters) = executable.facts.parameters.layouts.parts();
        Ok(())
    });
    method!(table.PJRT_Layouts_PJRT_Executable_GetOutputLayouts, |executable: &ExecutableHandle, args| {
        (args.layouts, args.num_outputs) = executable.facts.outputs.layouts.parts();
        Ok(())
    });
}
