//! Clang's options, as NVRTC's.

use simulator_driver::wave_width;

/// The processors of ROCm 6.3 that matter for computing.
const KNOWN: &str = "gfx900 gfx906 gfx908 gfx90a gfx940 gfx941 gfx942 gfx1010 gfx1030 gfx1031 gfx1032 gfx1100 gfx1101 \
                     gfx1102 gfx1103 gfx1150 gfx1151 gfx1200 gfx1201";

/// Gives the architecture and NVRTC's options.
pub fn translate(options: &[String]) -> Result<(String, Vec<String>), String> {
    let (mut architecture, mut standard) = (None, "c++17");
    let (mut contracts, mut flushes, mut is_exact) = (true, false, true);
    // For older architectures, NVRTC splits accesses to shared memory that AMD's compiler keeps whole.
    let mut translated = vec!["-arch=compute_100".to_owned()];
    for option in options {
        match option.split_once('=').unwrap_or((option, "")) {
            ("--offload-arch" | "--gpu-architecture", name) => architecture = Some(name),
            ("-std" | "--std", name) => standard = name,
            ("-ffp-contract", mode @ ("off" | "on" | "fast" | "fast-honor-pragmas")) => contracts = mode != "off",
            ("-fgpu-flush-denormals-to-zero", "") => flushes = true,
            ("-fno-gpu-flush-denormals-to-zero", "") => flushes = false,
            ("-fhip-fp32-correctly-rounded-divide-sqrt", "") => is_exact = true,
            ("-fno-hip-fp32-correctly-rounded-divide-sqrt" | "-ffast-math", "") => is_exact = false,
            ("-O0" | "-O1" | "-O2" | "-O3" | "-g" | "-w" | "-fno-fast-math" | "-munsafe-fp-atomics", "") => {}
            _ if option.starts_with("-W") => {}
            _ if ["-D", "-U", "-I"].iter().any(|start| option.starts_with(start)) => translated.push(option.clone()),
            _ => return Err(format!("error: the stand-in hipRTC does not know the option '{option}'")),
        }
    }
    let architecture = architecture.ok_or("error: no --offload-arch is given")?;
    let processor = architecture.split(':').next().unwrap_or_default();
    if !KNOWN.split_whitespace().any(|known| known == processor) {
        return Err(format!("error: invalid target ID '{architecture}'"));
    }
    let width = wave_width(processor);
    translated.extend([
        format!("--std={standard}"),
        format!("--fmad={contracts}"),
        format!("--ftz={flushes}"),
        format!("--prec-div={is_exact}"),
        format!("--prec-sqrt={is_exact}"),
        format!("-D__{processor}__=1"),
        format!("-D__AMDGCN_WAVEFRONT_SIZE={width}"),
        format!("-D__AMDGCN_WAVEFRONT_SIZE__={width}"),
    ]);
    Ok((architecture.into(), translated))
}
