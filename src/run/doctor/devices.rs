//! The checks of the devices themselves: transfers, collectives and speed.

use std::time::{Duration, Instant};

use super::checks::OpenPlugin;
use crate::DType;
use crate::error::{At, Error, Result, ensure};
use crate::pjrt::{as_bytes, as_bytes_mut};
use crate::shard::{Mesh, Spec};
use crate::spmd::{Devices, Layout, ShardMap};

/// No side is a multiple of a tile, so a device that reorders or pads must undo that.
const TRANSFER_DIMS: [usize; 3] = [257, 129, 255];
/// How long the product is timed for.
const TIMED: Duration = Duration::from_millis(500);
/// This many products are queued at once, so that the device never waits for the host.
const QUEUED_PRODUCTS: usize = 4;

pub(super) fn describe(opened: &OpenPlugin) -> Result<String> {
    let client = &opened.client;
    let (major, minor) = client.plugin().api_version();
    let kind = client.devices().first().ok_or(Error::invalid("it has no devices"))?.kind();
    let memory = client.memory_bytes(0).map(|bytes| format!(" with {:.1} GB", bytes as f64 / 1e9));
    let devices = format!("{} × {kind}{}", client.devices().len(), memory.unwrap_or_default());
    Ok(format!("{}, PJRT API {major}.{minor}: {devices}", client.platform()))
}

/// Sends an array to each device, turns it there, and reads it back.
pub(super) fn transfer(opened: &OpenPlugin) -> Result<String> {
    let layout = Layout::replicated(DType::U32, &TRANSFER_DIMS);
    let sent = Vec::from_iter(0..layout.shape().elements() as u32);
    let [planes, rows, columns] = TRANSFER_DIMS;
    let origin = |at: usize| (at % (planes * rows) * columns + at / (planes * rows)) as u32;
    let mut turned = vec![0u32; sent.len()];
    let mut upload = Duration::ZERO;
    let mut download = Duration::ZERO;
    let count = opened.client.devices().len();
    for device in 0..count {
        let mut trip = || -> Result<()> {
            let devices = Devices::new(opened.client.clone(), Mesh::default(), vec![device])?;
            let map = ShardMap::new(devices.mesh());
            map.output(map.input(&layout)?.transpose(&[2, 0, 1]), Spec::default());
            let program = devices.compile(&map.program())?;
            let started = Instant::now();
            let array = devices.scatter(&layout, as_bytes(&sent))?;
            let (outputs, done) = program.run(vec![array.lend()])?;
            let arrived = done.wait()?;
            outputs[0].gather(as_bytes_mut(&mut turned))?;
            upload += arrived.saturating_duration_since(started);
            download += arrived.elapsed();
            let wrong = turned.iter().enumerate().position(|(at, &value)| value != origin(at));
            ensure!(wrong.is_none(), "element {} came back changed", wrong.unwrap_or_default());
            Ok(())
        };
        trip().at(format_args!("device {device}"))?;
    }
    let speed = |time: Duration| (count * layout.shape().bytes()) as f64 / time.as_secs_f64() / 1e9;
    let [there, back] = [upload, download].map(speed);
    Ok(format!("{there:.1} GB/s there and through a program, {back:.1} GB/s back"))
}

/// Each kind of collective over all devices, which are taken in reverse to try their assignment too.
pub(super) fn collectives(opened: &OpenPlugin) -> Result<String> {
    let count = opened.client.devices().len();
    if count == 1 {
        return Ok("not run: there is one device".into());
    }
    let mesh = Mesh::new(&[("all", count)])?;
    let devices = Devices::new(opened.client.clone(), mesh, (0..count).rev().collect())?;
    let by_rows = || Spec::new(&[&["all"]]);
    let layout = Layout::new(DType::F32, &[count, count], by_rows());
    let map = ShardMap::new(devices.mesh());
    let row = map.input(&layout)?;
    map.output(map.all_sum(row, &["all"]), by_rows());
    map.output(map.all_gather(row, &["all"], 0), Spec::default());
    map.output(map.reduce_scatter(row, &["all"], 1), by_rows());
    map.output(map.all_to_all(row, &["all"], 1, 0).reshape(&[1, count]), by_rows());

    let square = |entry: &dyn Fn(usize, usize) -> usize| {
        Vec::from_iter((0..count * count).map(|at| entry(at / count, at % count) as f32))
    };
    let given = |row: usize, column: usize| row * count + column;
    let sums = square(&|_, column| (0..count).map(|row| given(row, column)).sum());
    let expected = [
        ("all-reduce", sums.clone()),
        ("all-gather", square(&given)),
        ("reduce-scatter", sums[..count].to_vec()),
        ("all-to-all", square(&|row, column| given(column, row))),
    ];
    let array = devices.scatter(&layout, as_bytes(&square(&given)))?;
    let (outputs, _) = devices.compile(&map.program())?.run(vec![array.lend()])?;
    for (output, (name, expected)) in outputs.iter().zip(expected) {
        ensure!(output.to_vec::<f32>()? == expected, "the {name} gave other numbers");
    }
    Ok(format!("four kinds over {count} devices"))
}

/// Operations a second in a large square product on one device.
pub(super) fn product_flops(opened: &OpenPlugin, dtype: DType) -> Result<f64> {
    let devices = opened.devices("")?;
    let side = if opened.client.is_cpu() { 1024 } else { 8192 };
    // Zeros would take less power than real numbers do, and so run faster.
    let maker = ShardMap::new(devices.mesh());
    let places = maker.graph().iota(DType::F32, &[side * side], 0).reshape(&[side, side]);
    maker.output((places * 1e-3).sin().convert(dtype), Spec::default());
    let (matrices, _) = devices.compile(&maker.program())?.run(Vec::new())?;

    let map = ShardMap::for_devices(&devices);
    let inputs = map.inputs(&vec![Layout::replicated(dtype, &[side, side]); 2])?;
    let product = inputs[0].dot(inputs[1], "ri,oi->ro");
    map.output(product, Spec::default());
    map.output(product.slice(0, 0..1).convert(DType::F32), Spec::default());
    let program = devices.compile(&map.program())?;
    let multiply = || -> Result<()> {
        let queue = |_| program.run(vec![matrices[0].lend(), matrices[0].lend()]);
        for (outputs, _) in (0..QUEUED_PRODUCTS).map(queue).collect::<Result<Vec<_>>>()? {
            ensure!(outputs[1].to_vec::<f32>()?[0] > 0.0, "a sum of squares is not positive");
        }
        Ok(())
    };
    multiply()?;
    let started = Instant::now();
    let mut rounds = 0;
    while started.elapsed() < TIMED {
        multiply()?;
        rounds += 1;
    }
    let flops = 2.0 * (side as f64).powi(3) * (rounds * QUEUED_PRODUCTS) as f64;
    Ok(flops / started.elapsed().as_secs_f64())
}
