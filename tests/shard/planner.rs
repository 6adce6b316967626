use keepfed::shard::{Adapter, Job, Limit, Plan, Topology, Workload};

use crate::llama;
use crate::support::assert_fails;

fn on_mesh(billions: u32, mesh: &str, topology: &str) -> keepfed::Result<Plan> {
    let mut workload = Workload::new(llama(billions), 4096, 128);
    (workload.mesh, workload.rows_per_device) = (Some(mesh.parse()?), Some(1));
    workload.recompute = Some(true);
    Ok(workload.plan(&topology.parse()?)?.remove(0))
}

#[test]
fn parameter_counts_are_the_published_ones() {
    let counts = [8, 70, 405].map(|billions| llama(billions).parameter_count());
    assert_eq!(counts, [8_030_261_248, 70_553_706_496, 405_853_388_800]);
}

#[test]
fn a_head_is_copied_and_counted_but_never_split() {
    let parameters = llama(70).parameters(&"fsdp=8,tp=16".parse().unwrap()).unwrap();
    let spec =
        |name: &str| parameters.iter().find(|it| it.name.contains(name)).unwrap().spec.to_string();
    assert_eq!(
        [spec("q_proj"), spec("k_proj"), spec("v_proj")],
        ["_,tp,fsdp", "_,_,fsdp", "_,_,fsdp"]
    );

    // Each device has a 128th of the matrices, but an 8th of k and v, and every scale.
    let (keys_and_values, scales) = (2 * 80 * 1024 * 8192, 161 * 8192);
    let stored = (70_553_706_496 - keys_and_values - scales) / 128 + keys_and_values / 8 + scales;
    assert_eq!(on_mesh(70, "fsdp=8,tp=16", "v5p:4x4x8").unwrap().memory.optimizer, 8 * stored);
    assert_fails(
        on_mesh(70, "fsdp=64,tp=3", "v5p:4x4x12"),
        &["k_proj", "8 heads", "tp=3", "nearest mesh"],
    );
}

#[test]
fn plans_fit_cover_the_batch_and_come_fastest_first() {
    for (billions, name) in [
        (8, "v5e:8x8"),
        (70, "h100:16x8"),
        (70, "v6e:16x16"),
        (70, "tpu7x:2x2x4"),
        (405, "v4:16x16x16"),
    ] {
        let topology: Topology = name.parse().unwrap();
        let plans = Workload::new(llama(billions), 4096, 1000).plan(&topology).unwrap();
        for plan in &plans {
            assert_eq!(plan.mesh.devices(), topology.devices());
            assert!(plan.memory.peak() < plan.memory.required());
            assert!(plan.memory.required() <= topology.device_bytes());
            let rows = plan.rows_per_device * plan.mesh.size(&["data", "fsdp"]);
            assert_eq!(plan.micro_batches, 1000usize.div_ceil(rows));
            assert!(plan.time.share_of_peak > 0.0 && plan.time.share_of_peak < 1.0);
            assert!(plan.time.seconds * 1.01 >= plans[0].time.seconds);
        }
    }
}

#[test]
fn collectives_move_what_the_arithmetic_says() {
    let plan = on_mesh(8, "data=2,fsdp=16,tp=4", "v5p:4x4x8").unwrap();
    let bytes = |name: &str| plan.time.collectives.iter().find(|it| it.name == name).unwrap().bytes;
    // Four turns. A device's quarter of each matrix comes in bfloat16, the layers' twice.
    let (layers, table) = (32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14_336), 128_256 * 4096);
    assert_eq!(bytes("all-gather of weights"), 4 * (2 * layers + table) / 4 * 2 * 15 / 16);
    assert_eq!(bytes("all-reduce of gradients"), plan.memory.optimizer / 2);
}

#[test]
fn slow_links_become_the_limit() {
    let limit = |link_gbps: u32| {
        let chip = format!("tflops=400,memory_gb=80,memory_gbps=3000,link_gbps={link_gbps}");
        let topology = Topology::of_chip(chip.parse().unwrap(), "8").unwrap();
        Workload::new(llama(8), 2048, 8).plan(&topology).unwrap()[0].time.limit
    };
    assert_eq!(limit(500), Limit::Compute);
    assert!(matches!(limit(1), Limit::Links(_)));
}

