//! The C functions, whose names are the same for both vendors.

/// `"name" (parameters) => outcome;` exports a function of `$library`.
#[macro_export]
macro_rules! export {
    ($library:ident: $($name:literal ($($parameter:ident: $type:ty),*) => $body:expr;)*) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn call($($parameter: $type),*) -> u32 {
                $library.enter($name, || $body)
            }
        };
    )*};
}

#[macro_export]
macro_rules! export_all {
    ($vendor:ident) => {
        use std::ffi::{CStr, c_char};

        use $crate::{Config, Handle, Kind, Library, Operation, Out, UniqueId};

        static LIBRARY: Library = Library::new($crate::Vendor::$vendor);

        $crate::export! { LIBRARY:
            "ncclGetVersion" (out: Out<i32>) => LIBRARY.version(out);
            "ncclGetUniqueId" (out: Out<UniqueId>) => LIBRARY.unique_id(out);
            "ncclCommInitRank" (out: Out<Handle>, size: i32, id: UniqueId, rank: i32)
                => LIBRARY.open(out, size, id, rank, None);
            "ncclCommInitRankConfig" (out: Out<Handle>, size: i32, id: UniqueId, rank: i32, config: Option<&Config>)
                => LIBRARY.open(out, size, id, rank, config);
            "ncclCommDestroy" (handle: Handle) => LIBRARY.close(handle, false);
            "ncclCommAbort" (handle: Handle) => LIBRARY.close(handle, true);
            "ncclCommGetAsyncError" (handle: Handle, out: Out<u32>) => LIBRARY.state(handle, out);
            "ncclCommCount" (handle: Handle, out: Out<i32>) => LIBRARY.size(handle, out);
            "ncclGroupStart" () => LIBRARY.start_group();
            "ncclGroupEnd" () => LIBRARY.end_group();
            "ncclAllReduce" (input: u64, output: u64, count: usize, ty: u32, op: u32, handle: Handle, stream: Handle)
                => LIBRARY.call(handle, Operation { kind: Kind::AllReduce(op), input, output, count, ty, stream });
            "ncclReduceScatter" (input: u64, output: u64, count: usize, ty: u32, op: u32, handle: Handle, stream: Handle)
                => LIBRARY.call(handle, Operation { kind: Kind::ReduceScatter(op), input, output, count, ty, stream });
            "ncclAllGather" (input: u64, output: u64, count: usize, ty: u32, handle: Handle, stream: Handle)
                => LIBRARY.call(handle, Operation { kind: Kind::AllGather, input, output, count, ty, stream });
            "ncclSend" (input: u64, count: usize, ty: u32, peer: i32, handle: Handle, stream: Handle)
                => LIBRARY.call(handle, Operation { kind: Kind::Send(peer), input, output: 0, count, ty, stream });
            "ncclRecv" (output: u64, count: usize, ty: u32, peer: i32, handle: Handle, stream: Handle)
                => LIBRARY.call(handle, Operation { kind: Kind::Receive(peer), input: 0, output, count, ty, stream });
            "tenon_sim_counter" (name: *const c_char, out: Out<u64>) => {
                // SAFETY: the caller gives a C string.
                LIBRARY.counter(unsafe { CStr::from_ptr(name) }.to_bytes(), out)
            };
        }

        #[unsafe(export_name = "ncclGetErrorString")]
        extern "C" fn describe(status: u32) -> *const c_char {
            let text = match status {
                0 => c"no error",
                1 => c"the driver failed",
                4 => c"invalid argument",
                5 => c"invalid usage",
                7 => c"in progress",
                _ => c"unknown status",
            };
            text.as_ptr()
        }

        #[unsafe(export_name = "ncclGetLastError")]
        extern "C" fn last_error(_: Handle) -> *const c_char {
            c"".as_ptr()
        }
    };
}
