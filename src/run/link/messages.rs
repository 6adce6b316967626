//! What the learner and the hosts tell each other.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::parcel::Parcel;
use super::server::{RespValue, seal, unseal};

/// The format of all that lies in the server.
pub(super) const FORMAT: u32 = 1;

/// The keys that the learner writes.
pub(super) const LEASE: &str = "learner";
pub(super) const INVITATION: &str = "invitation";
pub(super) const POINTER: &str = "weights";
pub(super) const FILES: &str = "files";

/// Says that a learner is there. It expires unless it is renewed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Lease {
    pub(super) format: u32,
    /// The same for all of a run's resumes.
    pub(super) run: u64,
    /// New with each resume.
    pub(super) start: u64,
    pub(super) has_ended: bool,
    /// Hosts go on from one engine's search to the next one's.
    pub(super) is_search: bool,
}

/// All that a host needs to begin.
#[derive(Serialize, Deserialize)]
pub(super) struct Invitation {
    pub(super) start: u64,
    pub(super) release: String,
    pub(super) role: String,
    pub(super) job: serde_json::Value,
    pub(super) files: Vec<String>,
    pub(super) record_bytes: usize,
    pub(super) weights_bytes: usize,
    pub(super) silence_seconds: Option<f64>,
}

/// The newest weights.
#[derive(Serialize, Deserialize)]
pub(super) struct Pointer {
    pub(super) start: u64,
    pub(super) version: u64,
    pub(super) parcel: Parcel,
}

/// From a host.
#[derive(Serialize, Deserialize)]
pub(super) enum Up {
    /// A worker's result follows.
    Record,
    /// One of its workers' results was damaged.
    Damaged,
    /// An order reached it damaged.
    DamagedOrder,
    /// Weights or a file, by the parcel's id.
    DamagedParcel(u64),
    /// Sent whenever it changes, and repeated.
    Status(HostStatus),
    /// One of its workers is gone.
    Died { worker: u64, cause: String },
    /// The host is gone. With `is_not_finite`, the weights computed nothing finite there.
    Left { cause: String, is_not_finite: bool },
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct HostStatus {
    /// The learner's start that it works for.
    pub(super) start: u64,
    pub(super) name: String,
    /// The newest weights that its workers can take.
    pub(super) version: Option<u64>,
    /// The workers that are ready. A restarted one has a new number.
    pub(super) workers: Vec<u64>,
    pub(super) busy: Option<f32>,
}

/// To a host. The order follows.
#[derive(Serialize, Deserialize)]
pub(super) struct Down {
    pub(super) worker: u64,
    /// What the worker reads to carry it out.
    pub(super) files: Vec<String>,
    /// Instead of an order: the worker no longer answers, and is to be restarted.
    pub(super) kill: Option<String>,
}

/// A line of JSON, and then `body`.
pub(crate) fn encode(head: &impl Serialize, body: &[u8]) -> Vec<u8> {
    let mut message = Vec::with_capacity(body.len() + 64);
    serde_json::to_writer(&mut message, head).expect("text and numbers");
    message.push(b'\n');
    message.extend_from_slice(body);
    message
}

pub(crate) fn decode<T: DeserializeOwned>(message: &[u8]) -> Option<(T, &[u8])> {
    let end = message.iter().position(|&byte| byte == b'\n')?;
    Some((serde_json::from_slice(&message[..end]).ok()?, &message[end + 1..]))
}

/// A key's value, with a checksum.
pub(super) fn sealed(value: &impl Serialize) -> Vec<u8> {
    seal(0, encode(value, &[]))
}

pub(super) fn unsealed<T: DeserializeOwned>(value: RespValue) -> Option<T> {
    decode(&unseal(0, value.bytes()?)?).map(|(head, _)| head)
}
