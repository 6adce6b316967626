//! The search over meshes, micro-batches and recomputation.

use super::adapter::Parameters;
use super::cache::check_cache;
use super::{Adapter, DATA, FSDP, Memory, Mesh, Module, Parameter, Platform, Role, TP};
use super::{Time, Topology, TransformerShape};
use crate::error::{Error, Result, ensure};

const MAX_ROW_LENGTH: usize = 1 << 24;
const MAX_BATCH: usize = 1 << 24;

/// Which of the recipe's programs is planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Job {
    /// The learner's step.
    Train,
    /// The sampler. Its `data` axis counts actors, each with a part of the batch in its cache.
    Sample {
        /// The sequences that take in a prompt in one call.
        prefill_rows: usize,
        /// The tokens that each of those takes in.
        prefill_tokens: usize,
    },
}

/// What is to run. Each `None` is the planner's to choose.
///
/// ```
/// use keepfed::shard::{TransformerShape, Workload};
///
/// let workload = Workload::new(TransformerShape::default(), 4096, 128);
/// let best = &workload.plan(&"v5e:4x4".parse()?)?[0];
/// assert_eq!(best.mesh.devices(), 16);
/// # Ok::<(), keepfed::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Workload {
    /// The model.
    pub shape: TransformerShape,
    /// Tokens in a row.
    pub row_length: usize,
    /// Rows in an optimiser step, or sequences in flight for the sampler.
    pub batch: usize,
    /// Training, unless changed.
    pub job: Job,
    /// The tokens in each sampler's cache. Without it, every sequence has room for its full length.
    pub cache_tokens: Option<usize>,
    /// What is trained in place of the whole model.
    pub adapter: Option<Adapter>,
    /// Whether the loss holds the policy near a reference, which is a copy of the trained weights.
    pub reference: bool,
    /// Whether the model also estimates the reward to come.
    pub value_head: bool,
    /// The optimiser's updates on each batch: 1, unless changed.
    pub updates: usize,
    /// Whether activations and products are bfloat16, as they are unless changed, or float32.
    pub bfloat16: bool,
    /// Whether attention is the Mosaic kernel. It changes the program, and not the plan.
    pub mosaic: bool,
    /// Whether a checkpoint holds a copy of the state while training goes on.
    pub snapshot: bool,
    /// The mesh.
    pub mesh: Option<Mesh>,
    /// As in [`Plan`].
    pub rows_per_device: Option<usize>,
    /// As in [`Plan`].
    pub recompute: Option<bool>,
}

/// One way to run a [`Workload`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The mesh, with all three axes.
    pub mesh: Mesh,
    /// The rows that go through each `tp` group at once.
    pub rows_per_device: usize,
    /// How many such turns make a step.
    pub micro_batches: usize,
    /// Whether the backward pass computes each layer again.
    pub recompute: bool,
    /// What each device holds.
    pub memory: Memory,
    /// How long a step takes.
    pub time: Time,
    /// What it needs that has never been run, or that keepfed lacks, a sentence each.
    pub caveats: Vec<String>,
}

/// A plan before its figures.
pub(super) struct Proposal<'a> {
    pub(super) workload: &'a Workload,
    pub(super) mesh: &'a Mesh,
    pub(super) parameters: &'a Parameters,
    pub(super) platform: Option<Platform>,
    /// Whether it is for the CPU plugin.
    pub(super) is_host: bool,
    pub(super) rows: usize,
    pub(super) recompute: bool,
}

impl Workload {
    /// Training in bfloat16, with every choice left open.
    pub fn new(shape: TransformerShape, row_length: usize, batch: usize) -> Self {
        Self {
            shape,
            row_length,
            batch,
            job: Job::Train,
            cache_tokens: None,
            adapter: None,
            reference: false,
            value_head: false,
            updates: 1,
            bfloat16: true,
            mosaic: false,
            snapshot: false,
            mesh: None,
            rows_per_device: None,
            recompute: None,
        }
    }

    /// The plans that fit on `topology`, fastest first. If there is none, the error says by how
    /// much, and names the nearest mesh or the smallest topology that works.
    pub fn plan(&self, topology: &Topology) -> Result<Vec<Plan>> {
        self.shape.check()?;
        let Self { row_length, batch, .. } = *self;
        let longest = MAX_ROW_LENGTH;
        ensure!((1..=longest).contains(&row_length), "a row has 1 to {longest} tokens");
        ensure!((1..=MAX_BATCH).contains(&batch), "a batch has 1 to {MAX_BATCH} rows");
        let rows = self.rows_per_device.unwrap_or(1);
        ensure!((1..=batch).contains(&rows), "a device takes 1 to {batch} rows at once");
        ensure!((1..=MAX_BATCH).contains(&self.updates), "a step has 1 to {MAX_BATCH} updates");
        check_cache(self.cache_tokens, row_length)?;
        if let Some(Adapter { rank, .. }) = self.adapter {
            let most = Adapter::MAX_RANK;
            ensure!((1..=most).contains(&rank), "an adapter's rank is 1 to {most}");
        }
        ensure!(
            !self.mosaic || topology.chip().platform() != Some(Platform::Gpu),
            "the Mosaic kernel is for TPUs, and {topology} has GPUs"
        );
        self.search(topology)
            .map_err(|error| Error::invalid(format!("{error}; {}", self.advice(topology))))
    }

