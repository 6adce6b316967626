use std::ffi::{CString, c_char};

use super::boundary::{Result, free, guard, kf_status};
use super::pointers::{c_string, flag, give, given, list, set};
use crate::shard::{DATA, FSDP, Job, Mesh, Plan, Spec, TP, Topology, TransformerShape, Workload};
use crate::{Error, ensure};

/// The values of a workload's `recompute`. Zero leaves it to the planner.
pub const KF_RECOMPUTE_NEVER: u64 = 1;
pub const KF_RECOMPUTE_ALWAYS: u64 = 2;

/// The ways to shard a workload that fit in memory, fastest first.
pub struct kf_plans {
    topology: Topology,
    plans: Vec<LentPlan>,
}

/// A plan, with the texts that C borrows.
struct LentPlan {
    plan: Plan,
    mesh: CString,
    tensors: Vec<LentParameter>,
}

struct LentParameter {
    name: CString,
    spec: CString,
    dims: Vec<usize>,
}

/// The sizes of a Llama-family transformer. All are required.
#[repr(C)]
pub struct kf_model_shape {
    pub size: usize,
    pub vocabulary: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    /// 1 if the embedding also makes the logits.
    pub tied: u64,
}

#[repr(C)]
pub struct kf_workload {
    pub size: usize,
    /// Required, as are the next three.
    pub model: *const kf_model_shape,
    /// Such as "v5p:4x4x8".
    pub topology: *const c_char,
    pub row_length: usize,
    /// Rows in an optimiser step, or sequences in flight for the sampler.
    pub batch: usize,
    /// Your own chip, such as "tflops=989,memory_gb=80,memory_gbps=3350,link_gbps=450".
    pub chip: *const c_char,
    /// Such as "fsdp=32,tp=4". By default the planner chooses this and the next two.
    pub mesh: *const c_char,
    pub rows_per_device: usize,
    pub recompute: u64,
    /// With both, it plans the sampler, which takes in so many prompts and tokens of each at once.
    pub prefill_rows: usize,
    pub prefill_tokens: usize,
    /// 1 computes in float32 instead of bfloat16.
    pub float32: u32,
    /// 1 leaves room for a checkpoint's copy of the state.
    pub snapshot: u32,
}

#[repr(C)]
pub struct kf_plan {
    pub size: usize,
    /// As text, and by axis.
    pub mesh: *const c_char,
    pub data: usize,
    pub fsdp: usize,
    pub tp: usize,
    pub rows_per_device: usize,
    pub micro_batches: usize,
    /// 1 if the backward pass computes each layer again.
    pub recompute: u64,
    /// On one device: the program's peak, and what it takes to fit with a margin.
    pub peak_bytes: u64,
    pub required_bytes: u64,
    /// Estimates.
    pub step_seconds: f64,
    pub share_of_peak: f64,
    /// How many there are for kf_plans_get_parameter.
    pub parameters: usize,
}

#[repr(C)]
pub struct kf_parameter {
    pub size: usize,
    /// As in a Hugging Face checkpoint, with * for the layer. Layers are stacked along dims[0].
    pub name: *const c_char,
    /// The axes that split each dimension, such as "_,fsdp+tp".
    pub spec: *const c_char,
    pub dims: *const usize,
    pub rank: usize,
}

#[repr(C)]
pub struct kf_range {
    pub start: usize,
    pub end: usize,
}

unsafe fn workload(config: &kf_workload) -> Result<Workload> {
    let model = arg!(settings(config.model));
    let mut shape = TransformerShape::default();
    shape.vocabulary = model.vocabulary;
    shape.hidden = model.hidden;
    shape.intermediate = model.intermediate;
    shape.layers = model.layers;
    shape.heads = model.heads;
    shape.kv_heads = model.kv_heads;
    shape.head_size = model.head_size;
    shape.tied = flag(model.tied, "tied")?;
    let mut workload = Workload::new(shape, config.row_length, config.batch);
    workload.mesh = given(arg!(text_or_empty(config.mesh))).map(str::parse).transpose()?;
    workload.rows_per_device = given(config.rows_per_device);
    workload.recompute = match config.recompute {
        0 => None,
        KF_RECOMPUTE_NEVER => Some(false),
        KF_RECOMPUTE_ALWAYS => Some(true),
        other => Err(Error::invalid(format!(
            "recompute is {other}: it must be 0 or a KF_RECOMPUTE_ constant"
        )))?,
    };
    let kf_workload { prefill_rows, prefill_tokens, .. } = *config;
    ensure!(
        (prefill_rows == 0) == (prefill_tokens == 0),
        "set both prefill_rows and prefill_tokens, or neither"
    );
    if prefill_rows > 0 {
        workload.job = Job::Sample { prefill_rows, prefill_tokens };
    }
    workload.bfloat16 = !flag(config.float32, "float32")?;
    workload.snapshot = flag(config.snapshot, "snapshot")?;
    Ok(workload)
}

fn nth<'a, T>(items: &'a [T], index: usize, name: &str) -> Result<&'a T> {
    ensure!(index < items.len(), "there is no {name} {index}: there are {}", items.len());
    Ok(&items[index])
}

