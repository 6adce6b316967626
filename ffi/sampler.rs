use std::collections::HashMap;
use std::ffi::c_char;

use super::boundary::{free, guard, kf_status};
use super::client::{device_settings, kf_device_config};
use super::pointers::{flag, give, given, list, set};
use crate::model::{Architecture, Precision, Sampler, SamplerSettings, Slot, Weights};
use crate::spmd::{DeviceSettings, Devices};
use crate::{Error, ensure};

/// A language model on its devices, which samples many sequences at once. Each has a slot in
/// the key-value cache, and one that waits for a tool costs no time.
pub struct kf_sampler {
    sampler: Sampler,
    weights: Weights,
    devices: Devices,
    architecture: Architecture,
    sizes: SamplerSettings,
    /// The slots that sequences have had, under the numbers that C knows them by.
    slots: HashMap<u32, Slot>,
}

impl kf_sampler {
    fn slot(&self, number: u32) -> crate::Result<Slot> {
        let unused = || Error::invalid(format!("slot {number} has no sequence"));
        self.slots.get(&number).copied().ok_or_else(unused)
    }
}

#[repr(C)]
pub struct kf_sampler_config {
    pub size: usize,
    /// A folder with config.json and safetensors, such as a checkpoint. Required.
    pub model: *const c_char,
    /// The most tokens in a sequence. Required.
    pub max_tokens: usize,
    pub device: *const kf_device_config,
    /// Required, and above 0. One such as 0.001 is all but greedy.
    pub temperature: f64,
    /// Sequences in flight. Default: 64.
    pub slots: usize,
    /// The most sequences that advance by a token in one step. Default: 64.
    pub decode_rows: usize,
    /// The most that take in a prompt in one step, and how many tokens each. Default: 8 and 32.
    pub prefill_rows: usize,
    pub prefill_tokens: usize,
    /// 1 computes in bfloat16.
    pub bfloat16: u32,
    /// 1 makes random weights from `seed`, and reads only config.json.
    pub from_scratch: u32,
    pub seed: u64,
}

#[repr(C)]
pub struct kf_sampler_info {
    pub size: usize,
    pub slots: usize,
    pub free_slots: usize,
    pub vocabulary: usize,
}

/// A token that was drawn. Its sequence rests until it is fed or released.
#[repr(C)]
pub struct kf_sampled {
    pub slot: u32,
    pub token: u32,
    pub log_probability: f32,
}

/// Loads the model and compiles all its programs.
/// Ownership: gives `sampler`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_sampler_new(
    config: *const kf_sampler_config,
    sampler: *mut *mut kf_sampler,
) -> kf_status {
    guard(|| {
        let sampler = output!(sampler);
        let config = arg!(settings(config));
        let mut sizes = SamplerSettings::default();
        sizes.slots = given(config.slots).unwrap_or(sizes.slots);
        sizes.decode_rows = given(config.decode_rows).unwrap_or(sizes.decode_rows);
        sizes.prefill_rows = given(config.prefill_rows).unwrap_or(sizes.prefill_rows);
        sizes.prefill_tokens = given(config.prefill_tokens).unwrap_or(sizes.prefill_tokens);
        sizes.precision = precision(config.bfloat16)?;
        let model = arg!(path(config.model));
        let architecture = Architecture::read(model)?;
        let devices = match config.device.is_null() {
            true => DeviceSettings::default().open()?,
            false => device_settings(config.device)?.open()?,
        };
        let weights = match flag(config.from_scratch, "from_scratch")? {
            true => Weights::random(&devices, &architecture, config.seed)?,
            false => Weights::load_as(sizes.precision, &devices, &architecture, model)?,
        };
        let kf_sampler_config { max_tokens, temperature, .. } = config;
        let made = Sampler::new(&devices, &architecture, &sizes, max_tokens, temperature)?;
        let slots = HashMap::new();
        give(sampler, kf_sampler { sampler: made, weights, devices, architecture, sizes, slots })
    })
}

pub(super) fn precision(bfloat16: u32) -> super::boundary::Result<Precision> {
    Ok(if flag(bfloat16, "bfloat16")? { Precision::Bfloat16 } else { Precision::Float32 })
}

