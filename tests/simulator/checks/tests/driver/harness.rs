//! A thin host for both vendors.

use std::ffi::{CStr, CString};
use std::sync::{LazyLock, Mutex, MutexGuard};

use libloading::Library;

static LIBRARIES: LazyLock<Vec<Library>> = LazyLock::new(|| {
    let names = "libcuda.so.1 libamdhip64.so.6 libnvrtc.so.13 libhiprtc.so.6 libcublas.so.13 libhipblas.so.2 \
                 libnccl.so.2 librccl.so.1";
    // SAFETY: opening these has no conditions.
    let open = |name| unsafe { Library::new(name) }.expect("run this as `cargo xtask test simulator`");
    names.split(' ').map(open).collect()
});

pub fn at<T: ?Sized>(value: &T) -> u64 {
    (value as *const T).cast::<u8>() as u64
}

pub fn out<T: ?Sized>(value: &mut T) -> u64 {
    (value as *mut T).cast::<u8>() as u64
}

/// One vendor's driver, which no other test uses meanwhile.
pub struct Gpu {
    pub is_hip: bool,
    _turn: MutexGuard<'static, ()>,
    findings: std::cell::Cell<u64>,
}

/// Runs a test on each vendor.
pub fn on_both(test: impl Fn(&Gpu)) {
    [false, true].into_iter().for_each(|is_hip| test(&Gpu::new(is_hip)));
}

impl Gpu {
    pub fn new(is_hip: bool) -> Self {
        static TURNS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
        let _turn = TURNS[usize::from(is_hip)].lock().unwrap_or_else(|error| error.into_inner());
        let gpu = Self { is_hip, _turn, findings: 0.into() };
        gpu.call("cuInit hipInit", &[0]);
        for device in 0..2 {
            gpu.call("cuDevicePrimaryCtxReset_v2 hipDevicePrimaryCtxReset", &[device]);
        }
        gpu.call("tenon_sim_recover", &[]);
        gpu.findings.set(gpu.counter("findings"));
        gpu.select(0);
        gpu
    }

    pub fn pick<T>(&self, cuda: T, hip: T) -> T {
        if self.is_hip { hip } else { cuda }
    }

