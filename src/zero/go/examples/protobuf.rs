//! The protobuf `TrainingExample`, in a stream of messages that each follow their length.

use std::io::{BufRead, Read, Write};

use prost::Message;

use super::Example;
use crate::error::{Error, Result, ensure};
use crate::go::{Color, PLANES, Symmetry, View};

/// A 19x19 example takes 26 kB.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

#[derive(Message)]
struct TrainingExample {
    #[prost(float, repeated, tag = "1")]
    board_planes: Vec<f32>,
    #[prost(float, repeated, tag = "2")]
    mcts_policy: Vec<f32>,
    #[prost(float, tag = "3")]
    game_result: f32,
}

pub(super) fn write(example: &Example, out: &mut dyn Write) -> Result<()> {
    let mut board_planes = vec![0.0; PLANES * example.view.size.pow(2)];
    example.view.write_planes(Symmetry::default(), &mut board_planes);
    let mcts_policy = example.policy.clone();
    let message = TrainingExample { board_planes, mcts_policy, game_result: example.result };
    Ok(out.write_all(&message.encode_length_delimited_to_vec())?)
}

/// The next message, or `None` at the end. After an error no other message can be found.
pub(super) fn next_message(input: &mut impl BufRead) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    while bytes.len() < 10 && bytes.last().is_none_or(|last| last & 0x80 != 0) {
        if input.take(1).read_to_end(&mut bytes)? == 0 {
            ensure!(bytes.is_empty(), "the file ends inside it");
            return Ok(None);
        }
    }
    let length = prost::decode_length_delimiter(&bytes[..]).unwrap_or(usize::MAX);
    ensure!(length <= MAX_MESSAGE_BYTES, "its length passes the limit of 1 MiB");
    bytes.clear();
    input.take(length as u64).read_to_end(&mut bytes)?;
    ensure!(bytes.len() == length, "the file ends inside it");
    Ok(Some(bytes))
}

/// The message holds no komi, so the example gets `komi`.
pub(super) fn parse(bytes: &[u8], komi: f32) -> Result<Example> {
    let TrainingExample { board_planes, mcts_policy, game_result: result } = Message::decode(bytes)
        .map_err(|_| Error::invalid("it is no TrainingExample after its length as a varint"))?;
    let points = board_planes.len() / PLANES;
    let moves = mcts_policy.len();
    let size = points.isqrt();
    ensure!(
        (2..=19).contains(&size)
            && board_planes.len() == PLANES * size * size
            && moves == points + 1,
        "{} plane values and {moves} of policy fit no board",
        board_planes.len()
    );
    let (history, turn) = board_planes.split_at((PLANES - 1) * points);
    let is_binary = board_planes.iter().all(|&it| it == 0.0 || it == 1.0);
    ensure!(
        is_binary && turn.iter().all(|&it| it == turn[0]),
        "its planes are not 0 and 1, with the colour last"
    );
    let total: f32 = mcts_policy.iter().sum();
    let is_policy = mcts_policy.iter().all(|&it| it >= 0.0) && total > 0.0 && total.is_finite();
    ensure!(is_policy, "its policy is negative, all zero or not finite");
    ensure!([-1.0, 0.0, 1.0].contains(&result), "its result is {result}, not 1, -1 or 0");

    let (mover, komi) = if turn[0] == 1.0 { (Color::Black, -komi) } else { (Color::White, komi) };
    let view = View::of_planes(size, mover, history);
    let policy = mcts_policy.iter().map(|share| share / total).collect();
    Ok(Example { view, komi, policy, result, search_value: result, ownership: None })
}
