//! The GPUs that XLA's compiler is told of, when it compiles for some that are not there.

use crate::error::{Error, Result};

/// The figures of XLA's `gpu/target_config/specs`.
struct Gpu {
    description: &'static str,
    /// The major version of its compute capability.
    generation: u32,
    cores: u32,
    cache_bytes: u64,
    gigahertz: f64,
}

const A100: Gpu = Gpu {
    description: "NVIDIA A100-SXM4-80GB",
    generation: 8,
    cores: 108,
    cache_bytes: 41_943_040,
    gigahertz: 1.41,
};
const H100: Gpu = Gpu {
    description: "NVIDIA H100 80GB HBM3",
    generation: 9,
    cores: 132,
    cache_bytes: 52_428_800,
    gigahertz: 1.98,
};
const B200: Gpu = Gpu {
    description: "NVIDIA B200",
    generation: 10,
    cores: 148,
    cache_bytes: 132_644_864,
    gigahertz: 1.965,
};

/// A `GpuTargetConfigProto` as text, for a `chip` with `bytes` of memory at this `bandwidth`.
pub(super) fn config(chip: &str, bytes: u64, bandwidth: u64) -> Result<String> {
    let Gpu { description, generation, cores, cache_bytes, gigahertz } = match chip {
        "a100" => A100,
        "a100-40gb" => Gpu { description: "NVIDIA A100-SXM4-40GB", ..A100 },
        "h100" => H100,
        "h200" => Gpu { description: "NVIDIA H200", ..H100 },
        "b200" => B200,
        _ => return Err(Error::invalid(format!("the GPU compiler is not told of {chip}"))),
    };
    let (lanes, shared_bytes, features) = match generation {
        8 => (64, 167_936, "NONE"),
        _ => (128, 233_472, "ACCELERATED_FEATURES"),
    };
    let block_bytes = shared_bytes - 1024;
    Ok(format!(
        "gpu_device_info {{
           threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
           block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
           registers_per_core_limit: 65536 registers_per_block_limit: 65536
           shared_memory_per_block: 49152 shared_memory_per_block_optin: {block_bytes}
           shared_memory_per_core: {shared_bytes} core_count: {cores} fpus_per_core: {lanes}
           device_memory_size: {bytes} memory_bandwidth: {bandwidth}
           l2_cache_size: {cache_bytes} clock_rate_ghz: {gigahertz}
           cuda_compute_capability {{ major: {generation} feature_extension: {features} }}
         }}
         platform_name: \"CUDA\" device_description_str: \"{description}\"
         dnn_version_info {{ major: 9 minor: 10 }} runtime_version {{ major: 12 minor: 8 }}"
    ))
}
