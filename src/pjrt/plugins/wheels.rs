//! The releases of the plugins that keepfed is tested with.

use std::env::consts::ARCH;
use std::path::PathBuf;

use super::missing;
use crate::Result;
use crate::files::cache_dir;

/// A plugin, and all that is installed with it.
#[cfg_attr(not(feature = "download"), expect(dead_code))]
pub(super) struct Release {
    pub(super) plugin: &'static Wheel,
    /// What the plugin needs in order to compile.
    pub(super) to_compile: &'static [Wheel],
    /// What it also needs in order to execute.
    pub(super) to_execute: &'static [Wheel],
    /// Whether files keep their folders, because the plugin finds the others by them.
    keeps_folders: bool,
}

/// A project of the Python package index, at one version.
#[cfg_attr(not(feature = "download"), expect(dead_code))]
pub(super) struct Wheel {
    pub(super) project: &'static str,
    /// The file for each architecture, as `sha256sum` prints it.
    builds: &'static [&'static str],
    /// The member that is unpacked last, and so shows that the wheel is whole.
    pub(super) main: &'static str,
    /// How the names of the other members that are unpacked begin.
    pub(super) others: Option<&'static str>,
}

const CPU: Wheel = Wheel {
    project: "xla-cpu-pjrt",
    builds: &[
        "55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc  xla_cpu_pjrt-0.0.1-py3-none-manylinux_2_27_x86_64.whl",
        "8f613be6e891858f40d64f9799319502fff42689661944fc18a6ffd8210b30c9  xla_cpu_pjrt-0.0.1-py3-none-manylinux_2_27_aarch64.whl",
    ],
    main: "xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so",
    others: None,
};

const TPU: Wheel = Wheel {
    project: "libtpu",
    builds: &[
        "42f11fcd905b03e50d555eb1abfe769a1483695a30cd80e52f7c6c86b8902abc  libtpu-0.0.55-cp311-cp311-manylinux_2_31_x86_64.whl",
    ],
    main: "libtpu/libtpu.so",
    others: None,
};

const CUDA: Wheel = Wheel {
    project: "jax-cuda12-pjrt",
    builds: &[
        "806d1fd29038b6acf5a2b289dd62192abea977ee26aef60ea295b1d28a23acf8  jax_cuda12_pjrt-0.10.2-py3-none-manylinux_2_27_x86_64.whl",
        "b6f2d66548ee1ee910a836b5fe3d0ebbe1da04a62d0f468ba4822189036a32b3  jax_cuda12_pjrt-0.10.2-py3-none-manylinux_2_27_aarch64.whl",
    ],
    main: "jax_plugins/xla_cuda12/xla_cuda_plugin.so",
    others: None,
};

const ASSEMBLER: Wheel = Wheel {
    project: "nvidia-cuda-nvcc-cu12",
    builds: &[
        "5d6a0d32fdc7ea39917c20065614ae93add6f577d840233237ff08e9a38f58f0  nvidia_cuda_nvcc_cu12-12.9.86-py3-none-manylinux2010_x86_64.manylinux_2_12_x86_64.whl",
        "44e1eca4d08926193a558d2434b1bf83d57b4d5743e0c431c0c83d51da1df62b  nvidia_cuda_nvcc_cu12-12.9.86-py3-none-manylinux2014_aarch64.manylinux_2_17_aarch64.whl",
    ],
    main: "nvidia/cuda_nvcc/bin/ptxas",
    others: Some("nvidia/cuda_nvcc/nvvm/libdevice/"),
};

