//! The options that a plugin's client starts with.

use std::collections::BTreeMap;

use crate::error::{Result, ensure};
use crate::pjrt::ClientOption;
use crate::pjrt::plugins::Kind;
use crate::shard::GPU_MEMORY_SHARE;

pub(super) const CPU_DEVICE_COUNT: &str = "cpu_device_count";
pub(super) const VISIBLE_DEVICES: &str = "visible_devices";
const MEMORY_FRACTION: &str = "memory_fraction";
/// Each one takes threads of its own.
pub(super) const MAX_CPU_DEVICES: usize = 256;

pub(super) type Options = BTreeMap<String, ClientOption>;

/// One of the processes that a plugin spans.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) process: usize,
    pub(super) processes: usize,
}

/// The `given` options in the types that plugins take, over keepfed's defaults for their `kind`.
pub(super) fn complete(given: &Options, kind: Option<Kind>, node: Option<Node>) -> Result<Options> {
    let mut options = Options::new();
    if matches!(kind, Some(Kind::Cuda | Kind::Rocm)) {
        // Otherwise each process takes three quarters of every card, and the second one fails.
        options.insert("preallocate".into(), ClientOption::Bool(false));
        options.insert(MEMORY_FRACTION.into(), ClientOption::Float(GPU_MEMORY_SHARE as f32));
        // A TPU's processes know of each other. A GPU's ignore the store unless they are told.
        if let Some(Node { process, processes }) = node {
            options.insert("node_id".into(), ClientOption::Integer(process as i64));
            options.insert("num_nodes".into(), ClientOption::Integer(processes as i64));
        }
    }
    for (name, value) in given {
        options.insert(name.clone(), typed(name, value)?);
    }
    Ok(options)
}

fn typed(name: &str, value: &ClientOption) -> Result<ClientOption> {
    let value = match (name, value) {
        (MEMORY_FRACTION, &ClientOption::Integer(whole)) => ClientOption::Float(whole as f32),
        (VISIBLE_DEVICES, &ClientOption::Integer(one)) => ClientOption::Integers(vec![one]),
        _ => value.clone(),
    };
    let counts = 1..=MAX_CPU_DEVICES as i64;
    let (is_sound, wanted) = match name {
        // The CPU plugin aborts the process at an option of the wrong type.
        CPU_DEVICE_COUNT => (
            matches!(value, ClientOption::Integer(count) if counts.contains(&count)),
            format!("be a whole number from 1 to {MAX_CPU_DEVICES}"),
        ),
        MEMORY_FRACTION => (
            matches!(value, ClientOption::Float(share) if share > 0.0 && share.is_finite()),
            "be a number above 0, such as 0.4".into(),
        ),
        VISIBLE_DEVICES => (
            matches!(&value, ClientOption::Integers(ids) if ids.iter().min() >= Some(&0)),
            "list some devices' numbers, such as [0, 1]".into(),
        ),
        _ => return Ok(value),
    };
    ensure!(is_sound, "options.{name} must {wanted}");
    Ok(value)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn completed(given: Value, kind: Kind, node: Option<Node>) -> Result<Value> {
        let options = complete(&serde_json::from_value(given).unwrap(), Some(kind), node)?;
        Ok(serde_json::to_value(options).unwrap())
    }

    #[test]
    fn a_process_takes_of_a_gpu_only_what_it_uses() {
        let options = completed(json!({}), Kind::Cuda, None).unwrap();
        assert_eq!(options, json!({ "preallocate": false, "memory_fraction": 0.9f32 }));
        for kind in [Kind::Cpu, Kind::Tpu] {
            let node = Some(Node { process: 1, processes: 4 });
            assert_eq!(completed(json!({}), kind, node).unwrap(), json!({}));
        }
    }

    #[test]
    fn a_gpu_pod_is_told_its_place() {
        let options = completed(json!({}), Kind::Cuda, Some(Node { process: 1, processes: 4 }));
        let options = options.unwrap();
        assert_eq!([&options["node_id"], &options["num_nodes"]], [1, 4]);
    }

    #[test]
    fn the_users_options_win_and_get_the_plugins_types() {
        let given = json!({ "preallocate": true, "memory_fraction": 1, "visible_devices": 2 });
        let expected =
            json!({ "preallocate": true, "memory_fraction": 1.0, "visible_devices": [2] });
        assert_eq!(completed(given, Kind::Cuda, None).unwrap(), expected);
        for (name, value) in [
            ("memory_fraction", json!("0.5")),
            ("memory_fraction", json!(0)),
            ("visible_devices", json!([])),
            ("visible_devices", json!([0, -1])),
            ("visible_devices", json!("0,1")),
        ] {
            let error = completed(json!({ name: value }), Kind::Cuda, None).unwrap_err();
            assert!(error.to_string().starts_with(&format!("options.{name} must")), "{error}");
        }
    }
}
