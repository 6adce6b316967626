use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use keepfed::Result;
use keepfed::agent::{ServeOptions, Server};
use serde_json::json;

use crate::model::{ModelFlags, SamplingFlags, show_download};
use crate::output;

/// Each slot holds a whole context, and more calls than slots only wait their turn.
const SLOTS: &str = "actors.sampler.slots=8";

/// Offer a model through OpenAI's chat completions API
#[derive(clap::Args)]
#[command(after_help = "\
    Once it is ready, it prints its base URL. With KEEPFED_API_KEY set, clients must send that key.\n\n\
    Example:\n  keepfed serve --model runs/calculator --port 8000")]
pub struct Arguments {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
    /// The address to listen on. Any but loopback needs a key
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// 0 is any free one
    #[arg(long, default_value_t = ServeOptions::default().address.port())]
    port: u16,
}

pub fn run(Arguments { model, sampling, host, port }: Arguments, json: bool) -> Result<()> {
    let mut options = ServeOptions::default();
    options.address = (host, port).into();
    options.key = std::env::var_os("KEEPFED_API_KEY").map(|key| key.to_string_lossy().into_owned());
    let settings = sampling.over(model.chat_settings(&[SLOTS])?);
    let mut server = Server::open(&settings, &options, show_download())?;
    output::result(json, &json!({ "base_url": server.url() }), server.url())?;
    loop {
        server.advance(Duration::from_secs(60))?;
    }
}
