//! What the doctor tries, and what it advises when that fails.

use super::{Finding, devices, model};
use crate::DType;
use crate::device_kernels::{Form, MOSAIC_PROBE, PROBES, Probe};
use crate::error::{At, Error, Result, ensure};
use crate::model::Precision;
use crate::pjrt::plugins::Kind;
use crate::pjrt::{Client, as_bytes};
use crate::random::Random;
use crate::shard::{Mesh, Spec};
use crate::spmd::{Array, DeviceSettings, Devices, Layout, Program, ShardMap};

pub(super) const PRECISIONS: [Precision; 2] = [Precision::Float32, Precision::Bfloat16];

/// The devices that are examined.
pub(super) struct OpenPlugin {
    pub(super) client: Client,
    /// One CPU device, which runs nothing but the compiler's own code.
    pub(super) twin: Devices,
}

#[derive(Clone, Copy)]
pub(super) enum Check {
    Plugin,
    Transfer,
    Collective,
    Training,
    Sampling,
    Kernel(&'static Probe),
    Speed(Precision),
}

impl OpenPlugin {
    pub(super) fn open(device: &DeviceSettings) -> Result<Self> {
        // The CPU plugin makes a second device, so that there is something to exchange.
        let client = device.client(2)?;
        let cpu = match client.platform() {
            "cpu" => client.clone(),
            _ => {
                let cpu = DeviceSettings { plugin: "cpu".into(), ..DeviceSettings::default() };
                cpu.client(1).at("its checks compare it with the CPU")?
            }
        };
        let twin = Devices::new(cpu, Mesh::default().for_model()?, vec![0])?.without_host_kernels();
        Ok(Self { client, twin })
    }

    /// The first devices, as a model's `mesh`, or else the only one.
    pub(super) fn devices(&self, mesh: &str) -> Result<Devices> {
        let mesh = if self.client.devices().len() > 1 { mesh } else { "" };
        let mesh = mesh.parse::<Mesh>()?.for_model()?;
        let order = (0..mesh.devices()).collect();
        Devices::new(self.client.clone(), mesh, order)
    }
}

impl Check {
    /// In the order in which they run on a plugin of this `kind`.
    pub(super) fn all(kind: Option<Kind>) -> Vec<Self> {
        let mut checks =
            vec![Self::Plugin, Self::Transfer, Self::Collective, Self::Training, Self::Sampling];
        checks.extend(PROBES.iter().map(Self::Kernel));
        checks.extend(PRECISIONS.map(Self::Speed));
        // It may well take the device down with it, so it comes last.
        checks.extend((kind == Some(Kind::Tpu)).then_some(Self::Kernel(&MOSAIC_PROBE)));
        checks
    }

    pub(super) fn run(self, opened: &OpenPlugin) -> Result<Finding> {
        let mut flops = None;
        let detail = match self {
            Self::Plugin => devices::describe(opened)?,
            Self::Transfer => devices::transfer(opened)?,
            Self::Collective => devices::collectives(opened)?,
            Self::Training => model::training(opened)?,
            Self::Sampling => model::sampling(opened)?,
            Self::Kernel(probe) => kernel(probe, opened)?,
            Self::Speed(precision) => {
                let speed = *flops.insert(devices::product_flops(opened, precision.dtype())?);
                match speed < 1e12 {
                    true => format!("{:.0} GFLOP/s on one device", speed / 1e9),
                    false => format!("{:.1} TFLOP/s on one device", speed / 1e12),
                }
            }
        };
        Ok(Finding { check: self.name(), passed: true, detail, advice: None, flops })
    }

    pub(super) fn failed(self, error: &Error, kind: Option<Kind>) -> Finding {
        // A compiler's refusal may go on for pages.
        self.failed_with(Vec::from_iter(error.to_string().lines().take(3)).join("\n"), kind)
    }

    pub(super) fn failed_with(self, detail: String, kind: Option<Kind>) -> Finding {
        let advice = Some(self.advice(&detail, kind).into());
        Finding { check: self.name(), passed: false, detail, advice, flops: None }
    }

    fn name(self) -> String {
        match self {
            Self::Plugin => "plugin".into(),
            Self::Transfer => "transfer".into(),
            Self::Collective => "collective".into(),
            Self::Training => "training step".into(),
            Self::Sampling => "sampling step".into(),
            Self::Kernel(probe) => format!("kernel: {}", probe.name),
            Self::Speed(precision) => format!("matrix product speed, {}", precision.name()),
        }
    }

    fn advice(self, cause: &str, kind: Option<Kind>) -> &'static str {
        let is_cuda = kind == Some(Kind::Cuda);
        match self {
            _ if cause.contains("`keepfed plugin install") => {
                "Run the command that the message names."
            }
            _ if cause.contains("RESOURCE_EXHAUSTED")
                || cause.to_lowercase().contains("out of memory") =>
            {
                "Another process holds the device's memory: end it, and try again."
            }
            Self::Plugin if is_cuda => {
                "See that `nvidia-smi` lists the GPUs, and that CUDA_VISIBLE_DEVICES hides none."
            }
            Self::Plugin if kind == Some(Kind::Tpu) => {
                "A TPU belongs to one process: end any other that has it open. On a slice of \
                 several hosts, start this on all of them."
            }
            Self::Plugin => "Choose another with --plugin, or run `keepfed plugin install cpu`.",
            Self::Collective if is_cuda => {
                "Run again with NCCL_DEBUG=WARN, and then with NCCL_P2P_DISABLE=1. A container needs \
                 `--shm-size=1g`. Until it passes, use a mesh of one device."
            }
            Self::Transfer | Self::Collective => {
                "Leave the failing device out of `device.ids`, or take another machine."
            }
            Self::Kernel(probe) if probe.name == MOSAIC_PROBE.name => {
                "Leave learner.mosaic off, as it is by default. Nothing else needs this kernel."
            }
            Self::Training | Self::Sampling | Self::Kernel(_) | Self::Speed(_) => {
                "Do not train on this plugin. Try the one that `keepfed plugin install` fetches, \
                 without XLA_FLAGS; if that fails too, report the output of `keepfed doctor --json`."
            }
        }
    }
}

