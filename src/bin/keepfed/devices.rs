use keepfed::Result;
use keepfed::pjrt::plugins;
use keepfed::spmd::DeviceSettings;
use serde_json::json;

use crate::output::{self, Table};

/// List the devices of a PJRT plugin
#[derive(clap::Args)]
#[command(after_help = "Example:\n  keepfed devices --plugin cpu")]
pub struct Arguments {
    /// cpu, tpu, cuda or a path [default: as the environment says, or else cpu]
    #[arg(long)]
    plugin: Option<String>,
}

pub fn run(arguments: Arguments, json: bool) -> Result<()> {
    let path = plugins::locate(arguments.plugin.as_deref())?;
    let mut settings = DeviceSettings::default();
    settings.plugin = arguments.plugin.unwrap_or_default();
    let client = settings.client(1)?;
    let (major, minor) = client.plugin().api_version();
    let path = path.to_string_lossy();
    let api = format!("{major}.{minor}");
    let platform = client.platform();
    let mut table = Table::default();
    table.add("device", "kind");
    let mut devices = Vec::new();
    for device in client.devices() {
        table.add(device.id(), device.kind());
        devices.push(json!({ "id": device.id(), "kind": device.kind() }));
    }
    let found = json!({ "plugin": path, "api": api, "platform": platform, "devices": devices });
    output::result(json, &found, format_args!("{path}: {platform}, PJRT API {api}\n{table}"))
}
