//! Initialization, the calls that must wait for it, and what is kept for each client: its colocated CPU devices.

use std::ptr::null_mut;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_abi::*;
use tenon_sdk::{AllDevices, Error, LocalDevice, Result};

use crate::error::{answer, convert};
use crate::forward::{libtpu, padded, pass, pass_through};

const COLOCATION_ID: &str = "colocation_id";

/// Why the last attempt to initialize failed. It is kept because a library constructor cannot report an error.
static FAILURE: Mutex<Option<Error>> = Mutex::new(None);
static CLIENTS: Mutex<Vec<Arc<Client>>> = Mutex::new(Vec::new());

struct Client {
    handle: *mut PJRT_Client,
    /// The client's local devices. A device's index here is its colocation id, as in the companion CPU client.
    devices: Vec<Device>,
    all_devices: Mutex<Option<AllDevices>>,
}

struct Device {
    handle: *mut PJRT_Device,
    description: *mut PJRT_DeviceDescription,
    /// The attributes of the device's description, plus the colocation id.
    attributes: Vec<PJRT_NamedValue>,
}

// SAFETY: libtpu's objects may be used from any thread, and the lists never change.
unsafe impl Send for Client {}
// SAFETY: as above.
unsafe impl Sync for Client {}

pub fn initialize() -> Result<()> {
    libtpu()?.initialize().map_err(convert).inspect_err(|error| *FAILURE.lock() = Some(error.clone()))
}

fn check_initialized() -> Result<()> {
    libtpu()?.check_initialized().map_err(|error| FAILURE.lock().clone().unwrap_or_else(|| convert(error)))
}

pub extern "C" fn plugin_initialize(_: *mut PJRT_Plugin_Initialize_Args) -> *mut PJRT_Error {
    answer(|| initialize().map(|()| null_mut()))
}

/// For the functions that need no handle, and so can be reached too early.
pub unsafe extern "C" fn once_initialized<A: Arguments<Table = PJRT_Api>>(arguments: *mut A) -> *mut PJRT_Error {
    // SAFETY: the host vouches for its arguments.
    answer(|| check_initialized().map(|()| unsafe { pass_through(arguments) }))
}

pub unsafe extern "C" fn create(arguments: *mut PJRT_Client_Create_Args) -> *mut PJRT_Error {
    // SAFETY: the host vouches for its arguments. The client is ours until the host is given it.
    answer(|| unsafe {
        check_initialized()?;
        padded(arguments, |args| {
            let libtpu = libtpu()?;
            libtpu.check(pass(args)?).map_err(|error| convert(libtpu.explain_no_client(error)))?;
            let client = args.client;
            let devices = read_devices(client).inspect_err(|_| {
                let _ = call(PJRT_Client_Destroy_Args { client, ..Arguments::new() });
            })?;
            CLIENTS.lock().push(Arc::new(Client { handle: client, devices, all_devices: Mutex::new(None) }));
            Ok(null_mut())
        })?
    })
}

pub unsafe extern "C" fn destroy(arguments: *mut PJRT_Client_Destroy_Args) -> *mut PJRT_Error {
    // SAFETY: the host vouches for its arguments.
    answer(|| unsafe {
        padded(arguments, |args| {
            // The companion closes outside the lock.
            let kept = CLIENTS.lock().extract_if(.., |client| client.handle == args.client).next();
            drop(kept);
            pass(args)
        })?
    })
}

pub unsafe extern "C" fn all_devices(arguments: *mut PJRT_Tenon_Client_AllDevices_Args) -> *mut PJRT_Error {
    let list = |args: &mut PJRT_Tenon_Client_AllDevices_Args| {
        let client = CLIENTS.lock().iter().find(|client| client.handle == args.client).cloned();
        let client = client.ok_or_else(|| Error::invalid("the client is not a live one of this plugin"))?;
        let mut all = client.all_devices.lock();
        if all.is_none() {
            let devices = client.devices.iter().zip(0..).map(|(it, id)| LocalDevice::new(it.handle, id, false));
            *all = Some(AllDevices::new(crate::table::get(), client.handle, &devices.collect::<Vec<_>>())?);
        }
        all.iter().for_each(|all| all.answer(args));
        Ok(null_mut())
    };
    // SAFETY: the host vouches for its arguments.
    answer(|| unsafe { padded(arguments, |args| list(args))? })
}

