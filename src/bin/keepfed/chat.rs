use std::io::{self, IsTerminal};

use keepfed::agent::Conversation;
use keepfed::{Error, ErrorKind, Result};

use crate::model::{ModelFlags, SamplingFlags, show_download};
use crate::output;

const CLEAR: &str = "/clear";

/// Talk to a model
#[derive(clap::Args)]
#[command(after_help = "\
    Each line of standard input is a message. /clear begins a new chat, and Ctrl-D ends it.\n\n\
    Example:\n  keepfed chat --model runs/sums --temperature 0")]
pub struct Arguments {
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
}

pub fn run(Arguments { model, sampling }: Arguments, json: bool) -> Result<()> {
    let mut conversation =
        Conversation::open(&sampling.over(model.chat_settings(&[])?), show_download())?;
    let is_typed = io::stdin().is_terminal();
    let invite = || output::invitation(if is_typed { "> " } else { "" });
    invite();
    for line in io::stdin().lines() {
        let line = line.map_err(|error| Error::from(error).at("standard input"))?;
        match line.trim_start_matches('\u{feff}').trim() {
            "" => {}
            CLEAR => conversation.clear(),
            text => match answer(&mut conversation, text, json) {
                Err(error) if is_typed && error.kind() == ErrorKind::Invalid => {
                    output::note(format_args!("keepfed: {error}; {CLEAR} begins a new chat"))
                }
                outcome => outcome?,
            },
        }
        invite();
    }
    Ok(())
}

fn answer(conversation: &mut Conversation, text: &str, json: bool) -> Result<()> {
    if json {
        return output::json(&conversation.reply(text, |_| Ok(()))?);
    }
    let utterance = conversation.reply(text, output::piece)?;
    output::line("")?;
    if utterance.cut_short {
        output::note("(cut off at the limit of tokens)");
    }
    Ok(())
}