/// How far `found` is from `expected`, as a share of its norm. It fails past what `precision` explains.
pub(super) fn distance(found: &[f32], expected: &[f32], precision: Precision) -> Result<f64> {
    let norm = |values: &mut dyn Iterator<Item = f32>| {
        values.map(|value| f64::from(value).powi(2)).sum::<f64>().sqrt()
    };
    let apart = norm(&mut found.iter().zip(expected).map(|(found, expected)| found - expected));
    let share = apart / norm(&mut expected.iter().copied());
    let name = precision.name();
    let allowed = if precision == Precision::Bfloat16 { 3e-2 } else { 3e-4 };
    ensure!(
        found.len() == expected.len() && share <= allowed,
        "in {name} it differs from the CPU by {share:.1e} of its norm, where {allowed:.0e} is allowed"
    );
    Ok(share)
}

/// Runs `compare` in each of `precisions`, and words the distances that it gives.
pub(super) fn agreement(
    precisions: &[Precision],
    mut compare: impl FnMut(Precision) -> Result<f64>,
) -> Result<String> {
    let mut parts = Vec::new();
    for &precision in precisions {
        parts.push(format!("{:.0e} in {}", compare(precision)?, precision.name()));
    }
    Ok(format!("off its twin by {}", parts.join(", ")))
}

fn kernel(probe: &Probe, opened: &OpenPlugin) -> Result<String> {
    let expected = results(probe, &opened.twin, DType::F32, true)?;
    let precisions = &PRECISIONS[..1 + usize::from(probe.has_bfloat16)];
    agreement(precisions, |precision| {
        let found = results(probe, &opened.devices("")?, precision.dtype(), false)?;
        let mut pairs = found.iter().zip(&expected);
        pairs.try_fold(0f64, |most, (found, expected)| {
            Ok(most.max(distance(found, expected, precision)?))
        })
    })
}

fn input_layouts(probe: &Probe) -> Vec<Layout> {
    probe.inputs.iter().map(|dims| Layout::replicated(DType::F32, dims)).collect()
}

fn program(probe: &Probe, form: Form<'_>) -> Result<Program> {
    for result in (probe.build)(form, &form.map.inputs(&input_layouts(probe))?) {
        form.map.output(result.convert(DType::F32), Spec::default());
    }
    Ok(form.map.program())
}

fn results(probe: &Probe, devices: &Devices, dtype: DType, is_twin: bool) -> Result<Vec<Vec<f32>>> {
    let program = program(probe, Form { map: &ShardMap::for_devices(devices), dtype, is_twin })?;
    let mut random = Random::new(1);
    let mut arrays = Vec::new();
    for layout in &input_layouts(probe) {
        let values = Vec::from_iter((0..layout.shape().elements()).map(|_| random.normal() as f32));
        arrays.push(devices.scatter(layout, as_bytes(&values))?);
    }
    let (outputs, _) = devices.compile(&program)?.run(arrays.iter().map(Array::lend).collect())?;
    outputs.iter().map(Array::to_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Architecture, scorer};
    use crate::pjrt::Target;

    #[test]
    #[ignore = "needs the GPU compiler"]
    fn outside_each_probe_the_scorer_and_a_servers_sampler_compile_for_an_h100() {
        let target = Target::gpu("h100", [1, 2], 80 << 30, 3 << 40).unwrap();
        let compile = |program: Result<Program>, devices: &[usize]| {
            assert!(target.compile(program.unwrap().text(), devices).unwrap().peak_bytes > 0);
        };
        let mesh = |text: &str| text.parse::<Mesh>().unwrap().for_model().unwrap();
        for probe in &PROBES {
            for &dtype in &[DType::F32, DType::Bf16][..1 + usize::from(probe.has_bfloat16)] {
                compile(
                    program(probe, Form { map: &ShardMap::new(&mesh("")), dtype, is_twin: false }),
                    &[0],
                );
            }
        }
        let architecture = Architecture::new(&Default::default()).unwrap();
        for (text, devices) in [("", &[0][..]), ("tp=2", &[0, 1])] {
            compile(scorer::program(&ShardMap::new(&mesh(text)), &architecture, [1, 512]), devices);
            let sizes = crate::model::SamplerSettings::default();
            let programs =
                crate::model::Sampler::programs(&mesh(text), &architecture, &sizes, 64, None);
            compile(programs.map(|mut all| all.remove(0)), devices);
        }
    }

    #[test]
    fn a_kernel_that_is_slightly_wrong_or_not_a_number_fails() {
        let opened = OpenPlugin::open(&DeviceSettings::default()).unwrap();
        let slightly = Probe {
            build: |form, inputs| vec![inputs[0] * if form.is_twin { 1.0 } else { 1.001 }],
            ..PROBES[0]
        };
        let undefined = Probe {
            build: |form, inputs| {
                vec![if form.dtype == DType::Bf16 { inputs[0].log() } else { inputs[0] }]
            },
            ..PROBES[0]
        };
        for (probe, said) in
            [(slightly, "float32 it differs from the CPU by 1.0e-3"), (undefined, "NaN")]
        {
            let error = kernel(&probe, &opened).unwrap_err().to_string();
            assert!(error.contains(said), "{error}");
        }
    }
}
