//! The fixed placement of handicap stones in GTP 2.

use crate::error::{Result, ensure};

pub(crate) fn points(size: usize, stones: usize) -> Result<Vec<usize>> {
    ensure!(size >= 7, "a board below 7x7 has no fixed handicap");
    // Only a larger odd board has a middle with room around it.
    let most = if size > 7 && size % 2 == 1 { 9 } else { 4 };
    let is_allowed = (2..=most).contains(&stones);
    ensure!(is_allowed, "{size}x{size} takes a handicap of 2 to {most}, not {stones}");
    let low = if size < 13 { 2 } else { 3 };
    let (middle, high) = (size / 2, size - 1 - low);
    // Columns and rows: the corners, the sides, then the top and the bottom.
    let corners = [(low, low), (high, high), (low, high), (high, low)];
    let sides = [(low, middle), (high, middle), (middle, low), (middle, high)];
    let centre = (stones >= 5 && stones % 2 == 1).then_some((middle, middle));
    let outer = corners.into_iter().chain(sides).take(stones - usize::from(centre.is_some()));
    Ok(outer.chain(centre).map(|(column, row)| row * size + column).collect())
}
