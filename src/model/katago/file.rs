//! KataGo's file: each layer's name and sizes as words, and then its weights, either as words or as
//! little-endian floats after `@BIN@`.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::layers::{
    Activation, Block, Dense, Layers, Norm, PolicyHead, Pooling, StoredTensor, TensorId, ValueHead,
};
use super::{GLOBALS, KataGoNetwork, PLANES};
use crate::error::{Error, ErrorKind, Result};

const VERSIONS: RangeInclusive<usize> = 8..=15;
const BINARY_MARK: &[u8] = b"@BIN@";
const MAX_CHANNELS: usize = 4096;
const MAX_BLOCKS: usize = 256;
/// What the lead is multiplied by, before version 13 says so itself.
const LEAD_POINTS: f32 = 20.0;

/// A name on a line of its own, and then a version and a number of planes.
pub(super) fn has_header(head: &[u8]) -> bool {
    let mut lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let is_number = |line: &[u8]| !line.is_empty() && line.iter().all(u8::is_ascii_digit);
    let is_name = |line: &[u8]| !is_number(line) && line.iter().all(u8::is_ascii_graphic);
    lines.next().is_some_and(is_name) && lines.take(2).filter(|it| is_number(it)).count() == 2
}

pub(super) fn damaged(cause: &dyn Display) -> Error {
    Error::new(ErrorKind::Corrupt, format!("this KataGo network is cut short or damaged: {cause}"))
}

fn unsupported(what: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this KataGo network has {what}"))
}

pub(super) fn parse(bytes: &[u8]) -> Result<KataGoNetwork> {
    let mut reader = Reader { rest: bytes, version: 0, layer: String::new(), tensors: Vec::new() };
    let layers = reader.network()?;
    Ok(KataGoNetwork { layers, tensors: reader.tensors })
}

struct Reader<'b> {
    rest: &'b [u8],
    version: usize,
    /// The name of the one that is being read.
    layer: String,
    tensors: Vec<StoredTensor>,
}

impl<'b> Reader<'b> {
    fn network(&mut self) -> Result<Layers> {
        self.name()?;
        self.version = self.number()?;
        if !VERSIONS.contains(&self.version) {
            let version = self.version;
            return Err(unsupported(format_args!("version {version}, and keepfed runs 8 to 15")));
        }
        self.expect(PLANES)?;
        self.expect(GLOBALS)?;
        let mut lead_points = LEAD_POINTS;
        if self.version >= 13 {
            self.skip(3)?;
            lead_points = self.floats(1)?[0];
            self.skip(3)?;
        }
        if self.version >= 15 {
            if self.number::<usize>()? != 0 {
                return Err(unsupported("inputs for a human's rank, which keepfed does not give"));
            }
            self.skip(7)?;
        }

        self.name()?;
        let count = self.size(1..=MAX_BLOCKS)?;
        // The layers repeat these sizes.
        self.skip(if self.version >= 15 { 11 } else { 5 })?;
        let stem = self.convolution(PLANES, None)?;
        let trunk = self.outputs(stem);
        Ok(Layers {
            stem,
            from_globals: self.matrix(GLOBALS, Some(trunk))?,
            blocks: (0..count).map(|_| self.block(trunk, true)).collect::<Result<_>>()?,
            last_norm: self.norm(trunk)?,
            policy: self.policy_head(trunk)?,
            value: self.value_head(trunk, lead_points)?,
        })
    }

    fn block(&mut self, trunk: usize, may_nest: bool) -> Result<Block> {
        let kind = self.word()?;
        let is_nested = kind == "nested_bottleneck_block" && may_nest;
        let pools = kind == "gpool_block";
        if !(is_nested || pools || kind == "ordinary_block") {
            return Err(unsupported(format_args!("a block of the unknown kind {kind:?}")));
        }
        self.name()?;
        let count = if is_nested { self.size(1..=MAX_BLOCKS)? } else { 0 };
        let first_norm = self.norm(trunk)?;
        let first = self.convolution(trunk, None)?;
        let middle = self.outputs(first);
        Ok(Block {
            first_norm,
            first,
            pooling: pools.then(|| self.pooling(trunk, middle)).transpose()?,
            inner: (0..count).map(|_| self.block(middle, false)).collect::<Result<_>>()?,
            second_norm: self.norm(middle)?,
            second: self.convolution(middle, Some(trunk))?,
        })
    }

