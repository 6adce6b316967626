//! What `lz-analyze` and `kata-analyze` ask for, and the lines that they get.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::request::{color, number, syntax_error};
use crate::error::{Error, Result, ensure};
use crate::go::Color;
use crate::mcts::{Edge, Tree};
use crate::zero::go::engine::{Engine, Tally, ranked};
use crate::zero::go::scored::ScoredGame;

pub(super) struct Analysis {
    pub(super) color: Color,
    /// Only KataGo's form has one, for the lead and the ownership.
    pub(super) tally: Option<Arc<Tally>>,
    knows_lead: bool,
    trusts_values: bool,
    /// Zero reports only at the end.
    interval: Duration,
    /// The number of moves that are listed even without a visit.
    min_moves: usize,
    max_moves: usize,
    shows_ownership: bool,
    shows_root: bool,
    reported: Instant,
    pub(super) has_reported: bool,
}

impl Analysis {
    /// A colour, an interval in centiseconds, and keys with their values, each if at all.
    pub(super) fn parse(
        name: &str,
        words: &[&str],
        to_move: Color,
        engine: &Engine,
    ) -> Result<Self> {
        let mut analysis = Self {
            color: to_move,
            tally: name.starts_with("kata").then(Arc::default),
            knows_lead: engine.shape().ownership,
            trusts_values: engine.trusts_values(),
            interval: Duration::from_secs(1),
            min_moves: 1,
            max_moves: usize::MAX,
            shows_ownership: false,
            shows_root: false,
            reported: Instant::now(),
            has_reported: false,
        };
        let interval = |word: &str| number::<u32>(word).map(|it| Duration::from_millis(10) * it);
        let mut words = words.iter().map(|word| word.to_ascii_lowercase());
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or_else(syntax_error);
            match word.as_str() {
                "interval" => analysis.interval = interval(&value()?)?,
                "minmoves" => analysis.min_moves = number::<usize>(&value()?)?.max(1),
                "maxmoves" => analysis.max_moves = number::<usize>(&value()?)?.max(1),
                "ownership" => analysis.shows_ownership = number(&value()?)?,
                "rootinfo" => analysis.shows_root = number(&value()?)?,
                // Clients ask for these, and do without.
                "ownershipstdev"
                | "movesownership"
                | "movesownershipstdev"
                | "pvvisits"
                | "pvedgevisits" => number::<bool>(&value()?).map(drop)?,
                "allow" | "avoid" => {
                    return Err(Error::invalid(format!("{word} is not supported")));
                }
                _ => match color(&word) {
                    Ok(color) => analysis.color = color,
                    Err(_) => analysis.interval = interval(&word)?,
                },
            }
        }
        ensure!(analysis.knows_lead || !analysis.shows_ownership, "this network has no ownership");
        Ok(analysis)
    }

    /// Whether the output is still open.
    pub(super) fn report_if_due(
        &mut self,
        tree: &Tree<ScoredGame>,
        output: &mut impl Write,
    ) -> bool {
        self.interval.is_zero()
            || self.reported.elapsed() < self.interval
            || self.report(tree, output)
    }

    /// Whether the output is still open.
    pub(super) fn report(&mut self, tree: &Tree<ScoredGame>, output: &mut impl Write) -> bool {
        let edges = ranked(tree, self.trusts_values).into_iter().enumerate();
        let listed = edges.filter(|(order, edge)| edge.visits > 0 || *order < self.min_moves);
        let described = listed.map(|(order, edge)| self.describe(tree, order, edge));
        let mut parts = Vec::from_iter(described.take(self.max_moves));
        // A blank line would end the answer.
        if parts.is_empty() {
            return true;
        }
        if let Some(tally) = &self.tally {
            if self.shows_root {
                let win_rate = self.win_rate(tally, None);
                let lead = self.lead(tally, None);
                parts.push(format!(
                    "rootInfo visits {} winrate {win_rate:.6}{lead}",
                    tree.simulations()
                ));
            }
            if self.shows_ownership {
                let ownership = tally.ownership();
                let from_the_top = ownership.rchunks(tree.game().game.position().size()).flatten();
                parts.push("ownership".into());
                parts.extend(from_the_top.map(|it| format!("{:.4}", it * self.color.sign())));
            }
        }
        self.reported = Instant::now();
        self.has_reported = true;
        writeln!(output, "{}", parts.join(" ")).and_then(|()| output.flush()).is_ok()
    }

    fn describe(&self, tree: &Tree<ScoredGame>, order: usize, edge: Edge) -> String {
        let Edge { action, prior, visits, value, is_proven } = edge;
        let utility = value.or(tree.value()).unwrap_or(0.0);
        let win_rate = match &self.tally {
            Some(tally) if !is_proven && utility < 1.0 => self.win_rate(tally, Some(action)),
            _ => tree.game().win_rate(utility),
        };
        let half_width = 1.96 * (win_rate * (1.0 - win_rate) / visits.max(1) as f32).sqrt();
        let lcb = (win_rate - half_width).max(0.0);
        let figures = match &self.tally {
            Some(tally) => format!(
                "utility {utility:.6} winrate {win_rate:.6}{} prior {prior:.6} lcb {lcb:.6}",
                self.lead(tally, Some(action))
            ),
            None => {
                let [win_rate, prior, lcb] = [win_rate, prior, lcb].map(|it| (1e4 * it).round());
                format!("winrate {win_rate} prior {prior} lcb {lcb}")
            }
        };
        let position = tree.game().game.position();
        let line =
            Vec::from_iter(tree.variation(action).into_iter().map(|it| position.move_name(it)));
        format!(
            "info move {} visits {visits} {figures} order {order} pv {}",
            line[0],
            line.join(" ")
        )
    }

    fn win_rate(&self, tally: &Tally, action: Option<usize>) -> f32 {
        (1.0 + self.color.sign() * tally.outlook(action).value) / 2.0
    }

    fn lead(&self, tally: &Tally, action: Option<usize>) -> String {
        let lead = self.color.sign() * tally.outlook(action).lead;
        if self.knows_lead {
            format!(" scoreMean {lead:.3} scoreLead {lead:.3}")
        } else {
            String::new()
        }
    }
}
