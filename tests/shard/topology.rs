use std::collections::BTreeSet;

use keepfed::shard::{Chip, Mesh, Topology};

use crate::support::assert_fails;

/// The links between two devices, the short way or not.
fn distance(sizes: &[usize], cores: usize, devices: &[usize]) -> usize {
    let (mut first, mut second) = (devices[0] / cores, devices[1] / cores);
    let along = |size: &usize| {
        let steps = (first % size).abs_diff(second % size);
        (first, second) = (first / size, second / size);
        steps
    };
    sizes.iter().rev().map(along).sum()
}

#[test]
fn every_mesh_uses_each_device_once_and_keeps_tp_between_neighbours() {
    for (name, sizes, cores) in [
        ("v5p:4x4x8", &[4, 4, 8][..], 1),
        ("v6e:16x16", &[16, 16], 1),
        ("v4:4x4x12", &[4, 4, 12], 1),
        ("tpu7x:2x2x1", &[2, 2, 1], 2),
    ] {
        let topology: Topology = name.parse().unwrap();
        let count = topology.devices();
        assert_eq!(count, cores * sizes.iter().product::<usize>());
        let pairs = (1..=count).flat_map(|tp| (1..=4).map(move |data| (tp, data)));
        for (tp, data) in pairs.filter(|(tp, data)| count.is_multiple_of(tp * data)) {
            let mesh =
                Mesh::new(&[("data", data), ("fsdp", count / tp / data), ("tp", tp)]).unwrap();
            let order = topology.place(&mesh).unwrap();
            assert!(BTreeSet::from_iter(order.iter().copied()).into_iter().eq(0..count), "{mesh}");
            for pair in order.chunks(tp).flat_map(|group| group.windows(2)) {
                assert!(distance(sizes, cores, pair) <= 1, "{name} {mesh}: {pair:?}");
            }
        }
    }
}

#[test]
fn bad_topologies_and_chips_say_what_is_known() {
    let topology = |text: &str| text.parse::<Topology>();
    assert_fails(topology("v9:2x2"), &["unknown chip \"v9\"", "v4, v5e, v5p, v6e, tpu7x"]);
    assert_fails(topology("v5p-100"), &["no v5p-100", "v5p:4x4x8"]);
    assert_fails(topology("h300:1x8"), &["unknown chip", "h100, h200, b200", "--chip"]);
    assert_fails(topology("12xH100"), &["hosts of 8", "h100:4x8"]);
    assert_fails(topology("a100-40"), &["unclear", "a100-40gb"]);
    assert_fails(topology("v5p"), &["v5p-8"]);
    assert_fails(topology("h100:32"), &["hosts and the GPUs in each", "h100:4x8"]);
    assert_fails(topology("4x8"), &["not a topology", "h100:4x8"]);
    for absurd in
        ["v5p-0", "v5e-0", "0xh100", "v5p-18446744073709551614", "18446744073709551608xh100", ""]
    {
        assert!(topology(absurd).is_err(), "{absurd}");
    }
    assert_fails(topology("v5p:4x4"), &["v5p:4x4x8"]);
    assert_fails(topology("v5e:32x32"), &["256 chips, not 1024"]);
    assert_fails(topology("v5e:0x4"), &["not 0"]);
    assert_fails("tflops=1,memory_gb=1".parse::<Chip>(), &["memory_gbps"]);
    assert_fails("tflops=nan".parse::<Chip>(), &["tflops=nan"]);
    assert_eq!(topology(" V5P: 4 x 4 x 8").unwrap().to_string(), "v5p:4x4x8");
}

/// The slices, and their devices and hosts, are those of MaxText's table of accelerators.
#[test]
fn a_rented_name_is_the_slice_that_is_rented() {
    for (name, slice, devices, hosts) in [
        ("v4-8", "v4:2x2x1", 4, 1),
        ("v4-64", "v4:2x4x4", 32, 8),
        ("v4-1536", "v4:8x8x12", 768, 192),
        ("v5litepod-8", "v5e:2x4", 8, 1),
        ("v5e-32", "v5e:4x8", 32, 8),
        ("v6e-1", "v6e:1x1", 1, 1),
        ("v6e-256", "v6e:16x16", 256, 64),
        ("v5p-128", "v5p:4x4x4", 64, 16),
        ("V5P-2560", "v5p:8x8x20", 1280, 320),
        ("v5p-17920", "v5p:16x20x28", 8960, 2240),
        ("tpu7x-8", "tpu7x:2x2x1", 8, 1),
        ("8xH100", "h100:1x8", 8, 1),
        ("32x b200", "b200:4x8", 32, 4),
        ("2xA100-40GB", "a100-40gb:1x2", 2, 1),
        ("8xA100-80GB", "a100:1x8", 8, 1),
        ("h200", "h200:1x1", 1, 1),
        ("a100:4", "a100:1x4", 4, 1),
    ] {
        let topology: Topology = name.parse().unwrap();
        assert_eq!(
            (&*topology.to_string(), topology.devices(), topology.hosts()),
            (slice, devices, hosts)
        );
    }
}

#[test]
fn a_rented_v4_has_one_device_a_chip_with_its_whole_memory() {
    let topology: Topology = "v4:2x2x1".parse().unwrap();
    assert_eq!((topology.devices(), topology.device_bytes()), (4, 61 << 29));
}

/// That is also the order in which a run takes a pod's GPUs.
#[test]
fn a_cluster_is_filled_host_by_host() {
    let topology: Topology = "h100:4x8".parse().unwrap();
    for mesh in ["fsdp=8,tp=4", "data=4,fsdp=8", "data=2,fsdp=8,tp=2", "data=2,tp=16"] {
        let order = topology.place(&mesh.parse().unwrap()).unwrap();
        assert!(order.into_iter().eq(0..32), "{mesh}");
    }
}
