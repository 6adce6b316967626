//! Four processes, each with one host's chips of a TPU slice. CPU devices hold their shards, and
//! nothing that needs a collective runs.

use std::process::Command;

use super::*;
use crate::DType;
use crate::model::feed::StepProgram;
use crate::model::step::State;
use crate::model::weights::total_bytes;
use crate::model::{Architecture, Precision, Weights, packed};
use crate::pjrt::{Device, Target, as_bytes};
use crate::run::checkpoint::write_shards;
use crate::run::link::tests::server;
use crate::run::publisher::{Newest, WeightSet};
use crate::shard::Spec;
use crate::spmd::ShardMap;

const SLICE: &str = "v5e:4x4";
const MESH: &str = "data=2,fsdp=4,tp=2";
const MODEL: &str = "tests/data/reference/untied";
const ROLE: &str = "KEEPFED_TEST_POD";

#[test]
#[ignore = "needs a server"]
fn outside_each_host_of_a_described_slice_gets_and_saves_only_its_own() {
    check_hosts("outside_each_host_of_a_described_slice", described_slice);
}

#[test]
#[ignore = "needs a server and libtpu"]
fn tpu_each_host_of_a_slice_gets_and_saves_only_its_own() {
    crate::pjrt::plugins::locate(Some("tpu")).unwrap();
    check_hosts("tpu_each_host_of_a_slice", || {
        std::mem::take(&mut Target::tpu(SLICE, false).unwrap().devices)
    });
}

/// [`SLICE`], with a square of four chips on each host.
fn described_slice() -> Vec<Device> {
    let chip = |id: usize| {
        let [x, y] = [id % 4, id / 4];
        let process = y / 2 * 2 + x / 2;
        Device::at(vec![x, y, 0, 0], "TPU v5 lite", id as i32, process as i32)
    };
    (0..16).map(chip).collect()
}

/// Runs `test` again in a process for each host, which is where `slice` is called.
fn check_hosts(test: &str, slice: fn() -> Vec<Device>) {
    if let Ok(role) = std::env::var(ROLE) {
        let (process, url, folder): (usize, String, PathBuf) = serde_json::from_str(&role).unwrap();
        return host(process, &url, &folder, slice);
    }
    let server = server::Server::start("");
    let folder = tempfile::tempdir().unwrap();
    let hosts = [3, 0, 2, 1].map(|process| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", test]).envs(crate::pjrt::compiler_variables());
        let role = serde_json::json!((process, server.url(), folder.path()));
        command.env(ROLE, role.to_string()).spawn().unwrap()
    });
    assert!(hosts.map(|mut host| host.wait().unwrap().success()) == [true; 4]);
    let whole = DeviceSettings { mesh: MESH.into(), ..Default::default() }.open().unwrap();
    let (state, parameters) = load(&whole);
    fs::create_dir(folder.path().join("whole")).unwrap();
    write_shards(&folder.path().join("whole"), &state, &parameters).unwrap();
    let [together, alone] =
        ["", "whole"].map(|it| fs::read(folder.path().join(it).join("model.safetensors")).unwrap());
    assert!(together == alone);
    let layouts = Precision::Bfloat16.layouts(&parameters);
    let mut expected = vec![0; total_bytes(&layouts)];
    state.weights.gather(&layouts, &mut expected).unwrap();
    assert!(fs::read(folder.path().join("published")).unwrap() == expected);
}

fn load(devices: &Devices) -> (State, Vec<crate::shard::Parameter>) {
    let architecture = Architecture::read(Path::new(MODEL)).unwrap();
    let parameters = architecture.parameters(devices.mesh()).unwrap().trained;
    let weights = Weights::load(devices, &architecture, Path::new(MODEL)).unwrap();
    (State::new(devices, &parameters, weights).unwrap(), parameters)
}

