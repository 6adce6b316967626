//! One program on every device of a mesh: ShardMap, and the arrays that it works on.
//!
//! One device is a mesh of size one.
//!
//! ```
//! use keepfed::shard::{Mesh, Spec};
//! use keepfed::spmd::{DeviceSettings, Layout, ShardMap};
//! use keepfed::{DType, pjrt};
//!
//! let mesh: Mesh = "x=2".parse()?;
//! let devices = DeviceSettings::default().open_mesh(mesh.clone())?;
//! let split = Layout::new(DType::F32, &[4], "x".parse()?);
//!
//! let map = ShardMap::new(&mesh);
//! let shard = map.input(&split)?;
//! map.output(map.all_sum((shard * shard).total(), &["x"]), Spec::default());
//! let sum_of_squares = devices.compile(&map.program())?;
//!
//! let array = devices.scatter(&split, pjrt::as_bytes(&[1f32, 2.0, 3.0, 4.0]))?;
//! let (outputs, _done) = sum_of_squares.run(vec![array.lend()])?;
//! assert_eq!(outputs[0].to_vec::<f32>()?, [30.0]);
//! # Ok::<(), keepfed::Error>(())
//! ```

mod array;
mod devices;
mod failures;
mod module;
mod options;
mod part;
mod region;
mod settings;
mod shard_map;
mod sharing;
mod survey;

pub use array::{Array, Layout};
pub use devices::{Compiled, Devices};
pub(crate) use part::Part;
pub use settings::DeviceSettings;
pub use shard_map::{Program, ShardMap};
pub(crate) use sharing::Tenants;
pub(crate) use survey::Survey;
