//! A model's reward on a file of prompts, in this process and without a run.

mod score;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use self::score::{Attempt, PromptScore, Score};
use super::held_out::HeldOutRound;
use super::inputs::Inputs;
use super::order::{GroupOrder, PreparedPrompt};
use super::play::{self, InEnvironment, Play, Stage};
use super::player::Player;
use super::settings::ProgramSettings;
use super::text::{self, Dialogue};
use super::trajectory::Trajectory;
use super::{Event, Settings, Task, planning};
use crate::error::{At, Result, ensure};
use crate::model::pretrained::Source;

/// The wait for an environment that is still starting.
const IDLE_POLL: Duration = Duration::from_millis(5);

/// Plays `held_out.samples` episodes of each prompt in `data.held_out`, as an evaluation in a run
/// with these `settings` does, and with its seeds. A `sampling.temperature` of 0 is greedy.
///
/// `each` gets the prompts in the file's order, as they are done.
///
/// ```no_run
/// let mut settings = keepfed::agent::Settings::default();
/// settings.model = "runs/sums".into();
/// settings.data.held_out = "held_out.jsonl".into();
/// println!("{}", keepfed::agent::evaluate(&settings, |_| {}, |_| Ok(()))?.reward);
/// # Ok::<(), keepfed::Error>(())
/// ```
pub fn evaluate(
    settings: &Settings,
    mut observe: impl FnMut(Event<'_>),
    mut each: impl FnMut(&PromptScore) -> Result<()>,
) -> Result<Score> {
    let given = without_training(settings)?;
    let model = Source::open(&given.model, |_| Ok(()), |it| observe(Event::Download(it)))?;
    let architecture = model.architecture();
    let folder = Some(model.text_folder());
    let Inputs { mut settings, dataset, .. } =
        Inputs::read(&given, architecture, folder, None, |text| observe(Event::Note(text)))?;
    let examples = dataset.held_out;
    let samples = settings.held_out.samples;
    let sampler = &mut settings.actors.sampler;
    sampler.slots = sampler.slots.min(examples.len() * samples);

    let devices = planning::open_actor(&settings, architecture).at("actors.device")?;
    let dialogue = Dialogue::open(&settings, architecture, folder)?;
    let weights = model.load_as(settings.actors.sampler.precision, &devices)?;
    let stage =
        Stage { devices: &devices, architecture, model: folder, settings: &settings, restart: 0 };
    let mut environment = text::open(&settings)?;
    let player: &mut dyn Play = match environment.as_deref_mut() {
        Some(environment) => &mut InEnvironment { player: &mut Player::new(stage)?, environment },
        None => &mut *play::with_agent(stage)?,
    };

    let mut groups = HeldOutRound::new(0, examples.len(), &settings).unordered;
    let mut prompt_of_group = Vec::new();
    let mut played = BTreeMap::<usize, Vec<Trajectory>>::new();
    let mut scores = Vec::new();
    let mut first_failure = None;
    while scores.len() < examples.len() {
        while let Some(group) = groups.pop_if(|group| player.has_room(group.size)) {
            let order = GroupOrder {
                group: prompt_of_group.len() as u64,
                size: group.size,
                seed: group.seed(settings.seed),
                is_held_out: true,
                prompt: examples[group.prompt].clone(),
                received: Instant::now(),
            };
            player.start(order)?;
            prompt_of_group.push(group.prompt);
        }
        match player.can_step() {
            true => player.step(0, &weights)?,
            false => std::thread::sleep(player.spare_time().unwrap_or(IDLE_POLL)),
        }
        while let Some(episode) = player.finished()? {
            if let (Some(failure), None) = (&episode.notes.failure, &first_failure) {
                let section = settings.program_section();
                let text = format!("warning: the {section} lost an episode: {}", failure.cause);
                observe(Event::Note(first_failure.insert(text)));
            }
            played.entry(prompt_of_group[episode.group as usize]).or_default().push(episode);
        }
        while let Some(next) = played.first_entry()
            && *next.key() == scores.len()
            && next.get().len() == samples
        {
            let score = score_prompt(&dialogue, &examples[scores.len()], next.remove())?;
            each(&score)?;
            scores.push(score);
        }
        observe(Event::Evaluating(examples.len() - scores.len()));
    }
    let score = Score::new(&scores, samples);
    ensure!(score.episodes > 0, "no episode could be scored");
    Ok(score)
}

/// `settings`, checked, without what only a run reads.
fn without_training(settings: &Settings) -> Result<Settings> {
    ensure!(
        matches!(settings.task(), Task::Answers | Task::Environment | Task::Agent),
        "only prompts in text can be evaluated outside a run"
    );
    ensure!(
        !settings.data.held_out.as_os_str().is_empty(),
        "set data.held_out to a file of prompts"
    );
    let ProgramSettings { section, command, .. } = settings.program();
    ensure!(
        settings.task() == Task::Answers || !command.is_empty(),
        "the run has an {section}, and no command is taken from a model's folder: give the run's \
         file with --config, or set {section}.command"
    );
    let mut own = settings.for_sampling()?;
    own.data.train.clear();
    Ok(own)
}

fn score_prompt(
    dialogue: &Dialogue,
    example: &PreparedPrompt,
    mut episodes: Vec<Trajectory>,
) -> Result<PromptScore> {
    episodes.sort_by_key(|episode| (episode.group, episode.member));
    let attempt = |episode: &Trajectory| {
        let (before, turn) = episode.last_turn();
        Ok(Attempt {
            reward: episode.reward,
            reply: dialogue.text(before, turn)?,
            cut_short: episode.is_cut_short,
        })
    };
    Ok(PromptScore::new(example, episodes.iter().map(attempt).collect::<Result<_>>()?))
}
