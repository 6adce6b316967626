//! Leela Zero's training data: 19 lines for each position.

use std::io::{BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{Example, Progress, Source, Tally};
use crate::error::{Result, ensure};

pub(super) fn export(
    source: &Source,
    out: &mut dyn Write,
    observe: impl FnMut(Progress<'_>),
) -> Result<Tally> {
    let mut packed = BufWriter::new(GzEncoder::new(out, Compression::default()));
    let mut draws = 0;
    let write_one = |example: Example| {
        let size = example.view.size;
        ensure!(
            size == 19,
            "Leela Zero's format is for 19x19, and these examples are of {size}x{size}"
        );
        draws += u64::from(example.result == 0.0);
        if example.result == 0.0 { Ok(()) } else { write(&example, &mut packed) }
    };
    let mut tally = source.read(write_one, observe)?;
    packed.into_inner().map_err(|error| error.into_error())?.finish()?;
    tally.examples -= draws;
    tally.left_out.extend((draws > 0).then_some(("examples of drawn games", draws)));
    Ok(tally)
}

fn write(example: &Example, out: &mut impl Write) -> Result<()> {
    // The mover's eight planes come first there; ours alternate with the opponent's.
    for bit in (0..16).step_by(2).chain((1..16).step_by(2)) {
        for points in example.view.stones.chunks(4) {
            write!(out, "{:x}", points.iter().fold(0, |digit, it| digit << 1 | it >> bit & 1))?;
        }
        writeln!(out)?;
    }
    let policy: Vec<_> = example.policy.iter().map(f32::to_string).collect();
    Ok(writeln!(out, "{}\n{}\n{}", example.view.mover as u8, policy.join(" "), example.result)?)
}
