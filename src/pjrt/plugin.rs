//! A loaded plugin.

use std::path::Path;
use std::sync::{Mutex, OnceLock};

use pjrt_sys::{PJRT_API_MAJOR, PJRT_API_MINOR, PJRT_Api};

use super::plugins::Kind;
use crate::error::{At, Error, ErrorKind, Result, ensure};
use crate::os::{Library, keep_blocks_of, lock};

/// A PJRT plugin. It stays loaded until the process ends, since its threads do.
#[derive(Clone, Copy)]
pub struct Plugin {
    pub(super) api: &'static PJRT_Api,
    library: &'static Library,
    path: &'static Path,
    kind: Option<Kind>,
    /// Whether it took the host's kernels, once its first CPU client has offered them.
    has_host_kernels: &'static OnceLock<bool>,
}

// SAFETY: the table is constant, and PJRT's functions may be called from any thread.
unsafe impl Send for Plugin {}
// SAFETY: as above.
unsafe impl Sync for Plugin {}

impl Plugin {
    /// Loads the shared library at `path`; [`plugins::locate`](super::plugins::locate) finds one.
    pub fn load(path: &Path) -> Result<Self> {
        static INITIALIZED: Mutex<Vec<Plugin>> = Mutex::new(Vec::new());

        let kind = Kind::of_plugin(path);
        if kind == Some(Kind::Tpu) {
            super::tpu::refuse_without_hardware(path)?;
        }
        let mut initialized = lock(&INITIALIZED);
        let (library, api) = Self::open(path).map_err(|cause| {
            let name = kind.filter(|&it| it != Kind::Rocm).unwrap_or(Kind::Cpu).name();
            let advice = format!("`keepfed plugin install {name}` fetches one");
            let message = format!("{} is no usable PJRT plugin: {cause}; {advice}", path.display());
            Error::new(ErrorKind::Device, message)
        })?;
        if let Some(&plugin) = initialized.iter().find(|it| std::ptr::eq(it.api, api)) {
            return Ok(plugin);
        }
        let plugin = Self {
            api,
            library: Box::leak(library.into()),
            path: Box::leak(std::path::absolute(path)?.into()),
            kind,
            has_host_kernels: Box::leak(Box::default()),
        };
        // SAFETY: the call takes no pointers.
        unsafe { call!(plugin, PJRT_Plugin_Initialize {}) }.at(path.display())?;
        initialized.push(plugin);
        Ok(plugin)
    }

    /// The major and minor version of the API that the plugin implements.
    pub fn api_version(self) -> (i32, i32) {
        (self.api.pjrt_api_version.major_version, self.api.pjrt_api_version.minor_version)
    }

    /// Loads what a client needs, and a compiler does not.
    pub(super) fn prepare_to_execute(self) -> Result<()> {
        match self.kind {
            Some(Kind::Cuda) => super::cuda::load_libraries(self.path),
            _ => Ok(()),
        }
    }

    /// Readies the CPU plugin the first time, and says whether programs can call the host's kernels.
    ///
    /// XLA keeps one registry of kernels for all of a plugin's clients, with no lock, and reads it
    /// while it compiles. So every CPU client passes through here before it is handed out: by the
    /// time that any can compile, the registry is written for good.
    pub(super) fn prepare_cpu(self) -> bool {
        *self.has_host_kernels.get_or_init(|| {
            keep_blocks_of(self.library);
            self.register_host_kernels()
        })
    }

    fn open(path: &Path) -> Result<(Library, &'static PJRT_Api)> {
        type GetApi = unsafe extern "C" fn() -> *const PJRT_Api;
        let library = Library::open(path)?;
        let entry = library.symbol(c"GetPjrtApi")?;
        // SAFETY: PJRT fixes the signature of the function with this name.
        let api = unsafe { std::mem::transmute::<*mut _, GetApi>(entry.as_ptr())() };
        ensure!(!api.is_null(), "GetPjrtApi returned nothing");
        // SAFETY: the table of every version starts with its size and its version.
        let (size, version) = unsafe { ((*api).struct_size, (*api).pjrt_api_version) };
        if version.major_version != PJRT_API_MAJOR as i32 || size < size_of::<PJRT_Api>() {
            return Err(Error::invalid(format!(
                "it has API {}.{}, and keepfed needs {PJRT_API_MAJOR}.{PJRT_API_MINOR} or a later minor version",
                version.major_version, version.minor_version
            )));
        }
        // SAFETY: the table is at least as long as ours, and the library is never unloaded.
        Ok((library, unsafe { &*api }))
    }
}
