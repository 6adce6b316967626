//! TensorBoard's event files: `Event` messages in TFRecord frames.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use prost::Message;
use serde_json::Value;

use crate::host_kernels::crc32c;

pub(super) const FOLDER: &str = "tensorboard";
const SESSION_START: i32 = 1;

#[derive(Clone, PartialEq, Message)]
struct EventMessage {
    #[prost(double, tag = 1)]
    wall_time: f64,
    #[prost(int64, tag = 2)]
    step: i64,
    #[prost(string, optional, tag = 3)]
    file_version: Option<String>,
    #[prost(message, optional, tag = 5)]
    summary: Option<SummaryMessage>,
    #[prost(message, optional, tag = 7)]
    session_log: Option<SessionLog>,
}

#[derive(Clone, PartialEq, Message)]
struct SummaryMessage {
    #[prost(message, repeated, tag = 1)]
    value: Vec<ScalarMessage>,
}

#[derive(Clone, PartialEq, Message)]
struct ScalarMessage {
    #[prost(string, tag = 1)]
    tag: String,
    /// Optional, so that a zero is written too.
    #[prost(float, optional, tag = 2)]
    simple_value: Option<f32>,
}

#[derive(Clone, PartialEq, Message)]
struct SessionLog {
    #[prost(int32, tag = 1)]
    status: i32,
}

pub(super) struct EventFile(File);

impl EventFile {
    /// Begins the file of this `restart`. TensorBoard forgets what earlier ones have after `step`.
    pub(super) fn create(run: &Path, restart: u32, step: u64) -> io::Result<Self> {
        fs::create_dir_all(run.join(FOLDER))?;
        let name = format!("events.out.tfevents.{:.0}.keepfed.{restart:06}", now().floor());
        let mut events = Self(File::create(run.join(FOLDER).join(name))?);
        let file_version = Some("brain.Event:2".into());
        events.write(EventMessage { file_version, ..Default::default() })?;
        let session_log = Some(SessionLog { status: SESSION_START });
        events.write(EventMessage { step: step as i64 + 1, session_log, ..Default::default() })?;
        Ok(events)
    }

    /// Adds each number in a line of `metrics` as a scalar under `section`.
    pub(super) fn add(&mut self, section: &str, metrics: &Value) -> io::Result<()> {
        let mut value = Vec::new();
        for_each_number(section, metrics, &mut |tag, number| {
            value.push(ScalarMessage { tag, simple_value: Some(number as f32) });
        });
        let step = metrics["step"].as_i64().unwrap_or(0);
        let summary = Some(SummaryMessage { value });
        self.write(EventMessage { step, summary, ..Default::default() })
    }

    fn write(&mut self, event: EventMessage) -> io::Result<()> {
        let masked = |bytes: &[u8]| crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
        let data = EventMessage { wall_time: now(), ..event }.encode_to_vec();
        let length = (data.len() as u64).to_le_bytes();
        let [of_length, of_data] = [&length[..], &data].map(|part| masked(part).to_le_bytes());
        self.0.write_all(&[&length[..], &of_length, &data, &of_data].concat())
    }
}

/// Visits the measurements in a line of metrics, each with its path below `path`.
pub(super) fn for_each_number(path: &str, metrics: &Value, visit: &mut impl FnMut(String, f64)) {
    let is_line = !path.contains('/');
    for (name, value) in metrics.as_object().into_iter().flatten() {
        match value.as_f64() {
            _ if is_line && (name == "step" || name == "restart") => {}
            Some(number) => visit(format!("{path}/{name}"), number),
            None => for_each_number(&format!("{path}/{name}"), value, visit),
        }
    }
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}
