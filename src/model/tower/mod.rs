//! AlphaGo Zero's residual tower: its shape, its programs and its files.

mod forward;
mod leela;
mod network;
mod shape;

pub(crate) use forward::Tower;
pub use network::Network;
pub(crate) use network::NetworkFile;
pub(crate) use shape::OtherGame;
pub use shape::TowerShape;