fn host(process: usize, url: &str, folder: &Path, slice: fn() -> Vec<Device>) {
    let settings = RunSettings {
        pod: PodSettings { processes: 4, process, timeout_seconds: 20.0 },
        remote: RemoteSettings { url: url.into(), ..Default::default() },
        run_dir: folder.into(),
        ..RunSettings::default()
    };
    let pod = match process {
        0 => Pod::lead(&settings, None, |_| {}).unwrap().unwrap(),
        _ => Pod::join(&settings, |_| {}).map(|(pod, _)| pod).unwrap(),
    };
    let own = format!("topology/{process}");
    let next = (process + 1) % 4;
    let value = [0, process as u8, 0];
    let found = pod.key_values().rehearse((&own, &value), &format!("topology/{next}"), 60_000);
    assert_eq!(found, [(); 2].map(|()| Ok(vec![0, next as u8, 0])));
    // DEADLINE_EXCEEDED, and NOT_FOUND.
    assert_eq!(pod.key_values().rehearse((&own, &[]), "absent", 10), [Err(4), Err(5)]);

    let device = DeviceSettings { mesh: MESH.into(), ..Default::default() };
    let mesh = device.model_mesh().unwrap();
    let part = Part::new(&mesh, &slice(), |chip| chip.process() == process as i32).unwrap();
    let held = part.held.clone();
    assert_eq!(held.len(), 4);
    let devices =
        Devices::of_part(device.client(16).unwrap(), mesh.clone(), (0..4).collect(), part);
    pod.introduce(&devices, &()).unwrap();

    // Two buckets. Their programs are only told apart here, since none could run on a part.
    let programs = [8, 16].map(|length| {
        let map = ShardMap::new(&mesh);
        let column = packed::column(DType::U32, &[1, 8, length]);
        map.output(map.input(&column).unwrap().total(), Spec::default());
        StepProgram::new(&devices, &map.program(), (1, &[column]), None).unwrap()
    });
    for (version, bucket) in (0..).zip([1, 0, 1]) {
        let row = |row: usize| vec![100 * version as u32 + row as u32; 8 << bucket];
        if process == 0 {
            let rows = as_bytes(&(0..8).flat_map(row).collect::<Vec<_>>()).to_vec();
            pod.order_step(version, &programs[bucket].feed(&[[0.0; 3]], 1, vec![rows]), false)
                .unwrap();
            continue;
        }
        let (PodOrder::Step { version: told, program, .. }, cut) = pod.next_order().unwrap() else {
            panic!("a step")
        };
        assert_eq!((told, program), (version, programs[bucket].fingerprint));
        // Row-major with `tp` last, so places 2n and 2n + 1 share row n.
        let mut rows = Vec::from_iter(held.iter().map(|place| place / 2));
        rows.dedup();
        assert_eq!(&cut[16..], as_bytes(&rows.into_iter().flat_map(row).collect::<Vec<_>>()));
        programs[bucket].upload_cut(&cut).unwrap();
    }

    let (state, parameters) = load(&devices);
    let layouts = Precision::Bfloat16.layouts(&parameters);
    let mut own_bytes = 0;
    let count = |_, run: &[u8]| {
        own_bytes += run.len();
        Ok(())
    };
    state.weights.visit(&layouts, count).unwrap();
    assert!(own_bytes < total_bytes(&layouts) * 6 / 10);
    write_shards(folder, &state, &parameters).unwrap();

    // Steps up to version 3 have been ordered. The leader names version 1, which process 2 is past.
    let version = |number| WeightSet { number, ..WeightSet::of(&state) };
    let newest = Newest::new(version(if process == 2 { 2 } else { 1 }));
    if process > 0 {
        for expected in [1, 3] {
            let round = pod.state.orders.load(Relaxed);
            let (PodOrder::Publish { version: named }, _) = pod.next_order().unwrap() else {
                panic!("a round")
            };
            assert_eq!(named, expected);
            let claim = newest.claim(named);
            // What has been claimed is kept, however far the steps go on.
            (3..=5).filter(|_| named == 3).for_each(|number| newest.replace(version(number)));
            pod.contribute(round, claim, &layouts).unwrap();
        }
        return;
    }
    let agreed = pod.agree(version(1), &Newest::new(version(3)), &layouts).unwrap().unwrap();
    let mut published = vec![0; total_bytes(&layouts)];
    assert_eq!(agreed.number, 3);
    pod.take_shards(3, &mut published).unwrap();
    assert_eq!(fs::read_dir(folder.join(SHARDS)).unwrap().count(), 0);
    fs::write(folder.join("published"), published).unwrap();

    // A plugin that waits for a peer without end learns that it has gone.
    let gone = (pod.key_values().get)("absent", Duration::MAX).unwrap_err();
    assert!(gone.to_string().contains("of the pod has ended"), "{gone}");
}
