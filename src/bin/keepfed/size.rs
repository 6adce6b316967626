use std::path::PathBuf;

use keepfed::run::sizing::{Audit, Cost, Pool, Prediction, Prices, Sizing, Timings};
use keepfed::{Error, Result};

use crate::output::{self, Table};

/// Find the actors, staleness bound, ring and bandwidth that keep a learner busy, and their cost
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  keepfed size runs/lookup --bound 4\n  \
    keepfed size --step-seconds 2 --episodes-per-step 512 --actor-seconds 0.05 --environment-seconds 3,30\n  \
    keepfed size --accelerators 4 --accelerator-hour 32 --hosts-day 500 --storage-day 200 --days 40")]
pub struct Arguments {
    /// A run whose timings and pool are used, unless flags give others
    run: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Timings")]
    timings: TimingFlags,
    #[command(flatten, next_help_heading = "The pool to predict for")]
    pool: PoolFlags,
    #[command(flatten, next_help_heading = "Prices")]
    prices: PriceFlags,
}

#[derive(clap::Args, Default, PartialEq)]
struct TimingFlags {
    /// One step on the learner's devices
    #[arg(long)]
    step_seconds: Option<f64>,
    /// The episodes or games that a step uses up [default: 64]
    #[arg(long)]
    episodes_per_step: Option<f64>,
    /// The share of the groups that can be trained on, as under dynamic sampling [default: 1]
    #[arg(long)]
    useful_share: Option<f64>,
    /// The episodes of one prompt [default: 8]
    #[arg(long)]
    group_size: Option<usize>,
    /// An episode's share of an actor's time, with full batches
    #[arg(long)]
    actor_seconds: Option<f64>,
    /// How long an episode waits for the model
    #[arg(long)]
    sampling_seconds: Option<f64>,
    /// How long it waits for its environment: the median, and the 99th percentile if that differs
    #[arg(long, value_delimiter = ',', value_name = "MEDIAN,P99")]
    environment_seconds: Vec<f64>,
    /// The round trip between the learner and an actor
    #[arg(long)]
    transit_seconds: Option<f64>,
    /// One publication of the weights
    #[arg(long)]
    publish_seconds: Option<f64>,
    /// An episode's record [default: 10000]
    #[arg(long)]
    record_bytes: Option<u64>,
    /// One version of the weights
    #[arg(long)]
    weights_bytes: Option<u64>,
}

#[derive(clap::Args, Default, PartialEq)]
struct PoolFlags {
    /// The actors or workers [default: 1]
    #[arg(long)]
    actors: Option<usize>,
    /// The episodes that each has in flight [default: 64]
    #[arg(long)]
    slots: Option<usize>,
    /// The staleness bound [default: 2]
    #[arg(long)]
    bound: Option<u64>,
    /// There is no bound, as in self-play
    #[arg(long, conflicts_with = "bound")]
    self_play: bool,
    /// The cores of the learner's host
    #[arg(long)]
    cores: Option<usize>,
    /// The cores that each actor takes [default: 1]
    #[arg(long)]
    actor_cores: Option<usize>,
    /// The actors are on other hosts
    #[arg(long)]
    remote: bool,
}

#[derive(clap::Args)]
struct PriceFlags {
    /// The units of accelerators
    #[arg(long, default_value_t = 1.0)]
    accelerators: f64,
    /// One unit's price for an hour
    #[arg(long, value_name = "PRICE")]
    accelerator_hour: Option<f64>,
    /// All other hosts, for a day
    #[arg(long, value_name = "PRICE")]
    hosts_day: Option<f64>,
    /// Storage, for a day
    #[arg(long, value_name = "PRICE")]
    storage_day: Option<f64>,
    /// The length of the run
    #[arg(long, default_value_t = 1.0)]
    days: f64,
    /// Its episodes or games [default: as many as a busy learner uses up]
    #[arg(long)]
    games: Option<f64>,
}

#[derive(Default, serde::Serialize)]
struct SizeAnswer {
    /// For the given pool.
    #[serde(flatten)]
    predicted: Option<Prediction>,
    needed: Option<Sizing>,
    cost: Option<Cost>,
    warnings: Vec<String>,
}

