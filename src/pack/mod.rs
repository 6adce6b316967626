//! Packs episodes of mixed length into rows of a few fixed lengths.
//!
//! A [`Packer`] turns lengths into a [`Plan`], a [`Layout`] deals the plan's rows to micro-batches
//! and devices, and [`Rows`] writes one column at a time into the caller's buffers. A
//! [`Stream`] makes layouts from episodes as they arrive. All of it is deterministic, and
//! allocates nothing once a reused plan and layout have grown to size.
//! [`Packer::plan_tries`] also reads the tokens, and gives a prefix that episodes share one place.
//!
//! ```
//! use keepfed::pack::{Buckets, Layout, Options, Packer, Plan, Values};
//!
//! let episodes: [&[u32]; 2] = [&[11, 12, 13], &[21, 22]];
//! let advantages = [1.0, -1.0];
//!
//! let mut packer = Packer::new(Options::new(Buckets::new([8, 32])?))?;
//! let (mut plan, mut layout) = (Plan::default(), Layout::default());
//! packer.plan(episodes.iter().map(|tokens| tokens.len()), &mut plan)?;
//! layout.arrange(&plan);
//! assert_eq!(layout.shape(), [1, 1, 8]);
//!
//! let rows = layout.rows();
//! let (mut ids, mut values) = ([0; 8], [0.0; 8]);
//! rows.write_tokens(&mut ids, 0, |episode| episodes[episode])?;
//! assert_eq!(ids, [11, 12, 13, 21, 22, 0, 0, 0]);
//! rows.write_targets(&mut ids, 0, |episode| episodes[episode])?;
//! assert_eq!(ids, [12, 13, 0, 22, 0, 0, 0, 0]);
//! rows.write_segments(&mut ids)?;
//! assert_eq!(ids, [1, 1, 1, 2, 2, 0, 0, 0]);
//! rows.write_column(&mut values, |episode| Values::Constant(advantages[episode]))?;
//! assert_eq!(values, [1.0, 1.0, 0.0, -1.0, 0.0, 0.0, 0.0, 0.0]);
//! # Ok::<(), keepfed::Error>(())
//! ```

mod buckets;
mod cells;
mod compose;
mod forest;
mod histogram;
mod layout;
mod length_set;
mod lengths_file;
mod options;
mod packer;
mod patterns;
mod places;
mod plan;
mod rows;
mod stock;
mod stream;
mod suggest;
mod summary;
mod waiting;

pub use buckets::Buckets;
pub use forest::Sequence;
pub use histogram::Histogram;
pub use layout::Layout;
pub use options::{MicroBatch, Options, Overlong};
pub use packer::{Forecast, Packer};
pub use plan::Plan;
pub use rows::{Rows, Segment, Values};
pub use stream::{Stream, Window};
pub use summary::Summary;
