//! What the CUDA plugin needs of the machine before it can execute.

use std::path::Path;

use crate::error::{Error, ErrorKind, Result};
use crate::os::Library;

const DRIVER: &str = "libcuda.so.1";

/// One of NVIDIA's libraries.
struct Needed {
    /// Its folder in the wheels for CUDA 12, under `nvidia`.
    folder: &'static str,
    /// Its file, up to the version.
    stem: &'static str,
    /// `None` is that of CUDA.
    version: Option<u32>,
    /// Whether every program needs it. The plugin names the others when it misses them.
    is_required: bool,
}

/// Each after those that it links to.
const LIBRARIES: [Needed; 7] = [
    Needed { folder: "cuda_runtime", stem: "libcudart", version: None, is_required: true },
    Needed { folder: "cuda_nvrtc", stem: "libnvrtc", version: None, is_required: false },
    Needed { folder: "nvjitlink", stem: "libnvJitLink", version: None, is_required: false },
    Needed { folder: "cublas", stem: "libcublasLt", version: None, is_required: true },
    Needed { folder: "cublas", stem: "libcublas", version: None, is_required: true },
    Needed { folder: "nccl", stem: "libnccl", version: Some(2), is_required: false },
    Needed { folder: "cudnn", stem: "libcudnn", version: Some(9), is_required: true },
];

/// Whether NVIDIA's driver is there, and so presumably a GPU. WSL has no device file for one.
pub fn has_gpu() -> bool {
    Path::new("/dev/nvidiactl").exists() || Library::find(DRIVER).is_ok()
}

/// Loads the driver, and the libraries of the `plugin`. It does not find all of those that lie
/// beside it by itself, and it aborts the process when it misses one.
pub(super) fn load_libraries(plugin: &Path) -> Result<()> {
    let lacking = |message| Error::new(ErrorKind::Device, message);
    Library::find(DRIVER).map_err(|cause| {
        lacking(format!(
            "there is no NVIDIA driver ({cause}): see that `nvidia-smi` works, and give a container \
             `--gpus all`; without a GPU use the plugin `cpu`, or `keepfed plan --compile`"
        ))
    })?;
    let Some((packages, cuda)) = installation(plugin) else { return Ok(()) };
    for Needed { folder, stem, version, is_required } in LIBRARIES {
        let file = format!("{stem}.so.{}", version.unwrap_or(cuda));
        let folders = [folder.to_owned(), format!("cu{cuda}")];
        let beside = folders.map(|it| packages.join("nvidia").join(it).join("lib").join(&file));
        let loaded = match beside.iter().find(|path| path.is_file()) {
            Some(path) => Library::open(path),
            None => Library::find(&file),
        };
        if let (Err(cause), true) = (loaded, is_required) {
            return Err(lacking(format!(
                "{} needs {file} ({cause}): run `keepfed plugin install cuda`, and ask for the \
                 plugin `cuda`",
                plugin.display()
            )));
        }
    }
    Ok(())
}

/// For a plugin that lies as JAX's wheel has it: the folder of all packages, and CUDA's version.
fn installation(plugin: &Path) -> Option<(&Path, u32)> {
    let folder = plugin.parent()?;
    let version = folder.file_name()?.to_str()?.strip_prefix("xla_cuda")?.parse().ok()?;
    Some((folder.parent()?.parent()?, version))
}