pub fn run(Arguments { run, timings, pool, prices }: Arguments, json: bool) -> Result<()> {
    let mut answer = SizeAnswer::default();
    let given = [prices.accelerator_hour, prices.hosts_day, prices.storage_day];
    let has_prices = given.iter().any(Option::is_some);
    let mut shown = String::new();
    if run.is_some() || timings.step_seconds.is_some() {
        let measured = run.map(Audit::of).transpose()?.map(|it| (it.timings, it.pool));
        let (base_timings, base_pool) = measured.unwrap_or_default();
        let timings = timings.over(base_timings)?;
        let pool = pool.over(base_pool);
        let needed = timings.size(&pool)?;
        answer.warnings =
            pool.oversubscription().into_iter().chain(needed.warnings.clone()).collect();
        answer.warnings.dedup();
        answer.predicted = Some(timings.predict(&pool)?);
        answer.needed = Some(needed);
        let bound = pool.bound.map(|it| format!(", bound {it}")).unwrap_or_default();
        shown = format!("learner busy with {} × {} slots{bound}", pool.actors, pool.slots);
    } else if !has_prices || timings != TimingFlags::default() || pool != PoolFlags::default() {
        return Err(Error::invalid("give a run's folder or --step-seconds, or only prices"));
    }
    if has_prices {
        let mut rates = Prices::default();
        rates.accelerators = prices.accelerators;
        [rates.accelerator_hour, rates.hosts_day, rates.storage_day] =
            given.map(|it| it.unwrap_or(0.0));
        let played = answer.needed.as_ref().map(|it| it.episodes_per_day * prices.days);
        answer.cost = Some(rates.cost(prices.days, prices.games.or(played))?);
    }
    answer.warnings.iter().for_each(output::warn);
    output::result(json, &answer, table(&answer, &shown, prices.days))
}

impl TimingFlags {
    fn over(self, mut base: Timings) -> Result<Timings> {
        base.step_seconds = self.step_seconds.unwrap_or(base.step_seconds);
        base.episodes_per_step = self.episodes_per_step.unwrap_or(base.episodes_per_step);
        base.useful_share = self.useful_share.unwrap_or(base.useful_share);
        base.group_size = self.group_size.unwrap_or(base.group_size);
        base.actor_seconds = self.actor_seconds.unwrap_or(base.actor_seconds);
        base.sampling_seconds = self.sampling_seconds.unwrap_or(base.sampling_seconds);
        base.publish_seconds = self.publish_seconds.unwrap_or(base.publish_seconds);
        base.transit_seconds = self.transit_seconds.unwrap_or(base.transit_seconds);
        base.record_bytes = self.record_bytes.unwrap_or(base.record_bytes);
        base.weights_bytes = self.weights_bytes.unwrap_or(base.weights_bytes);
        match self.environment_seconds[..] {
            [] => {}
            [median] => base.set_environment(median, median)?,
            [median, p99] => base.set_environment(median, p99)?,
            _ => return Err(Error::invalid("--environment-seconds takes one number or two")),
        }
        Ok(base)
    }
}

impl PoolFlags {
    fn over(self, mut base: Pool) -> Pool {
        base.actors = self.actors.unwrap_or(base.actors);
        base.slots = self.slots.unwrap_or(base.slots);
        base.bound = self.bound.or(base.bound).filter(|_| !self.self_play);
        base.cores = self.cores.unwrap_or(base.cores);
        base.actor_cores = self.actor_cores.unwrap_or(base.actor_cores);
        if self.remote {
            base.is_remote = true;
            base.local_actors = 0;
        }
        base
    }
}

fn table(answer: &SizeAnswer, pool: &str, days: f64) -> Table {
    let mut table = Table::default();
    let share = |share: f64| format!("{:.0}%", 100.0 * share);

    if let (Some(predicted), Some(needed)) = (&answer.predicted, &answer.needed) {
        table.add(pool, share(predicted.learner_busy));
        table.add("actors needed", needed.actors);
        needed.staleness_bound.inspect(|bound| table.add("staleness bound needed", bound));
        table.add("learner busy with those", share(needed.prediction.learner_busy));
        table.add("ring", format!("{:.1} MB", needed.ring_bytes as f64 / 1e6));
        table.add("records to the learner", format!("{:.2} MB/s", needed.records_bandwidth / 1e6));
        table.add("weights to each host", format!("{:.2} MB/s", needed.weights_bandwidth / 1e6));
    }
    if let Some(cost) = &answer.cost {
        table.add("cost per day", format!("{:.2}", cost.per_day));
        table.add(format!("cost per run of {days} days"), format!("{:.2}", cost.per_run));
        let digits = |price: f64| (2.0 - price.max(1e-12).log10().floor()).max(2.0) as usize;
        cost.per_game
            .inspect(|&it| table.add("cost per game or episode", format!("{it:.*}", digits(it))));
    }
    table
}
