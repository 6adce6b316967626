//! Plans, for people and as JSON.

use keepfed::Result;
use keepfed::pjrt::CompiledMemory;
use keepfed::shard::{DATA, FSDP, Job, Plan, Platform, TP, Topology, Workload};
use serde_json::{Map, Value, json};

use super::size;
use crate::output::{self, Table};

pub struct PlanReport {
    pub workload: Workload,
    pub topology: Topology,
    /// The best first.
    pub plans: Vec<Plan>,
    /// The compiler's figures for each program of the best plan, with `--compile`.
    pub compiled: Vec<CompiledMemory>,
}

fn duration(seconds: f64) -> String {
    if seconds < 1.0 { format!("{:.2} ms", seconds * 1e3) } else { format!("{seconds:.2} s") }
}

fn plan_json(plan: &Plan) -> Value {
    let collectives = plan.time.collectives.iter().map(
        |it| json!({ "name": it.name, "axis": it.axis, "bytes": it.bytes, "seconds": it.seconds }),
    );
    let kinds =
        plan.memory.kinds().into_iter().map(|(kind, bytes)| (kind.to_owned(), bytes.into()));
    json!({
        "mesh": Map::from_iter(plan.mesh.axes().map(|(name, size)| (name.into(), size.into()))),
        "rows_per_device": plan.rows_per_device,
        "micro_batches": plan.micro_batches,
        "recompute": plan.recompute,
        "predicted_bytes": plan.memory.peak(),
        "required_bytes": plan.memory.required(),
        "memory": Map::from_iter(kinds),
        "collectives": collectives.collect::<Value>(),
        "step_seconds": plan.time.seconds,
        "share_of_peak": plan.time.share_of_peak,
        "limit": plan.time.limit.to_string(),
        "caveats": plan.caveats,
    })
}

impl PlanReport {
    pub fn print_json(&self) -> Result<()> {
        let mut all = plan_json(&self.plans[0]);
        all["parameters"] = self.workload.shape.parameter_count().into();
        all["topology"] = self.topology.to_string().into();
        all["hosts"] = self.topology.hosts().into();
        all["device_bytes"] = self.topology.device_bytes().into();
        all["source"] = self.topology.chip().source.into();
        all["jax"] = self.jax()?.into();
        all["plans"] = self.plans.iter().map(plan_json).collect();
        if let Some(largest) = self.largest() {
            all["compiled_bytes"] = largest.peak_bytes.into();
            all["programs"] = json!(self.compiled);
        }
        output::line(all)
    }

    pub fn print(&self) -> Result<()> {
        let topology = &self.topology;
        let chip = self.topology.chip();
        let links = match chip.network_bandwidth {
            Some(network) => format!("in its host, with {} GB/s to others", network / 1e9),
            None => "a link".into(),
        };
        output::line(format_args!(
            "{} parameters{} on {topology}: {} devices of {}\n\
             A chip has {} TFLOP/s, {} GB/s of memory and {} GB/s {links}. Source: {}.\n\n\
             The plans that fit, by estimated time:",
            self.workload.shape.parameter_count(),
            self.additions(),
            topology.devices(),
            size(topology.device_bytes()),
            chip.flops / 1e12,
            chip.memory_bandwidth / 1e9,
            chip.link_bandwidth / 1e9,
            chip.source,
        ))?;
        output::line(self.columns())?;
        if let (Some(largest), Some(platform)) = (self.largest(), chip.platform()) {
            let compiled = largest.peak_bytes;
            let predicted = self.plans[0].memory.peak();
            output::line(format_args!(
                "\nThe {platform} compiler's peak for plan 1 is {}; predicted {} ({:+.1}%).",
                size(compiled),
                size(predicted),
                100.0 * (predicted as f64 / compiled as f64 - 1.0),
            ))?;
        }
        if !self.plans[0].caveats.is_empty() {
            output::line(format_args!("\n{}", self.plans[0].caveats.join("\n")))?;
        }
        output::line(format_args!("\nPlan 1 for keepfed train:\n{}", self.settings()))?;
        output::line(format_args!("\nPlan 1 for JAX:\n{}", self.jax()?))
    }

    fn largest(&self) -> Option<&CompiledMemory> {
        self.compiled.iter().max_by_key(|memory| memory.peak_bytes)
    }

    /// What the run adds to the model, in brackets.
    fn additions(&self) -> String {
        let Workload { adapter, reference, value_head, .. } = &self.workload;
        let adapter = adapter.as_ref().map(|it| format!("an adapter of rank {}", it.rank));
        let others = [(reference, "a reference"), (value_head, "a value head")];
        let others =
            others.into_iter().filter(|(is_there, _)| **is_there).map(|(_, name)| name.into());
        let all = Vec::from_iter(adapter.into_iter().chain(others));
        if all.is_empty() { String::new() } else { format!(" (with {})", all.join(", ")) }
    }