/// Reads a Hugging Face config.json, or the one in a folder.
/// The shape has only sizes, so any family is planned with Llama's layers.
/// Ownership: borrows. Threads: any.
#[cfg(feature = "pjrt")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_model_shape_read(
    path: *const c_char,
    shape: *mut kf_model_shape,
) -> kf_status {
    guard(|| {
        let read = crate::model::Architecture::read(arg!(path(path)))?.shape().clone();
        report!(shape => kf_model_shape {
            vocabulary: read.vocabulary,
            hidden: read.hidden,
            intermediate: read.intermediate,
            layers: read.layers,
            heads: read.heads,
            kv_heads: read.kv_heads,
            head_size: read.head_size,
            tied: read.tied.into(),
        })
    })
}

/// Plans a workload, and gives at least one plan. If none fits, the message says what would.
/// Ownership: gives `plans`. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_plans_new(
    workload: *const kf_workload,
    plans: *mut *mut kf_plans,
) -> kf_status {
    guard(|| {
        let plans = output!(plans);
        let config = arg!(settings(workload));
        let name = arg!(text(config.topology));
        let topology = match arg!(text_or_empty(config.chip)) {
            "" => name.parse(),
            chip => Topology::of_chip(chip.parse().map_err(|it: Error| it.at("chip"))?, name),
        };
        let topology = topology.map_err(|error| error.at("topology"))?;
        let workload = self::workload(&config)?;
        let describe = |plan: Plan| {
            let tensors =
                workload.shape.parameters(&plan.mesh)?.into_iter().map(|it| LentParameter {
                    name: c_string(it.name),
                    spec: c_string(it.spec.to_string()),
                    dims: it.dims,
                });
            let mesh = c_string(plan.mesh.to_string());
            Ok(LentPlan { plan, mesh, tensors: tensors.collect() })
        };
        let found = workload.plan(&topology)?.into_iter().map(describe).collect::<Result<_>>()?;
        give(plans, kf_plans { topology, plans: found })
    })
}

/// Ownership: takes `plans`. Threads: one per plans.
#[unsafe(no_mangle)]
pub extern "C" fn kf_plans_free(plans: Option<Box<kf_plans>>) {
    free(plans);
}

/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_plans_get_count(
    plans: Option<&kf_plans>,
    count: *mut usize,
) -> kf_status {
    with!(|plans| set(output!(count), plans.plans.len()))
}

/// Ownership: lends the mesh until `plans` is freed. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_plans_get(
    plans: Option<&kf_plans>,
    index: usize,
    plan: *mut kf_plan,
) -> kf_status {
    with!(|plans| {
        let LentPlan { plan: found, mesh, tensors } = nth(&plans.plans, index, "plan")?;
        let [data, fsdp, tp] = [DATA, FSDP, TP].map(|axis| found.mesh.size(&[axis]));
        report!(plan => kf_plan {
            mesh: mesh.as_ptr(),
            data,
            fsdp,
            tp,
            rows_per_device: found.rows_per_device,
            micro_batches: found.micro_batches,
            recompute: found.recompute.into(),
            peak_bytes: found.memory.peak(),
            required_bytes: found.memory.required(),
            step_seconds: found.time.seconds,
            share_of_peak: found.time.share_of_peak,
            parameters: tensors.len(),
        })
    })
}

/// How plan `index` splits one of the model's parameters.
/// Ownership: lends what `parameter` points to until `plans` is freed. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_plans_get_parameter(
    plans: Option<&kf_plans>,
    index: usize,
    number: usize,
    parameter: *mut kf_parameter,
) -> kf_status {
    with!(|plans| {
        let found = nth(&nth(&plans.plans, index, "plan")?.tensors, number, "parameter")?;
        report!(parameter => kf_parameter {
            name: found.name.as_ptr(),
            spec: found.spec.as_ptr(),
            dims: found.dims.as_ptr(),
            rank: found.dims.len(),
        })
    })
}

/// The topology's device for each of the data * fsdp * tp places in the mesh of plan `index`.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_plans_get_devices(
    plans: Option<&kf_plans>,
    index: usize,
    devices: *mut usize,
    capacity: usize,
) -> kf_status {
    with!(|plans| {
        let order = plans.topology.place(&nth(&plans.plans, index, "plan")?.plan.mesh)?;
        list(arg!(array_mut(devices, capacity)), order.into_iter()).map(drop)
    })
}

/// The part of an array that a place in `mesh` holds under `spec`: a range for each of its `dims`.
/// Ownership: borrows. Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kf_mesh_slice(
    mesh: *const c_char,
    spec: *const c_char,
    dims: *const usize,
    rank: usize,
    place: usize,
    ranges: *mut kf_range,
) -> kf_status {
    guard(|| {
        let mesh: Mesh = arg!(text(mesh)).parse()?;
        let spec: Spec = arg!(text(spec)).parse()?;
        let slice = spec.slice(&mesh, arg!(array(dims, rank)), place)?.into_iter();
        let slice = slice.map(|range| kf_range { start: range.start, end: range.end });
        list(arg!(array_mut(ranges, rank)), slice).map(drop)
    })
}