#[test]
fn what_does_not_fit_says_by_how_much_and_its_advice_works() {
    for job in [Job::Train, Job::Sample { prefill_rows: 8, prefill_tokens: 32 }] {
        let mut workload = Workload::new(llama(70), 4096, 512);
        workload.job = job;
        for small in ["v5p:2x2x1", "h100:1x2"] {
            let message = workload.plan(&small.parse().unwrap()).unwrap_err().to_string();
            let (problem, smallest) =
                message.split_once("the smallest topology that works is ").unwrap();
            assert!(problem.contains("bytes") && problem.contains("too few"), "{message}");
            assert!(workload.plan(&smallest.parse().unwrap()).is_ok(), "{message}");
        }
    }
    let mut too_wide = Workload::new(llama(405), 4096, 8);
    too_wide.job = Job::Sample { prefill_rows: 8, prefill_tokens: 32 };
    assert_fails(too_wide.plan(&"h100:1x8".parse().unwrap()), &["no host of h100 holds"]);
    for mesh in ["data=128", "fsdp=64"] {
        let message = on_mesh(70, mesh, "v5p:4x4x8").unwrap_err().to_string();
        let nearest = message.split_once("the nearest mesh that works is ").unwrap().1;
        assert!(on_mesh(70, nearest, "v5p:4x4x8").is_ok(), "{message}");
    }
    assert_fails(on_mesh(405, "fsdp=256", "v5e:16x16"), &["no slice of v5e is enough"]);
}

/// The values are those of the model that has no term for GPUs.
#[test]
fn what_is_particular_to_gpus_changes_no_tpus_prediction() {
    for (billions, mesh, topology, bytes) in [
        (8, "fsdp=16,tp=4", "v5e:8x8", 3_736_813_568),
        (70, "fsdp=32,tp=4", "v5p:4x4x8", 14_926_249_984),
        (70, "fsdp=128", "v5p:4x4x8", 22_104_801_280),
        (405, "fsdp=128,tp=4", "v5p:8x8x8", 25_671_507_968),
    ] {
        assert_eq!(on_mesh(billions, mesh, topology).unwrap().memory.peak(), bytes);
    }
    let [gpu, tpu] =
        ["h100:16x8", "v5p:4x4x8"].map(|it| on_mesh(70, "fsdp=128", it).unwrap().memory);
    assert_ne!(gpu.peak(), tpu.peak());
}

#[test]
fn a_collective_that_leaves_its_host_gets_only_the_networks_bandwidth() {
    let bandwidth = |mesh, name: &str| {
        let plan = on_mesh(8, mesh, "h100:4x8").unwrap();
        let found = plan.time.collectives.iter().find(|it| it.name == name).unwrap();
        found.bytes as f64 / found.seconds / 1e9
    };
    assert!((400.0..450.0).contains(&bandwidth("data=4,fsdp=8", "all-gather of weights")));
    assert!((45.0..50.0).contains(&bandwidth("data=4,fsdp=8", "all-reduce of gradients")));
    // Two members in each host, each with its own card.
    assert!((80.0..100.0).contains(&bandwidth("fsdp=8,tp=4", "all-gather of weights")));
}

#[test]
fn samplers_frozen_models_and_references_take_two_bytes_a_parameter() {
    let topology = "h100:1x8".parse().unwrap();
    let weights = |billions, change: &dyn Fn(&mut Workload)| {
        let mut workload = Workload::new(llama(billions), 4096, 32);
        workload.mesh = Some("tp=8".parse().unwrap());
        change(&mut workload);
        workload.plan(&topology).unwrap()[0].memory.weights as f64 / 1e9
    };
    let sampler = weights(70, &|it| it.job = Job::Sample { prefill_rows: 8, prefill_tokens: 32 });
    assert!((17.6..17.7).contains(&sampler), "{sampler}");
    let adapted = weights(70, &|it| it.adapter = Some(Adapter::new(1, &["q_proj"])));
    assert!((17.6..17.7).contains(&adapted), "{adapted}");
    let reference = weights(8, &|it| it.reference = true) - weights(8, &|_| {});
    assert!((2.0..2.02).contains(&reference), "{reference}");
}

#[test]
fn a_plan_says_what_it_needs_that_has_never_been_run() {
    let caveats = |job, billions, topology: &str| {
        let mut workload = Workload::new(llama(billions), 4096, 64);
        workload.job = job;
        workload.plan(&topology.parse().unwrap()).unwrap()[0].caveats.join(" ")
    };
    let one_host = caveats(Job::Train, 8, "h100:1x8");
    assert!(one_host.contains("run on a GPU") && !one_host.contains("hosts"), "{one_host}");
    assert!(caveats(Job::Train, 8, "h100:4x8").contains("collectives between 4 hosts"));
    assert!(caveats(Job::Train, 8, "v5p-32").contains("collectives between 4 hosts"));
    // Actors do not talk to each other, and a plan keeps each in one host if it can.
    let sample = Job::Sample { prefill_rows: 8, prefill_tokens: 32 };
    assert!(!caveats(sample, 70, "h100:4x8").contains("hosts"));
    assert!(caveats(sample, 405, "h100:4x8").contains("span hosts"));
}
