//! `keepfed devices`.

use keepfed::Result;
use keepfed::pjrt::plugins;
use keepfed::spmd::DeviceSettings;
use serde_json::json;

use crate::output;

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
    if json {
        let devices: Vec<_> =
            client.devices().iter().map(|it| json!({ "id": it.id(), "kind": it.kind() })).collect();
        return output::line(
            json!({ "plugin": path, "api": api, "platform": platform, "devices": devices }),
        );
    }
    output::line(format_args!("{path}: {platform}, PJRT API {api}"))?;
    let mut rows = vec![vec!["device".to_owned(), "kind".to_owned()]];
    rows.extend(
        client
            .devices()
            .iter()
            .map(|device| vec![device.id().to_string(), device.kind().to_owned()]),
    );
    output::table(&rows)
}
