//! Scattering, gathering and collectives.

use keepfed::DType;
use keepfed::hlo::Tensor;
use keepfed::pjrt::as_bytes;
use keepfed::spmd::{Layout, ShardMap};

use crate::devices;
use crate::support::{assert_fails, wait_for};

#[test]
fn an_array_comes_back_from_any_split() {
    let (devices, values) = (devices("x=2,y=3"), Vec::from_iter(0..6 * 12 * 5u32));
    for spec in ["", "x", "_,y", "y,x", "x+y", "_,y+x,_"] {
        let layout = Layout::new(DType::U32, &[6, 12, 5], spec.parse().unwrap());
        let array = devices.scatter(&layout, as_bytes(&values)).unwrap();
        assert_eq!(array.to_vec::<u32>().unwrap(), values, "{spec}");
        assert_fails(array.to_vec::<f32>(), &["does not hold F32"]);
    }
    let uneven = Layout::new(DType::U32, &[6, 12, 5], "_,_,x".parse().unwrap());
    assert_fails(devices.scatter(&uneven, as_bytes(&values)), &["dimension 2", "x=2"]);
}

/// Every device's result, in the mesh's order, when device `d` holds `[2d, 2d + 1]`.
fn on_each_device(body: impl for<'g> Fn(&'g ShardMap, Tensor<'g>) -> Tensor<'g>) -> Vec<u32> {
    let (devices, layout) =
        (devices("x=2,y=2"), Layout::new(DType::U32, &[8], "x+y".parse().unwrap()));
    let map = ShardMap::new(devices.mesh());
    map.output(body(&map, map.input(&layout).unwrap()), layout.spec().clone());
    let array = devices.scatter(&layout, as_bytes(&Vec::from_iter(0..8u32))).unwrap();
    devices.compile(&map.program()).unwrap().run(vec![array.lend()]).unwrap().0[0].to_vec().unwrap()
}

#[test]
fn collectives_act_along_their_axes() {
    assert_eq!(on_each_device(|map, it| map.all_sum(it, &["x"])), [4, 6, 8, 10, 4, 6, 8, 10]);
    assert_eq!(on_each_device(|map, it| map.all_max(it, &["y"])), [2, 3, 2, 3, 6, 7, 6, 7]);
    assert_eq!(on_each_device(|map, it| map.reduce_scatter(it, &["y"], 0)), [2, 4, 10, 12]);
    let gathered = on_each_device(|map, it| map.all_gather(it, &["y", "x"], 0));
    assert_eq!(gathered, [0, 1, 4, 5, 2, 3, 6, 7].repeat(4), "the first axis is the slowest");
    let place =
        on_each_device(|map, _| (map.axis_index("x") * 10.0 + map.axis_index("y")).reshape(&[1]));
    assert_eq!(place, [0, 1, 10, 11]);
}

/// The product is large enough for the plugin to queue it, and the devices are as many as its threads.
#[test]
fn threads_can_launch_far_ahead_of_the_devices() {
    const SIDE: usize = 256;
    let launch = || {
        let devices = devices("x=8");
        let layout = Layout::replicated(DType::F32, &[SIDE, SIDE]);
        let map = ShardMap::new(devices.mesh());
        let matrix = map.input(&layout).unwrap();
        let square = matrix.dot(matrix, "ij,jk->ik");
        map.output(map.all_sum(square, &["x"]), layout.spec().clone());
        let program = devices.compile(&map.program()).unwrap();
        let ones = devices.scatter(&layout, as_bytes(&vec![1f32; SIDE * SIDE])).unwrap();
        let run_ahead = || {
            let last = (0..40).fold(Vec::new(), |_, _| program.run(vec![ones.lend()]).unwrap().0);
            assert!(last[0].to_vec::<f32>().unwrap().iter().all(|&it| it == 8.0 * SIDE as f32));
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(run_ahead)));
    };
    let launching = std::thread::spawn(launch);
    wait_for("the executions to end", || launching.is_finished().then_some(()));
    launching.join().unwrap();
}

#[test]
fn collectives_of_executions_that_overlap_do_not_meet() {
    let sum_often = |term: u32| {
        let (devices, layout) = (devices("x=4"), Layout::replicated(DType::U32, &[]));
        let map = ShardMap::new(devices.mesh());
        map.output(map.all_sum(map.input(&layout).unwrap(), &["x"]), layout.spec().clone());
        let program = devices.compile(&map.program()).unwrap();
        let array = devices.scatter(&layout, as_bytes(&[term])).unwrap();
        for _ in 0..2000 {
            let sums = program.run(vec![array.lend()]).unwrap().0;
            assert_eq!(sums[0].to_vec::<u32>().unwrap(), [4 * term]);
        }
    };
    std::thread::scope(|scope| {
        for term in 1..=3 {
            scope.spawn(move || sum_often(term));
        }
    });
}
