//! `PJRT_Buffer`: its facts, lifetime and address.

use std::sync::{Arc, OnceLock};

use tenon_abi::*;

use super::client::ClientHandle;
use super::event;
use super::pointer::{Handle, parts};
use crate::fork::Mutex;
use crate::layout::AxisOrder;
use crate::{Buffer, Client, Error, Exposed, Result, Shape};

pub(super) struct BufferHandle<C: Client> {
    // Fields drop in order, so the client outlives what the plugin made.
    external_references: Mutex<Vec<Exposed>>,
    pub(super) buffer: C::Buffer,
    pub(super) owner: Arc<ClientHandle<C>>,
    pub(super) layout: AxisOrder,
    /// The shape that the host sees, if the layout is not row-major.
    logical_shape: Option<Box<Shape>>,
    /// The axes, fastest first, once the host has asked for them.
    pub(super) minor_to_major: OnceLock<Box<[i64]>>,
}

impl<C: Client> Handle for BufferHandle<C> {
    type Raw = PJRT_Buffer;
    const NAME: &'static str = "buffer";
}

impl<C: Client> BufferHandle<C> {
    /// Gives the host a buffer that holds an array in `layout`.
    pub(super) fn give(owner: &Arc<ClientHandle<C>>, buffer: C::Buffer, layout: AxisOrder) -> *mut PJRT_Buffer {
        let logical = || layout.logical_shape(buffer.shape()).expect("reordering keeps a shape valid").into();
        let logical_shape = (!layout.is_row_major()).then(logical);
        let (external_references, minor_to_major) = (Mutex::default(), OnceLock::new());
        Self { external_references, buffer, owner: Arc::clone(owner), layout, logical_shape, minor_to_major }.into_raw()
    }

    /// The shape that the host sees.
    pub(super) fn shape(&self) -> &Shape {
        self.logical_shape.as_deref().unwrap_or_else(|| self.buffer.shape())
    }

    fn address(&self) -> Result<usize> {
        let held = self.external_references.lock().last().map(|exposed| exposed.address);
        held.map_or_else(|| Ok(self.buffer.expose()?.address), Ok)
    }
}

pub(super) fn install<C: Client>(api: &mut PJRT_Api) {
    destructor!(api.PJRT_Buffer_Destroy, buffer as BufferHandle<C>);
    method!(api.PJRT_Buffer_Delete, |buffer: &BufferHandle<C>, args| {
        buffer.buffer.delete();
        Ok(())
    });
    method!(api.PJRT_Buffer_IsDeleted, |buffer: &BufferHandle<C>, args| {
        args.is_deleted = buffer.buffer.is_deleted();
        Ok(())
    });
    method!(api.PJRT_Buffer_ReadyEvent, |buffer: &BufferHandle<C>, args| {
        args.event = event::give(buffer.buffer.ready());
        Ok(())
    });

    method!(api.PJRT_Buffer_ElementType, |buffer: &BufferHandle<C>, args| {
        args.r#type = buffer.buffer.shape().element_type().to_raw();
        Ok(())
    });
    method!(api.PJRT_Buffer_Dimensions, |buffer: &BufferHandle<C>, args| {
        (args.dims, args.num_dims) = parts(buffer.shape().dimensions());
        Ok(())
    });
    method!(api.PJRT_Buffer_UnpaddedDimensions, |buffer: &BufferHandle<C>, args| {
        (args.unpadded_dims, args.num_dims) = parts(buffer.shape().dimensions());
        Ok(())
    });
    super::serve(&mut api.PJRT_Buffer_DynamicDimensionIndices, |args| {
        // SAFETY: the host's contract.
        unsafe { BufferHandle::<C>::borrow(args.buffer) }?;
        (args.dynamic_dim_indices, args.num_dynamic_dims) = parts(&[]);
        Ok(())
    });
    method!(api.PJRT_Buffer_OnDeviceSizeInBytes, |buffer: &BufferHandle<C>, args| {
        args.on_device_size_in_bytes = buffer.buffer.shape().byte_size();
        Ok(())
    });
    method!(api.PJRT_Buffer_Device, |buffer: &BufferHandle<C>, args| {
        args.device = buffer.owner.device(buffer.buffer.memory().device)?.as_raw();
        Ok(())
    });
    method!(api.PJRT_Buffer_Memory, |buffer: &BufferHandle<C>, args| {
        args.memory = buffer.owner.memory(buffer.buffer.memory())?.as_raw();
        Ok(())
    });

    method!(api.PJRT_Buffer_IsOnCpu, |buffer: &BufferHandle<C>, args| {
        args.is_on_cpu = buffer.buffer.is_on_host();
        Ok(())
    });
    method!(api.PJRT_Buffer_UnsafePointer, |buffer: &BufferHandle<C>, args| {
        args.buffer_pointer = buffer.address()?;
        Ok(())
    });
    method!(api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer, |buffer: &BufferHandle<C>, args| {
        args.device_memory_ptr = std::ptr::with_exposed_provenance_mut(buffer.address()?);
        Ok(())
    });
    method!(api.PJRT_Buffer_IncreaseExternalReferenceCount, |buffer: &BufferHandle<C>, args| {
        let exposed = buffer.buffer.expose()?;
        buffer.external_references.lock().push(exposed);
        Ok(())
    });
    method!(api.PJRT_Buffer_DecreaseExternalReferenceCount, |buffer: &BufferHandle<C>, args| {
        let released = buffer.external_references.lock().pop();
        released.map(drop).ok_or_else(|| Error::invalid("the buffer has no external reference to release"))
    });
}
