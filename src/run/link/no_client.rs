//! What stands for the client in a build without it.

use super::server::{RespCommand, RespValue};
use crate::error::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(super) enum ServerClient {}

pub(super) enum Connection {}

impl ServerClient {
    pub(super) fn new(_: &str) -> Result<Self> {
        let message = "this keepfed was built without the feature `valkey`";
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    pub(super) fn connect(&self) -> Result<Connection> {
        match *self {}
    }
}

impl Connection {
    pub(super) fn ask(&mut self, _: &[RespCommand]) -> Result<Vec<RespValue>> {
        match *self {}
    }
}