    /// What a device of `mesh` holds when `rows` go through it at once, whether that fits or not.
    /// With no `platform`, that is a device of the CPU plugin.
    #[cfg(feature = "pjrt")]
    pub(crate) fn memory(
        &self,
        platform: Option<Platform>,
        mesh: &Mesh,
        rows: usize,
        recompute: bool,
    ) -> Result<Memory> {
        let parameters = &self.parameters(mesh)?;
        let is_host = platform.is_none();
        Ok(Proposal { workload: self, mesh, parameters, platform, is_host, rows, recompute }
            .memory())
    }

    fn parameters(&self, mesh: &Mesh) -> Result<Parameters> {
        let plain = self.shape.divide(mesh)?;
        Ok(Parameters::new(&self.shape, plain, self.adapter.as_ref(), self.value_head))
    }

    fn search(&self, topology: &Topology) -> Result<Vec<Plan>> {
        let meshes = match &self.mesh {
            Some(mesh) => vec![mesh.for_model()?],
            None => Mesh::all(topology.devices()),
        };
        let mut plans = Vec::new();
        let mut refusal = None;
        for mesh in meshes {
            match self.plans_on(&mesh, topology) {
                Ok(found) => plans.extend(found),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        let capacity = topology.device_bytes();
        let least = plans.iter().min_by_key(|plan| plan.memory.required());
        let least = least.ok_or_else(|| {
            refusal.unwrap_or_else(|| Error::invalid("no mesh gives a device that many rows"))
        })?;
        let (mesh, required) = (&least.mesh, least.memory.required());
        ensure!(
            required <= capacity,
            "it does not fit on {topology}: with mesh {mesh} a device needs {required} bytes and has \
             {capacity}, which is {} bytes ({:.1} GB) too few",
            required - capacity,
            (required - capacity) as f64 / 1e9
        );
        plans.retain(|plan| plan.memory.required() <= capacity);
        // The estimate cannot tell times within a hundredth apart, so there memory decides.
        let fastest = plans.iter().map(|plan| plan.time.seconds).fold(f64::INFINITY, f64::min);
        plans.sort_by_key(|plan| {
            let hundredths = (plan.time.seconds / fastest * 100.0 + 1e-6) as u64;
            (self.splits_an_actor(&plan.mesh, topology), hundredths, plan.memory.peak())
        });
        Ok(plans)
    }

    fn plans_on(&self, mesh: &Mesh, topology: &Topology) -> Result<Vec<Plan>> {
        let links = topology.blocks(mesh)?.map(|block| topology.links(&block));
        let parameters = &self.parameters(mesh)?;
        let platform = topology.chip().platform();
        let plan = |(rows, recompute)| {
            let proposal = Proposal {
                workload: self,
                mesh,
                parameters,
                platform,
                is_host: false,
                rows,
                recompute,
            };
            Plan {
                mesh: mesh.clone(),
                rows_per_device: rows,
                micro_batches: proposal.micro_batches(),
                recompute,
                memory: proposal.memory(),
                time: proposal.time(topology, links),
                caveats: self.caveats(mesh, topology),
            }
        };
        Ok(self.choices(mesh).into_iter().map(plan).collect())
    }

    /// An actor is one process, so its devices must be in one host.
    fn splits_an_actor(&self, mesh: &Mesh, topology: &Topology) -> bool {
        let in_a_host = topology.devices() / topology.hosts();
        self.job != Job::Train && !in_a_host.is_multiple_of(mesh.size(&[FSDP, TP]))
    }

    fn caveats(&self, mesh: &Mesh, topology: &Topology) -> Vec<String> {
        let (platform, hosts) = (topology.chip().platform(), topology.hosts());
        let mut caveats = Vec::from_iter(platform.map(|platform| {
            format!("No program of keepfed has ever been run on a {platform}: start with `keepfed doctor`.")
        }));
        if self.splits_an_actor(mesh, topology) {
            caveats.push("Each sampler would span hosts, which an actor cannot do.".into());
        } else if self.job == Job::Train && hosts > 1 {
            caveats.push(format!(
                "It needs collectives between {hosts} hosts, and those have never been run."
            ));
        }
        if self.mosaic {
            caveats.push("The Mosaic kernel has never been compiled for a TPU, or run.".into());
        }
        caveats
    }

    /// The rows of a step that fall to one `tp` group; or the slots of one sampler.
    fn share(&self, mesh: &Mesh) -> usize {
        self.batch.div_ceil(mesh.size(if self.job == Job::Train { &[DATA, FSDP] } else { &[DATA] }))
    }

    /// The rows at once, each with whether to recompute.
    fn choices(&self, mesh: &Mesh) -> Vec<(usize, bool)> {
        let share = self.share(mesh);
        if self.job != Job::Train {
            let is_allowed = self.rows_per_device.is_none_or(|rows| rows == share);
            return Vec::from_iter(is_allowed.then_some((share, false)));
        }
        // Halving the share, and small counts, cover the sizes that leave little filler.
        let mut sizes: Vec<_> = (0..24).map(|halvings| share.div_ceil(1 << halvings)).collect();
        sizes.extend(1..=share.min(8));
        sizes.sort_unstable();
        sizes.dedup();
        let sizes = self.rows_per_device.map_or(sizes, |rows| vec![rows]).into_iter();
        let both = sizes.flat_map(|rows| [(rows, false), (rows, true)]);
        both.filter(|&(_, again)| self.recompute.is_none_or(|wanted| wanted == again)).collect()
    }

    fn advice(&self, topology: &Topology) -> String {
        let open = Self { mesh: None, ..self.clone() };
        if let (Some(wanted), Ok(plans)) = (&self.mesh, open.search(topology)) {
            let meshes = plans.iter().map(|plan| &plan.mesh);
            let nearest = meshes.min_by_key(|mesh| mesh.distance(wanted)).expect("a plan");
            return format!("the nearest mesh that works is {nearest}");
        }
        let works = |slice: &Topology| {
            open.search(slice).is_ok_and(|plans| !self.splits_an_actor(&plans[0].mesh, slice))
        };
        let chip = topology.chip().name;
        match topology.usual_slices().find(works) {
            Some(slice) => format!("the smallest topology that works is {slice}"),
            None if self.job != Job::Train => format!(
                "no host of {chip} holds one sampler: shorten the rows, or take a chip with more memory"
            ),
            None => format!(
                "no slice of {chip} is enough: shorten the rows, train an adapter, or take a chip with \
                 more memory"
            ),
        }
    }
}

impl Proposal<'_> {
    pub(super) fn micro_batches(&self) -> usize {
        self.workload.share(self.mesh).div_ceil(self.rows)
    }

    pub(super) fn size(&self, axis: &str) -> f64 {
        self.mesh.size(&[axis]) as f64
    }

    /// The bytes of one activation.
    pub(super) fn element_bytes(&self) -> f64 {
        if self.workload.bfloat16 { 2.0 } else { 4.0 }
    }

    /// The elements that one device stores of those `parameters` that `select` picks.
    pub(super) fn elements(
        &self,
        parameters: &[Parameter],
        select: impl Fn(&Parameter) -> bool,
    ) -> f64 {
        let copies = |it: &Parameter| self.mesh.size(&it.spec.replicated_axes(self.mesh));
        let elements = |it: &Parameter| (it.elements() / (self.mesh.devices() / copies(it))) as f64;
        parameters.iter().filter(|it| select(it)).map(elements).sum()
    }

    /// One device's part of each width of the model.
    pub(super) fn widths(&self) -> Widths {
        let shape = &self.workload.shape;
        let tp = self.mesh.size(&[TP]);
        let width = |module| shape.width(module, tp) as f64;
        let is_stream_norm = |&(module, role, _): &_| {
            role == Role::Scale && !matches!(module, Module::QueryNorm | Module::KeyNorm)
        };
        let norms = shape.family.block().filter(is_stream_norm);
        Widths {
            layers: shape.layers as f64,
            hidden: shape.hidden as f64,
            stream: (shape.hidden / tp) as f64,
            heads: (shape.heads / tp) as f64,
            queries: width(Module::Query),
            keys: width(Module::Key),
            inner: width(Module::Gate),
            vocabulary: width(Module::Embedding),
            normalized: norms.map(|(module, ..)| width(module)).sum(),
            matrices: shape.family.matrices().map(|(it, _)| shape.hidden as f64 * width(it)).sum(),
        }
    }
}

/// Counts of elements on one device.
pub(super) struct Widths {
    pub(super) layers: f64,
    /// A token's residual stream: whole, and as it lies between layers.
    pub(super) hidden: f64,
    pub(super) stream: f64,
    pub(super) heads: f64,
    /// A token's queries, its keys (or values), and its feed-forward width.
    pub(super) queries: f64,
    pub(super) keys: f64,
    pub(super) inner: f64,
    pub(super) vocabulary: f64,
    /// What one layer's normalisations of the residual stream make of a token.
    pub(super) normalized: f64,
    /// One layer's matrices, once they are gathered over `fsdp`.
    pub(super) matrices: f64,
}