    fn pooling(&mut self, inputs: usize, outputs: usize) -> Result<Pooling> {
        let convolution = self.convolution(inputs, None)?;
        let channels = self.outputs(convolution);
        let norm = self.norm(channels)?;
        Ok(Pooling { convolution, norm, to_bias: self.matrix(3 * channels, Some(outputs))? })
    }

    fn policy_head(&mut self, trunk: usize) -> Result<PolicyHead> {
        self.name()?;
        let convolution = self.convolution(trunk, None)?;
        let channels = self.outputs(convolution);
        let pooling = self.pooling(trunk, channels)?;
        let norm = self.norm(channels)?;
        let to_points = self.convolution(channels, None)?;
        let pooled = 3 * self.outputs(pooling.convolution);
        let pass_hidden = (self.version >= 15).then(|| self.hidden(pooled)).transpose()?;
        let inputs = pass_hidden.as_ref().map_or(pooled, |it| self.outputs(it.matrix));
        let to_pass = self.matrix(inputs, Some(self.outputs(to_points)))?;
        Ok(PolicyHead { convolution, pooling, norm, to_points, to_pass, pass_hidden })
    }

    fn value_head(&mut self, trunk: usize, lead_points: f32) -> Result<ValueHead> {
        self.name()?;
        let convolution = self.convolution(trunk, None)?;
        let channels = self.outputs(convolution);
        let norm = self.norm(channels)?;
        let hidden = self.hidden(3 * channels)?;
        let width = self.outputs(hidden.matrix);
        Ok(ValueHead {
            convolution,
            norm,
            hidden,
            results: self.dense(width, Some(3))?,
            scores: self.dense(width, Some(if self.version >= 9 { 6 } else { 4 }))?,
            lead_points,
            to_ownership: self.convolution(channels, Some(1))?,
        })
    }

    fn convolution(&mut self, inputs: usize, outputs: Option<usize>) -> Result<TensorId> {
        self.name()?;
        let side = self.size(1..=9)?;
        self.expect(side)?;
        let [inputs, outputs] = self.channels(inputs, outputs)?;
        if side.is_multiple_of(2) || [self.number::<usize>()?, self.number()?] != [1, 1] {
            return Err(unsupported(format_args!("a dilated or even filter in {:?}", self.layer)));
        }
        let values = self.floats(side * side * inputs * outputs)?;
        if side == 1 {
            return Ok(self.keep(&[inputs, outputs], values));
        }
        // KataGo counts rows from the top.
        let flipped = values.rchunks(side * inputs * outputs).collect::<Vec<_>>().concat();
        Ok(self.keep(&[side, side, inputs, outputs], flipped))
    }

    fn matrix(&mut self, inputs: usize, outputs: Option<usize>) -> Result<TensorId> {
        self.name()?;
        let dims = self.channels(inputs, outputs)?;
        let values = self.floats(dims[0] * dims[1])?;
        Ok(self.keep(&dims, values))
    }

    fn dense(&mut self, inputs: usize, outputs: Option<usize>) -> Result<Dense> {
        let matrix = self.matrix(inputs, outputs)?;
        self.name()?;
        let outputs = self.expect(self.outputs(matrix))?;
        let values = self.floats(outputs)?;
        Ok(Dense { matrix, bias: self.keep(&[outputs], values), activation: Activation::Identity })
    }

    fn hidden(&mut self, inputs: usize) -> Result<Dense> {
        let dense = self.dense(inputs, None)?;
        Ok(Dense { activation: self.activation()?, ..dense })
    }

