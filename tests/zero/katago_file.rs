//! A tiny network in KataGo's format, with each kind of block that its version has.

use std::io::Write;

const TRUNK: usize = 32;
const NARROW: usize = 16;

struct Writer {
    bytes: Vec<u8>,
    version: usize,
    is_binary: bool,
    state: u64,
}

pub fn tiny_network(version: usize, is_binary: bool) -> Vec<u8> {
    let mut file = Writer { bytes: Vec::new(), version, is_binary, state: 1 };
    file.words(&format!("tiny {version} 22 19"));
    file.words_from(13, "20 20 20 20 40 0.25 150");
    file.words_from(15, "0 0 0 0 0 0 0 0");
    let is_nested = version >= 11;
    let blocks = 2 + usize::from(is_nested);
    file.words(&format!("trunk {blocks} {TRUNK} {TRUNK} {NARROW} {NARROW} {NARROW}"));
    file.words_from(15, "0 0 0 0 0 0");
    file.convolution("stem", 5, 22, TRUNK);
    file.matrix(19, TRUNK);
    file.ordinary_block(TRUNK);
    file.words("gpool_block pooled");
    file.norm(TRUNK);
    file.convolution("regular", 3, TRUNK, NARROW);
    file.pooling(3);
    file.norm(NARROW);
    file.convolution("last", 3, NARROW, TRUNK);
    if is_nested {
        file.words("nested_bottleneck_block nested 1");
        file.norm(TRUNK);
        file.convolution("down", 1, TRUNK, NARROW);
        file.ordinary_block(NARROW);
        file.norm(NARROW);
        file.convolution("up", 1, NARROW, TRUNK);
    }
    file.norm(TRUNK);
    file.policy_head();
    file.value_head();
    file.bytes
}

impl Writer {
    fn policy_head(&mut self) {
        let policies = if self.version >= 12 { 2 } else { 1 };
        self.words("policy");
        self.convolution("points", 1, TRUNK, NARROW);
        self.pooling(1);
        self.norm(NARROW);
        self.convolution("logits", 1, NARROW, policies);
        if self.version >= 15 {
            self.dense(3 * NARROW, NARROW);
            self.activation();
        }
        self.matrix(if self.version >= 15 { NARROW } else { 3 * NARROW }, policies);
    }

    fn value_head(&mut self) {
        self.words("value");
        self.convolution("planes", 1, TRUNK, NARROW);
        self.norm(NARROW);
        self.dense(3 * NARROW, 8);
        self.activation();
        self.dense(8, 3);
        self.dense(8, if self.version >= 9 { 6 } else { 4 });
        self.convolution("ownership", 1, NARROW, 1);
    }

    fn ordinary_block(&mut self, channels: usize) {
        self.words("ordinary_block ordinary");
        for _ in 0..2 {
            self.norm(channels);
            self.convolution("filters", 3, channels, channels);
        }
    }

    fn pooling(&mut self, side: usize) {
        self.convolution("pooling", side, TRUNK, NARROW);
        self.norm(NARROW);
        self.matrix(3 * NARROW, NARROW);
    }

    fn convolution(&mut self, name: &str, side: usize, inputs: usize, outputs: usize) {
        self.words(&format!("{name} {side} {side} {inputs} {outputs} 1 1"));
        self.weights(side * side * inputs, outputs);
    }

    fn matrix(&mut self, inputs: usize, outputs: usize) {
        self.words(&format!("matrix {inputs} {outputs}"));
        self.weights(inputs, outputs);
    }

    fn dense(&mut self, inputs: usize, outputs: usize) {
        self.matrix(inputs, outputs);
        self.words(&format!("bias {outputs}"));
        self.floats(outputs, 0.0, 0.3);
    }

    fn norm(&mut self, channels: usize) {
        self.words(&format!("norm {channels} 0.001 1 1"));
        [0.0, 1.0, 1.0, 0.0].into_iter().for_each(|mean| self.floats(channels, mean, 0.3));
        self.activation();
    }

    fn activation(&mut self) {
        self.words("activation");
        self.words_from(11, if self.version == 12 { "ACTIVATION_RELU" } else { "ACTIVATION_MISH" });
    }

    fn weights(&mut self, inputs: usize, outputs: usize) {
        self.floats(inputs * outputs, 0.0, 2.5 / (inputs as f32).sqrt());
    }

    fn floats(&mut self, count: usize, mean: f32, spread: f32) {
        self.bytes.extend(if self.is_binary { &b"@BIN@"[..] } else { b"" });
        for _ in 0..count {
            self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let value = mean + spread * ((self.state >> 40) as f32 / (1 << 23) as f32 - 1.0);
            match self.is_binary {
                true => self.bytes.extend(value.to_le_bytes()),
                false => write!(self.bytes, " {value}").unwrap(),
            }
        }
        self.bytes.push(b'\n');
    }

    fn words(&mut self, words: &str) {
        words.split(' ').for_each(|word| writeln!(self.bytes, "{word}").unwrap());
    }

    fn words_from(&mut self, version: usize, words: &str) {
        if self.version >= version {
            self.words(words);
        }
    }
}
