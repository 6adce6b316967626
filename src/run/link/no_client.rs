//! What stands for the client in a build without it.

use super::server::{Command, Reply};
use crate::error::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(super) enum Client {}

pub(super) enum Connection {}

impl Client {
    pub(super) fn new(_: &str) -> Result<Self> {
        Err(Error::new(
            ErrorKind::Unsupported,
            "this keepfed was built without the feature `valkey`",
        ))
    }

    pub(super) fn connect(&self) -> Result<Connection> {
        match *self {}
    }
}

impl Connection {
    pub(super) fn ask(&mut self, _: &[Command]) -> Result<Vec<Reply>> {
        match *self {}
    }
}
