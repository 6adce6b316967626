//! Devices, through the raw PJRT C API. CPU, TPU and CUDA plugins all take this one path.
//!
//! ```
//! use keepfed::pjrt::{self, Argument, Client, Plugin};
//! use keepfed::{DType, Shape};
//!
//! let client = Client::new(Plugin::load(&pjrt::plugins::locate(None)?)?, &[])?;
//! let double = client.compile(
//!     "func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
//!        %y = stablehlo.add %x, %x : tensor<2xf32>
//!        return %y : tensor<2xf32>
//!      }",
//!     &[0],
//! )?;
//! let x = client.upload(0, &Shape::new(DType::F32, &[2]), pjrt::as_bytes(&[1f32, 2.0]))?;
//! let (outputs, _done) = double.execute(vec![Argument::Borrowed(&[x])])?;
//! let mut y = [0f32; 2];
//! outputs[0][0].read(pjrt::as_bytes_mut(&mut y))?;
//! assert_eq!(y, [2.0, 4.0]);
//! # Ok::<(), keepfed::Error>(())
//! ```

#[macro_use]
mod call;
mod buffer;
mod client;
mod cuda;
mod device;
mod element;
mod environment;
mod event;
mod executable;
mod gpu_target;
mod host_calls;
mod key_values;
mod plugin;
pub mod plugins;
mod queue;
mod sharing;
mod target;
mod tpu;

pub use buffer::Buffer;
pub use client::{Client, ClientOption};
pub use device::Device;
pub use element::{Element, as_bytes, as_bytes_mut};
pub(crate) use environment::set_variable;
pub use event::Completion;
pub use executable::{Argument, Executable};
pub(crate) use key_values::KeyValues;
pub use plugin::Plugin;
pub use target::CompiledMemory;
pub(crate) use target::Target;
#[cfg(all(test, feature = "cli"))]
pub(crate) use tpu::compiler_variables;
