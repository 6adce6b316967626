//! What `lz-analyze` asks for, and the lines that it gets.

use std::io::Write;
use std::time::{Duration, Instant};

use super::request::{color, number, syntax_error};
use crate::error::{Error, Result};
use crate::go::Color;
use crate::mcts::{Edge, Game, Tree};
use crate::zero::scored::ScoredGame;

pub(super) struct Analysis {
    pub(super) color: Color,
    /// Zero reports only at the end.
    interval: Duration,
    /// The number of moves that are listed even without a visit.
    min_moves: usize,
    reported: Instant,
    pub(super) has_reported: bool,
}

impl Analysis {
    /// A colour, an interval in centiseconds, and `minmoves`, each if at all.
    pub(super) fn parse(words: &[&str], to_move: Color) -> Result<Self> {
        let mut player = to_move;
        let mut centiseconds = 100u32;
        let mut min_moves = 0;
        let mut words = words.iter().map(|word| word.to_ascii_lowercase());
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or_else(syntax_error);
            match word.as_str() {
                "interval" => centiseconds = number(&value()?)?,
                "minmoves" => min_moves = number(&value()?)?,
                "allow" | "avoid" => {
                    return Err(Error::invalid(format!("{word} is not supported")));
                }
                _ => match color(&word) {
                    Ok(color) => player = color,
                    Err(_) => centiseconds = number(&word)?,
                },
            }
        }
        let interval = Duration::from_millis(10) * centiseconds;
        let reported = Instant::now();
        Ok(Self { color: player, interval, min_moves, reported, has_reported: false })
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
        let position = tree.game().game.position();
        let mut edges = tree.edges();
        // The search may never try a winning move, and yet that is what would be played.
        let winning = tree.game().winning_action();
        if let Some(at) = edges.iter().position(|edge| Some(edge.action) == winning) {
            edges[at] = Edge { value: Some(1.0), visits: edges[0].visits + 1, ..edges[at] };
            edges[..=at].rotate_right(1);
        }
        let scaled = |share: f32| (1e4 * share.clamp(0.0, 1.0)).round();
        let describe = |(order, Edge { action, prior, visits, value }): (usize, Edge)| {
            let win_rate = tree.game().win_rate(value.or(tree.value()).unwrap_or(0.0));
            let half_width = 1.96 * (win_rate * (1.0 - win_rate) / visits.max(1) as f32).sqrt();
            let line: Vec<_> =
                tree.variation(action).into_iter().map(|it| position.move_name(it)).collect();
            format!(
                "info move {} visits {visits} winrate {} prior {} lcb {} order {order} pv {}",
                line[0],
                scaled(win_rate),
                scaled(prior),
                scaled(win_rate - half_width),
                line.join(" ")
            )
        };
        let always = self.min_moves.max(1);
        let ranked = edges.into_iter().enumerate();
        let listed = ranked.filter(|(order, edge)| edge.visits > 0 || *order < always);
        let line = listed.map(describe).collect::<Vec<_>>().join(" ");
        // A blank line would end the answer.
        if line.is_empty() {
            return true;
        }
        self.reported = Instant::now();
        self.has_reported = true;
        writeln!(output, "{line}").and_then(|()| output.flush()).is_ok()
    }
}
