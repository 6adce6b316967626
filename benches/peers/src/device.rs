//! The plugin alone: the cost of a call, and the limits that other figures are set beside.

use std::hint::black_box;
use std::time::Instant;

use keepfed::DType;
use keepfed::shard::Spec;
use keepfed::spmd::{DeviceSettings, Layout, ShardMap};
use serde_json::json;

use crate::{Result, serve};

/// A job is a number of calls of `x + 1` on eight floats, each waited for.
pub fn dispatch() -> Result<()> {
    let (devices, layout) =
        (DeviceSettings::default().open()?, Layout::replicated(DType::F32, &[8]));
    let map = ShardMap::new(devices.mesh());
    map.output(map.input(&layout)? + 1.0, Spec::default());
    let (program, input) = (devices.compile(&map.program())?, devices.zeros(&layout)?);
    serve(|calls| {
        for _ in 0..calls.parse()? {
            program.run(vec![input.lend()])?.1.wait()?;
        }
        Ok(calls.parse()?)
    })
}

/// Prints the best that this machine does: copies and fills on one core, products on all.
pub fn limits() -> Result<()> {
    const SIDE: usize = 2048;
    let best = |work: usize, job: &mut dyn FnMut()| {
        let seconds = (0..15).map(|_| {
            let started = Instant::now();
            job();
            started.elapsed().as_secs_f64()
        });
        work as f64 / seconds.fold(f64::MAX, f64::min)
    };
    let copy = |bytes: usize| {
        let (source, mut target, times) = (vec![1u8; bytes], vec![2; bytes], (256 << 20) / bytes);
        best(bytes * times, &mut || {
            (0..times).for_each(|_| black_box(&mut target).copy_from_slice(black_box(&source)));
        })
    };
    let devices = DeviceSettings::default().open()?;
    let (map, layout) = (ShardMap::new(devices.mesh()), Layout::replicated(DType::F32, &[SIDE; 2]));
    map.output(map.input(&layout)?.dot(map.input(&layout)?, "ti,oi->to"), Spec::default());
    let (program, matrix) = (devices.compile(&map.program())?, devices.zeros(&layout)?);
    let flops = best(2 * SIDE.pow(3), &mut || {
        program.run(vec![matrix.lend(), matrix.lend()]).and_then(|it| it.1.wait()).unwrap();
    });
    let limits = json!({
        "memcpy_1_mb_bytes_per_second": copy(1 << 20),
        "memcpy_256_mb_bytes_per_second": copy(256 << 20),
        "product_flops": flops,
    });
    #[cfg(target_arch = "x86_64")]
    let limits = {
        let mut limits = limits;
        limits["peak_float32_flops"] = crate::peak::float32().into();
        limits["peak_bfloat16_flops"] = crate::peak::bfloat16().into();
        limits
    };
    println!("{limits:#}");
    Ok(())
}
