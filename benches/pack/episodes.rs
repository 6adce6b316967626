//! Episodes, and the six columns that are written for them.

use keepfed::Result;
use keepfed::pack::{Rows, Values};

pub struct Episode {
    pub tokens: Vec<u32>,
    weights: Vec<f32>,
    advantages: Vec<f32>,
}

impl Episode {
    pub fn new(length: usize) -> Self {
        let tokens = (0..length as u32).collect();
        Self { tokens, weights: vec![1.0; length], advantages: vec![0.5; length] }
    }
}

#[derive(Default)]
pub struct Columns {
    ids: [Vec<u32>; 4],
    values: [Vec<f32>; 2],
}

impl Columns {
    pub fn write(&mut self, rows: Rows, episodes: &[Episode]) -> Result<()> {
        self.ids.iter_mut().for_each(|column| column.resize(rows.elements(), 0));
        self.values.iter_mut().for_each(|column| column.resize(rows.elements(), 0.0));
        let Self { ids: [tokens, targets, segments, positions], values: [weights, advantages] } =
            self;
        rows.write_tokens(tokens, 0, |episode| &episodes[episode].tokens)?;
        rows.write_targets(targets, 0, |episode| &episodes[episode].tokens)?;
        rows.write_segments(segments)?;
        rows.write_positions(positions)?;
        rows.write_column(weights, |episode| Values::PerToken(&episodes[episode].weights))?;
        rows.write_column(advantages, |episode| Values::PerToken(&episodes[episode].advantages))
    }
}