    /// A column for each plan.
    fn columns(&self) -> Table {
        let mut table = Table::default();
        table.add_row("plan", 1..=self.plans.len());
        let mut row = |name: &str, cell: &dyn Fn(&Plan) -> String| {
            table.add_row(name, self.plans.iter().map(cell))
        };
        for axis in [DATA, FSDP, TP] {
            row(axis, &|plan| plan.mesh.size(&[axis]).to_string());
        }
        row("rows a device", &|plan| plan.rows_per_device.to_string());
        row("micro-batches", &|plan| plan.micro_batches.to_string());
        row("recompute", &|plan| if plan.recompute { "yes" } else { "no" }.into());
        row("step time", &|plan| duration(plan.time.seconds));
        row("share of peak FLOPs", &|plan| format!("{:.1}%", 100.0 * plan.time.share_of_peak));
        row("limited by", &|plan| plan.time.limit.to_string());
        row("peak memory a device", &|plan| size(plan.memory.peak()));
        for (at, (kind, _)) in self.plans[0].memory.kinds().into_iter().enumerate() {
            row(&format!("  {kind}"), &|plan| {
                let (_, bytes) = plan.memory.kinds()[at];
                size(bytes)
            });
        }
        row("with reserve and margin", &|plan| size(plan.memory.required()));
        row("received by a device in a step", &|_| String::new());
        let mut names = Vec::new();
        for collective in self.plans.iter().flat_map(|plan| &plan.time.collectives) {
            if !names.contains(&collective.name) {
                names.push(collective.name);
                row(&format!("  {}, {}", collective.name, collective.axis), &|plan| {
                    let found = plan.time.collectives.iter().find(|it| it.name == collective.name);
                    found.map_or("-".into(), |it| size(it.bytes))
                });
            }
        }
        table
    }

    fn settings(&self) -> String {
        let Plan { mesh, rows_per_device: rows, recompute, .. } = &self.plans[0];
        let length = self.workload.row_length;
        let hosts = self.topology.hosts();
        let precision = if self.workload.bfloat16 { "bfloat16" } else { "float32" };
        let side = if self.workload.job == Job::Train { "learner" } else { "actors" };
        let plugin = self.topology.chip().platform().map(Platform::plugin);
        let mut lines =
            Vec::from_iter(plugin.map(|name| format!("{side}.device.plugin = \"{name}\"")));
        if self.workload.job == Job::Train {
            lines.extend([
                format!("learner.device.mesh = \"{mesh}\""),
                format!("learner.precision = \"{precision}\""),
                format!("learner.recompute = {recompute}"),
                format!("batch.buckets = [{length}]"),
                format!("batch.micro_batch_tokens = {}", rows * mesh.size(&[DATA, FSDP]) * length),
                "checkpoint.background = false".into(),
            ]);
            if hosts > 1 {
                let needs = "remote.url, a shared run_dir, and each host's pod.process";
                lines.push(format!("# A pod also needs {needs}."));
                lines.push(format!("pod.processes = {hosts}"));
            }
            return lines.join("\n");
        }
        let [actors, fsdp, tp] = [DATA, FSDP, TP].map(|axis| mesh.size(&[axis]));
        if hosts > 1 {
            lines.push(format!(
                "# This is one of {hosts} hosts. The others join with `keepfed actor`."
            ));
        }
        let count = actors.div_ceil(hosts);
        lines.extend([
            format!("actors.count = {count}"),
            format!("actors.device.ids = {:?}", Vec::from_iter(0..count * fsdp * tp)),
            format!("actors.device.mesh = \"fsdp={fsdp},tp={tp}\""),
            format!("actors.sampler.precision = \"{precision}\""),
            format!("actors.sampler.slots = {rows}"),
            format!("actors.sampler.decode_rows = {rows}"),
            format!("sampling.max_tokens = {length}"),
        ]);
        let cache_tokens = self.workload.cache_tokens;
        lines.extend(cache_tokens.map(|tokens| format!("actors.sampler.cache_tokens = {tokens}")));
        lines.join("\n")
    }

    fn jax(&self) -> Result<String> {
        let mesh = &self.plans[0].mesh;
        let [data, fsdp, tp] = [DATA, FSDP, TP].map(|axis| mesh.size(&[axis]));
        let mut text = format!(
            "import jax\nfrom jax.sharding import PartitionSpec as P\n\n\
             mesh = jax.make_mesh(({data}, {fsdp}, {tp}), (\"{DATA}\", \"{FSDP}\", \"{TP}\"))\n\
             # A matrix is [outputs, inputs], and * stacks the layers along a first dimension.\n\
             specs = {{\n"
        );
        for it in self.workload.shape.parameters(mesh)? {
            text += &format!("    \"{}\": {},  # {:?}\n", it.name, it.spec.to_jax(), it.dims);
        }
        let rows =
            if self.workload.job == Job::Train { "(\"data\", \"fsdp\")" } else { "\"data\"" };
        Ok(text + &format!("}}\ntokens = P({rows}, None)\nactivations = P({rows}, None, \"tp\")"))
    }
}