pub unsafe extern "C" fn description_attributes(
    arguments: *mut PJRT_DeviceDescription_Attributes_Args,
) -> *mut PJRT_Error {
    // SAFETY: the host vouches for its arguments, and the list lives as long as the description's client.
    answer(|| unsafe {
        padded(arguments, |args| {
            let Some((client, index)) = find(|it| it.description == args.device_description) else { return pass(args) };
            let attributes = &client.devices[index].attributes;
            (args.attributes, args.num_attributes) = (attributes.as_ptr(), attributes.len());
            Ok(null_mut())
        })?
    })
}

/// A list of attributes, and what frees libtpu's list, into which it points.
struct Extended {
    attributes: Vec<PJRT_NamedValue>,
    owner: *mut PJRT_Device_Attributes,
    deleter: Option<unsafe extern "C" fn(*mut PJRT_Device_Attributes)>,
}

pub unsafe extern "C" fn device_attributes(arguments: *mut PJRT_Device_GetAttributes_Args) -> *mut PJRT_Error {
    unsafe extern "C" fn delete(extended: *mut PJRT_Device_Attributes) {
        // SAFETY: the host gives up what it was given below.
        unsafe {
            let extended = Box::from_raw(extended.cast::<Extended>());
            extended.deleter.inspect(|deleter| deleter(extended.owner));
        }
    }
    // SAFETY: the host vouches for its arguments, and libtpu's list lives until its deleter is called.
    answer(|| unsafe {
        padded(arguments, |args| {
            let error = pass(args)?;
            if let Some((_, index)) = find(|it| it.handle == args.device).filter(|_| error.is_null()) {
                let attributes = with_colocation_id(list(args.attributes, args.num_attributes), index);
                let extended = Extended { attributes, owner: args.device_attributes, deleter: args.attributes_deleter };
                (args.attributes, args.num_attributes) = (extended.attributes.as_ptr(), extended.attributes.len());
                args.device_attributes = Box::into_raw(Box::new(extended)).cast();
                args.attributes_deleter = Some(delete);
            }
            Ok(error)
        })?
    })
}

fn find(is_wanted: impl Fn(&Device) -> bool) -> Option<(Arc<Client>, usize)> {
    CLIENTS.lock().iter().find_map(|client| Some((client.clone(), client.devices.iter().position(&is_wanted)?)))
}

/// # Safety
///
/// `client` is live.
unsafe fn read_devices(client: *mut PJRT_Client) -> Result<Vec<Device>> {
    // SAFETY: by the caller, and the client owns all that these calls give.
    unsafe {
        let found = call(PJRT_Client_AddressableDevices_Args { client, ..Arguments::new() })?;
        let read = |(index, &device)| {
            let description = call(PJRT_Device_GetDescription_Args { device, ..Arguments::new() })?.device_description;
            let own =
                call(PJRT_DeviceDescription_Attributes_Args { device_description: description, ..Arguments::new() })?;
            let attributes = with_colocation_id(list(own.attributes, own.num_attributes), index);
            Ok(Device { handle: device, description, attributes })
        };
        list(found.addressable_devices, found.num_addressable_devices).iter().enumerate().map(read).collect()
    }
}

/// JAX pairs devices by this attribute.
///
/// # Safety
///
/// The names are live.
unsafe fn with_colocation_id(attributes: &[PJRT_NamedValue], id: usize) -> Vec<PJRT_NamedValue> {
    let added = PJRT_NamedValue {
        struct_size: PJRT_NamedValue::STRUCT_SIZE,
        extension_start: null_mut(),
        name: COLOCATION_ID.as_ptr().cast(),
        name_size: COLOCATION_ID.len(),
        r#type: PJRT_NamedValue_kInt64,
        value: PJRT_NamedValue_Value { int64_value: id as i64 },
        value_size: 1,
    };
    // SAFETY: by the caller.
    let is_other =
        |it: &PJRT_NamedValue| unsafe { list(it.name.cast::<u8>(), it.name_size) } != COLOCATION_ID.as_bytes();
    attributes.iter().copied().filter(is_other).chain([added]).collect()
}

/// # Safety
///
/// `arguments` are valid for their function.
unsafe fn call<A: Arguments<Table = PJRT_Api>>(mut arguments: A) -> Result<A> {
    // SAFETY: by the caller, and an error is ours.
    unsafe { libtpu()?.check(padded(&raw mut arguments, |args| pass(args))??) }.map_err(convert)?;
    Ok(arguments)
}

/// # Safety
///
/// `start` is null, or points to `length` values that do not change during `'a`.
unsafe fn list<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: by the caller.
    if start.is_null() || length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}