/// JAX also installs cuFFT, cuSOLVER, cuSPARSE and a profiler, which no program here calls.
const CUDA_LIBRARIES: [Wheel; 6] = [
    Wheel {
        project: "nvidia-cuda-runtime-cu12",
        builds: &[
            "25bba2dfb01d48a9b59ca474a1ac43c6ebf7011f1b0b8cc44f54eb6ac48a96c3  nvidia_cuda_runtime_cu12-12.9.79-py3-none-manylinux2014_x86_64.manylinux_2_17_x86_64.whl",
            "83469a846206f2a733db0c42e223589ab62fd2fabac4432d2f8802de4bded0a4  nvidia_cuda_runtime_cu12-12.9.79-py3-none-manylinux2014_aarch64.manylinux_2_17_aarch64.whl",
        ],
        main: "nvidia/cuda_runtime/lib/libcudart.so.12",
        others: Some("nvidia/cuda_runtime/lib/"),
    },
    Wheel {
        project: "nvidia-cuda-nvrtc-cu12",
        builds: &[
            "210cf05005a447e29214e9ce50851e83fc5f4358df8b453155d5e1918094dcb4  nvidia_cuda_nvrtc_cu12-12.9.86-py3-none-manylinux2010_x86_64.manylinux_2_12_x86_64.whl",
            "096d4de6bda726415dfaf3198d4f5c522b8e70139c97feef5cd2ca6d4cd9cead  nvidia_cuda_nvrtc_cu12-12.9.86-py3-none-manylinux2014_aarch64.manylinux_2_17_aarch64.whl",
        ],
        main: "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
        others: Some("nvidia/cuda_nvrtc/lib/"),
    },
    Wheel {
        project: "nvidia-nvjitlink-cu12",
        builds: &[
            "e3f1171dbdc83c5932a45f0f4c99180a70de9bd2718c1ab77d14104f6d7147f9  nvidia_nvjitlink_cu12-12.9.86-py3-none-manylinux2010_x86_64.manylinux_2_12_x86_64.whl",
            "994a05ef08ef4b0b299829cde613a424382aff7efb08a7172c1fa616cc3af2ca  nvidia_nvjitlink_cu12-12.9.86-py3-none-manylinux2014_aarch64.manylinux_2_17_aarch64.whl",
        ],
        main: "nvidia/nvjitlink/lib/libnvJitLink.so.12",
        others: Some("nvidia/nvjitlink/lib/"),
    },
    Wheel {
        project: "nvidia-cublas-cu12",
        builds: &[
            "d7d51055f161b317c7105ddaae90e71eda059026074ffef93cf7cde2886bfe72  nvidia_cublas_cu12-12.9.3.13-py3-none-manylinux_2_27_x86_64.whl",
            "918a8781956115d34b1db49e0e7b7befba8d101661c4b560ed4d42e0e17bebc3  nvidia_cublas_cu12-12.9.3.13-py3-none-manylinux_2_27_aarch64.whl",
        ],
        main: "nvidia/cublas/lib/libcublas.so.12",
        others: Some("nvidia/cublas/lib/"),
    },
    Wheel {
        project: "nvidia-nccl-cu12",
        builds: &[
            "bd5afed3ab97da24cfa7986abf061f84cb651f507d6b46ab12a0518f45cf5a4b  nvidia_nccl_cu12-2.32.7-py3-none-manylinux_2_27_x86_64.whl",
            "814a4256857807a5031ef4929a02af8201ec9747ad2650f0ab09dc6852f719a9  nvidia_nccl_cu12-2.32.7-py3-none-manylinux_2_27_aarch64.whl",
        ],
        main: "nvidia/nccl/lib/libnccl.so.2",
        others: Some("nvidia/nccl/lib/"),
    },
    Wheel {
        project: "nvidia-cudnn-cu12",
        builds: &[
            "d9b9184290e7f9997bcd7ccaef4e992f7f736e0717755bbd6002afac611e97aa  nvidia_cudnn_cu12-9.29.0.40-py3-none-manylinux_2_27_x86_64.whl",
            "39ebddf6846e0a7db26fc22ce19388dfd668985ebe1f416c385f6fa1bbdf1bc7  nvidia_cudnn_cu12-9.29.0.40-py3-none-manylinux_2_27_aarch64.whl",
        ],
        main: "nvidia/cudnn/lib/libcudnn.so.9",
        others: Some("nvidia/cudnn/lib/"),
    },
];

impl Release {
    pub(super) fn named(name: &str) -> Result<Self> {
        let alone =
            |plugin| Self { plugin, to_compile: &[], to_execute: &[], keeps_folders: false };
        let release = match name {
            "cpu" => alone(&CPU),
            "tpu" => alone(&TPU),
            "cuda" => Self {
                plugin: &CUDA,
                to_compile: &[ASSEMBLER],
                to_execute: &CUDA_LIBRARIES,
                keeps_folders: true,
            },
            _ => {
                return Err(missing(format!(
                    "no plugin is called `{name}`; use cpu, tpu, cuda, or a path such as ./{name}.so"
                )));
            }
        };
        release.plugin.build().map(|_| release)
    }

    /// Each release has a folder of its own.
    pub(super) fn folder(&self) -> Result<PathBuf> {
        let (_, file) = self.plugin.build()?;
        Ok(cache_dir()?.join("plugins").join(file.trim_end_matches(".whl")))
    }

    /// Where a wheel's `member` is once it is installed.
    pub(super) fn path_of(&self, member: &str) -> Result<PathBuf> {
        let name = member.rsplit('/').next().unwrap_or_default();
        Ok(self.folder()?.join(if self.keeps_folders { member } else { name }))
    }

    pub(super) fn plugin_path(&self) -> Result<PathBuf> {
        self.path_of(self.plugin.main)
    }
}

impl Wheel {
    /// The SHA-256 and the name of the file for this machine.
    pub(super) fn build(&self) -> Result<(&'static str, &'static str)> {
        let own = self.builds.iter().find(|line| line.ends_with(&format!("_{ARCH}.whl")));
        own.and_then(|line| line.split_once("  ")).ok_or_else(|| {
            missing(format!(
                "there is no {} to install on {ARCH}; name a plugin of your own in \
                 PJRT_NAMES_AND_LIBRARY_PATHS=NAME:PATH",
                self.project
            ))
        })
    }
}
