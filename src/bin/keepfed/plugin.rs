use keepfed::Result;
use keepfed::pjrt::plugins;

use crate::output;
use crate::status::download_bar;

/// Install or find the PJRT plugin that drives a device
#[derive(clap::Subcommand)]
#[command(after_help = "Example:\n  keepfed plugin install cpu")]
pub enum Command {
    /// Download a plugin into the cache, check it, and print its path
    #[command(after_help = "\
        The plugin comes from pypi.org, or from the index in PIP_INDEX_URL. The cache is\n\
        ~/.cache/keepfed, or KEEPFED_CACHE. libtpu comes under Google Cloud's terms,\n\
        and CUDA's compiler and libraries under NVIDIA's.\n\n\
        Example:\n  keepfed plugin install cpu")]
    Install {
        /// cpu (63 MB), tpu (146 MB) or cuda (215 MB to compile, and 2 GB on a machine with a GPU)
        name: String,
        /// Fetch what executing needs even where there is no GPU, as when building an image
        #[arg(long)]
        whole: bool,
    },
    /// Print the path of the plugin that a run would use, without loading it
    #[command(after_help = "Example:\n  keepfed plugin path tpu")]
    Path {
        /// cpu, tpu, cuda or a path [default: as the environment says, or else cpu]
        plugin: Option<String>,
    },
}

pub fn run(command: Command, json: bool) -> Result<()> {
    let path = match command {
        Command::Install { name, whole: false } => plugins::install(&name, download_bar())?,
        Command::Install { name, whole: true } => plugins::install_whole(&name, download_bar())?,
        Command::Path { plugin } => plugins::locate(plugin.as_deref())?,
    };
    let path = path.to_string_lossy();
    output::result(json, &serde_json::json!({ "path": path }), &path)
}