    fn norm(&mut self, channels: usize) -> Result<Norm> {
        self.name()?;
        self.expect(channels)?;
        let epsilon: f32 = self.number()?;
        let has_scale = self.size(0..=1)? == 1;
        let has_bias = self.size(0..=1)? == 1;
        let mean = self.floats(channels)?;
        let variance = self.floats(channels)?;
        let mut scale = if has_scale { self.floats(channels)? } else { vec![1.0; channels] };
        let mut bias = if has_bias { self.floats(channels)? } else { vec![0.0; channels] };
        for channel in 0..channels {
            scale[channel] /= (variance[channel] + epsilon).sqrt();
            bias[channel] -= mean[channel] * scale[channel];
        }
        if !scale.iter().chain(&bias).all(|it| it.is_finite()) {
            return Err(self.damaged("a variance is not above 0"));
        }
        let [scale, bias] = [scale, bias].map(|values| self.keep(&[channels], values));
        Ok(Norm { scale, bias, activation: self.activation()? })
    }

    fn activation(&mut self) -> Result<Activation> {
        self.name()?;
        match if self.version >= 11 { self.word()? } else { "ACTIVATION_RELU" } {
            "ACTIVATION_IDENTITY" => Ok(Activation::Identity),
            "ACTIVATION_RELU" => Ok(Activation::Relu),
            "ACTIVATION_MISH" => Ok(Activation::Mish),
            other => Err(unsupported(format_args!("the unknown activation {other:?}"))),
        }
    }

    fn channels(&mut self, inputs: usize, outputs: Option<usize>) -> Result<[usize; 2]> {
        Ok([self.expect(inputs)?, self.size(outputs.map_or(1..=MAX_CHANNELS, |it| it..=it))?])
    }

    fn floats(&mut self, count: usize) -> Result<Vec<f32>> {
        let values: Vec<f32> = match self.rest.trim_ascii_start().strip_prefix(BINARY_MARK) {
            Some(rest) => {
                let (bytes, rest) = rest.split_at_checked(4 * count).ok_or_else(|| self.ended())?;
                self.rest = rest;
                bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
            }
            None => (0..count).map(|_| self.number()).collect::<Result<_>>()?,
        };
        match values.iter().find(|value| !value.is_finite()) {
            Some(value) => Err(self.damaged(format_args!("a weight is {value}"))),
            None => Ok(values),
        }
    }

    fn keep(&mut self, dims: &[usize], values: Vec<f32>) -> TensorId {
        self.tensors.push(StoredTensor { dims: dims.into(), values });
        self.tensors.len() - 1
    }

    fn outputs(&self, tensor: TensorId) -> usize {
        self.tensors[tensor].outputs()
    }

    fn expect(&mut self, size: usize) -> Result<usize> {
        self.size(size..=size)
    }

    fn size(&mut self, range: RangeInclusive<usize>) -> Result<usize> {
        let size = self.number()?;
        let unfit = || self.damaged(format_args!("a size is {size}, outside {range:?}"));
        range.contains(&size).then_some(size).ok_or_else(unfit)
    }

    fn number<T: FromStr>(&mut self) -> Result<T> {
        let word = self.word()?;
        word.parse().map_err(|_| self.damaged(format_args!("{word:?} is no number")))
    }

    fn skip(&mut self, words: usize) -> Result<()> {
        (0..words).try_for_each(|_| self.word().map(drop))
    }

    fn name(&mut self) -> Result<()> {
        self.layer = self.word()?.chars().take(80).collect();
        Ok(())
    }

    /// Even the last one has white space after it, or it may have lost digits.
    fn word(&mut self) -> Result<&'b str> {
        let rest = self.rest.trim_ascii_start();
        let length = rest.iter().position(u8::is_ascii_whitespace).ok_or_else(|| self.ended())?;
        self.rest = &rest[length..];
        let text = str::from_utf8(&rest[..length]).ok().filter(|text| text.len() <= 256);
        text.ok_or_else(|| self.damaged("a word is no text"))
    }

    fn ended(&self) -> Error {
        self.damaged("it ends")
    }

    fn damaged(&self, cause: impl Display) -> Error {
        damaged(&format_args!("{cause}, at {:?}", self.layer))
    }
}