/// Ownership: takes `sampler`. Threads: one per sampler.
#[unsafe(no_mangle)]
pub extern "C" fn kf_sampler_free(sampler: Option<Box<kf_sampler>>) {
    free(sampler);
}

/// Ownership: borrows. Threads: one per sampler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_sampler_get_info(
    sampler: Option<&kf_sampler>,
    info: *mut kf_sampler_info,
) -> kf_status {
    with!(|sampler| {
        report!(info => kf_sampler_info {
            slots: sampler.sizes.slots,
            free_slots: sampler.sampler.free_slots(),
            vocabulary: sampler.architecture.shape().vocabulary,
        })
    })
}

/// Goes on with the weights in `folder`, which are of the same model. Sequences keep their cache.
/// Ownership: borrows. Threads: one per sampler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_sampler_load(
    sampler: Option<&mut kf_sampler>,
    folder: *const c_char,
) -> kf_status {
    with!(|sampler| {
        let kf_sampler { sizes, devices, architecture, weights, .. } = sampler;
        *weights = Weights::load_as(sizes.precision, devices, architecture, arg!(path(folder)))?;
        Ok(())
    })
}

/// Starts a sequence for each of `count` seeds and writes their `slots`, or is KF_FULL. The prompt
/// goes through the model once for all.
/// Ownership: borrows. Threads: one per sampler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_sampler_start(
    sampler: Option<&mut kf_sampler>,
    prompt: *const u32,
    length: usize,
    seeds: *const u64,
    count: usize,
    slots: *mut u32,
) -> kf_status {
    with!(|sampler| {
        if (sampler.sampler.free_slots() + 1..=sampler.sizes.slots).contains(&count) {
            return Err(crate::ring::Error::Full.into());
        }
        let slots = arg!(array_mut(slots, count));
        let prompt = arg!(array(prompt, length));
        let started = sampler.sampler.start(prompt, arg!(array(seeds, count)))?;
        sampler.slots.extend(started.iter().map(|&slot| (slot.index() as u32, slot)));
        list(slots, started.iter().map(|slot| slot.index() as u32)).map(drop)
    })
}

/// Runs the model until it has drawn some tokens, or is KF_EMPTY if every sequence rests. `capacity`
/// is at least the number of slots.
/// Ownership: borrows. Threads: one per sampler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_sampler_step(
    sampler: Option<&mut kf_sampler>,
    sampled: *mut kf_sampled,
    capacity: usize,
    count: *mut usize,
) -> kf_status {
    with!(|sampler| {
        let count = output!(count);
        let sampled = arg!(array_mut(sampled, capacity));
        let slots = sampler.sizes.slots;
        ensure!(capacity >= slots, "capacity is {capacity}, and the sampler has {slots} slots");
        while !sampler.sampler.is_idle() {
            let drawn = sampler.sampler.step(&sampler.weights)?.into_iter().map(|it| kf_sampled {
                slot: it.slot.index() as u32,
                token: it.token,
                log_probability: it.log_probability,
            });
            if drawn.len() > 0 {
                return set(count, list(sampled, drawn)?);
            }
        }
        Err(super::boundary::empty("every sequence rests"))
    })
}

/// Continues a resting sequence with `tokens`: the one that it drew, and perhaps a tool's reply.
/// Ownership: borrows. Threads: one per sampler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_sampler_feed(
    sampler: Option<&mut kf_sampler>,
    slot: u32,
    tokens: *const u32,
    length: usize,
) -> kf_status {
    with!(|sampler| Ok(sampler.sampler.feed(sampler.slot(slot)?, arg!(array(tokens, length)))?))
}

/// Ends a resting sequence, and frees its slot.
/// Ownership: borrows. Threads: one per sampler.
#[unsafe(no_mangle)]
pub extern "C" fn kf_sampler_release(sampler: Option<&mut kf_sampler>, slot: u32) -> kf_status {
    with!(|sampler| Ok(sampler.sampler.release(sampler.slot(slot)?)?))
}