    /// Calls this vendor's function of the two that are named, and gives its status.
    pub fn status(&self, names: &str, arguments: &[u64]) -> u32 {
        let name = names.split_once(' ').map_or(names, |(cuda, hip)| self.pick(cuda, hip));
        let mut words = [0; 24];
        words[..arguments.len()].copy_from_slice(arguments);
        macro_rules! invoke {
            ($($index:literal)*) => {{
                let mut libraries = LIBRARIES.iter().skip(self.is_hip.into()).step_by(2);
                let find = |library: &'static Library| library.get::<extern "C" fn($(invoke!(@ $index)),*) -> u32>(name).ok();
                libraries.find_map(find).expect(name)($(words[$index]),*)
            }};
            (@ $index:literal) => { u64 };
        }
        // SAFETY: every parameter is an integer or a pointer, which takes one word, and spare arguments are ignored.
        unsafe { invoke!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23) }
    }

    #[track_caller]
    pub fn call(&self, names: &str, arguments: &[u64]) {
        assert_eq!(self.status(names, arguments), 0, "{names}: {}", self.last_finding());
    }

    /// Calls a function whose first parameter points to its result.
    #[track_caller]
    pub fn make(&self, names: &str, arguments: &[u64]) -> u64 {
        let mut result = 0u64;
        self.call(names, &[&[out(&mut result)], arguments].concat());
        result
    }

    pub fn context(&self, device: u64) -> u64 {
        if self.is_hip { device } else { self.make("cuDevicePrimaryCtxRetain", &[device]) }
    }

    pub fn select(&self, device: u64) {
        self.call("cuCtxSetCurrent hipSetDevice", &[self.context(device)]);
    }

    pub fn counter(&self, name: &str) -> u64 {
        let (name, mut value) = (CString::new(name).unwrap(), 0u64);
        self.call("tenon_sim_counter", &[at(&*name), out(&mut value)]);
        value
    }

    fn last_finding(&self) -> String {
        let mut text = [0u8; 2048];
        self.status("tenon_sim_last_finding", &[out(&mut text), 2048]);
        CStr::from_bytes_until_nul(&text).unwrap().to_str().unwrap().into()
    }

    /// Asserts that there has been exactly one new finding, which holds each of the parts.
    #[track_caller]
    pub fn found(&self, parts: &[&str]) {
        let (finding, before) = (self.last_finding(), self.findings.replace(self.counter("findings")));
        assert_eq!(self.findings.get() - before, 1, "expected {parts:?}");
        assert!(parts.iter().all(|part| finding.contains(part)), "{finding} lacks one of {parts:?}");
    }

    /// Asserts that pending work fails with this status and finding, that the error sticks, and then clears it.
    #[track_caller]
    pub fn fails(&self, status: u32, parts: &[&str]) {
        assert_eq!(self.synchronize(), status, "expected {parts:?}");
        self.found(parts);
        assert_eq!(self.status("cuMemAlloc_v2 hipMalloc", &[out(&mut 0u64), 4]), status);
        self.call("tenon_sim_recover", &[]);
    }

    pub fn synchronize(&self) -> u32 {
        self.status("cuCtxSynchronize hipDeviceSynchronize", &[])
    }

    pub fn allocate(&self, bytes: u64) -> u64 {
        self.make("cuMemAlloc_v2 hipMalloc", &[bytes])
    }

    pub fn upload<T>(&self, values: &[T]) -> u64 {
        let address = self.allocate(size_of_val(values) as u64);
        self.call("cuMemcpyHtoD_v2 hipMemcpyHtoD", &[address, at(values), size_of_val(values) as u64]);
        self.call("cuStreamSynchronize hipStreamSynchronize", &[0]);
        address
    }

    #[track_caller]
    pub fn download<T: Clone + Default>(&self, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::default(); count];
        self.call("cuMemcpyDtoH_v2 hipMemcpyDtoH", &[out(&mut values[..]), address, (count * size_of::<T>()) as u64]);
        values
    }

    pub fn stream(&self) -> u64 {
        self.make("cuStreamCreate hipStreamCreateWithFlags", &[1])
    }

    /// Makes `stream` wait for what `other` holds now.
    pub fn wait(&self, stream: u64, other: u64) {
        let event = self.make("cuEventCreate hipEventCreateWithFlags", &[2]);
        self.call("cuEventRecord hipEventRecord", &[event, other]);
        self.call("cuStreamWaitEvent hipStreamWaitEvent", &[stream, event, 0]);
        self.call("cuEventDestroy_v2 hipEventDestroy", &[event]);
    }

    /// The code, or else the compiler's log.
    pub fn compile(&self, source: &str, target: &str) -> Result<Vec<u8>, String> {
        let (source, option) = (CString::new(source).unwrap(), CString::new(target).unwrap());
        let program = self.make("nvrtcCreateProgram hiprtcCreateProgram", &[at(&*source), at(c"test.cu")]);
        let is_compiled =
            self.status("nvrtcCompileProgram hiprtcCompileProgram", &[program, 1, at(&at(&*option))]) == 0;
        let read = if is_compiled {
            self.pick("nvrtcGetPTX", "hiprtcGetCode")
        } else {
            self.pick("nvrtcGetProgramLog", "hiprtcGetProgramLog")
        };
        let mut size = 0usize;
        self.call(&format!("{read}Size"), &[program, out(&mut size)]);
        let mut bytes = vec![0u8; size];
        self.call(read, &[program, out(&mut bytes[..])]);
        self.call("nvrtcDestroyProgram hiprtcDestroyProgram", &[out(&mut { program })]);
        if is_compiled { Ok(bytes) } else { Err(String::from_utf8(bytes).unwrap()) }
    }

    #[track_caller]
    pub fn load(&self, code: &[u8]) -> u64 {
        self.make(
            "cuModuleGetFunction hipModuleGetFunction",
            &[self.make("cuModuleLoadData hipModuleLoadData", &[at(code)]), at(c"test")],
        )
    }

    /// A kernel of two pointers `a` and `b`, in which `t` is the thread's number in its block.
    #[track_caller]
    pub fn kernel(&self, body: &str) -> u64 {
        self.kernel_after("", body)
    }

    #[track_caller]
    pub fn kernel_after(&self, definitions: &str, body: &str) -> u64 {
        let source = format!(
            "{definitions}\nextern \"C\" __global__ void test(int* a, int* b) {{ int t = threadIdx.x; {body} }}"
        );
        self.load(&self.compile(&source, self.pick("-arch=compute_121", "--offload-arch=gfx90a")).unwrap())
    }

    /// The shape is the blocks, the threads, and the bytes of dynamic shared memory.
    pub fn launch(&self, kernel: u64, [blocks, threads, shared]: [u64; 3], stream: u64, arguments: [u64; 2]) -> u32 {
        let pointers = [at(&arguments[0]), at(&arguments[1])];
        self.status(
            "cuLaunchKernel hipModuleLaunchKernel",
            &[kernel, blocks, 1, 1, threads, 1, 1, shared, stream, at(&pointers)],
        )
    }

    /// Launches a kernel with `a` counting up from zero and `b` full of zeros, and gives the address of `b`.
    #[track_caller]
    pub fn start(&self, body: &str, blocks: u64, threads: u64) -> u64 {
        let (a, b) = (self.upload(&Vec::from_iter(0..256)), self.upload(&[0; 256]));
        assert_eq!(self.launch(self.kernel(body), [blocks, threads, 0], 0, [a, b]), 0);
        b
    }

    #[track_caller]
    pub fn run(&self, body: &str, blocks: u64, threads: u64) -> Vec<i32> {
        self.download(self.start(body, blocks, threads), threads as usize)
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.synchronize(), 0, "{}", self.last_finding());
            assert_eq!(self.counter("findings"), self.findings.get(), "unexpected: {}", self.last_finding());
        }
    }
}
