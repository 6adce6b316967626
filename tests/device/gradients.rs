//! Each gradient rule against central differences, in double precision.

use keepfed::DType;
use keepfed::hlo::{Keep, Tensor};
use keepfed::pjrt::as_bytes;
use keepfed::shard::Spec;
use keepfed::spmd::{Layout, ShardMap};

use crate::devices;

/// Each device holds its own inputs of `shapes`. The scalar is a weighted sum of all outputs.
fn check_on(
    mesh: &str,
    step: f64,
    shapes: &[&[usize]],
    function: impl for<'g> Fn(&'g ShardMap, &[Tensor<'g>]) -> Tensor<'g>,
) {
    let devices = devices(mesh);
    let (map, count) = (&ShardMap::new(devices.mesh()), devices.mesh().devices());
    let axes: Vec<_> = devices.mesh().axes().map(|(name, _)| name).collect();
    let sizes: Vec<usize> = shapes.iter().map(|dims| dims.iter().product()).collect();
    let total: usize = sizes.iter().sum();
    let layout = Layout::new(DType::F64, &[count * total], Spec::new(&[&axes]));

    // The inputs are cut from one vector, so that one gradient covers them all.
    let (flat, mut end) = (map.input(&layout).unwrap(), 0);
    let mut cut = |(dims, size): (&&[usize], &usize)| {
        end += size;
        flat.slice(0, end - size..end).reshape(dims)
    };
    let output = function(map, &shapes.iter().zip(&sizes).map(&mut cut).collect::<Vec<_>>());
    let place = axes.iter().fold(output.constant(0.0), |place, axis| {
        place * 3.0 + map.axis_index(axis).convert(DType::F64)
    });
    let numbers = map.graph().iota(DType::F64, &[output.shape().elements()], 0);
    let scalar = (output * ((numbers + place).sin() + 1.5).reshape(&output.dims())).total();
    map.output(map.all_sum(scalar, &axes), Spec::default());
    map.output(scalar.gradients(&[flat])[0], layout.spec().clone());

    let program = devices.compile(&map.program()).unwrap();
    let run = |point: &[f64], output: usize| {
        let point = devices.scatter(&layout, as_bytes(point)).unwrap();
        program.run(vec![point.lend()]).unwrap().0[output].to_vec::<f64>().unwrap()
    };
    // Positive, and all different.
    let point: Vec<_> = (1..=count * total).map(|at| 0.3 + (at as f64 * 0.618).fract()).collect();
    let gradient = run(&point, 1);
    assert!(gradient.iter().any(|&it| it != 0.0));
    for (at, found) in gradient.into_iter().enumerate() {
        let [above, below] = [step, -step].map(|step| {
            let mut moved = point.clone();
            moved[at] += step;
            run(&moved, 0)[0]
        });
        let expected = (above - below) / (2.0 * step);
        assert!(
            (found - expected).abs() < step * (1.0 + expected.abs()),
            "{at}: {found}, not {expected}"
        );
    }
}

macro_rules! rules {
    ($($name:ident($mesh:literal, $($shape:expr),+) |$map:pat_param, $inputs:ident| $body:expr;)*) => {$(
        #[test]
        fn $name() {
            check_on($mesh, 1e-6, &[$(&$shape),+], |$map, $inputs| $body);
        }
    )*};
}

rules! {
    exp("", [3]) |_, x| x[0].exp();
    log("", [3]) |_, x| x[0].log();
    log1p("", [3]) |_, x| x[0].log1p();
    sqrt("", [3]) |_, x| x[0].sqrt();
    rsqrt("", [3]) |_, x| x[0].rsqrt();
    sigmoid("", [3]) |_, x| x[0].sigmoid();
    tanh("", [3]) |_, x| x[0].tanh();
    relu("", [6]) |_, x| (x[0] - 0.8).relu();
    log_softmax("", [2, 4]) |_, x| x[0].log_softmax();
    convolve("", [2, 3, 4, 2], [3, 3, 2, 3]) |_, x| x[0].convolve(x[1]);
    sin("", [3]) |_, x| x[0].sin();
    cos("", [3]) |_, x| x[0].cos();
    negate("", [3]) |_, x| -x[0];
    add("", [2, 3], [3]) |_, x| x[0] + x[1];
    subtract("", [2, 1], [3]) |_, x| x[0] - x[1];
    multiply("", [2, 3], [2, 1]) |_, x| x[0] * x[1] * x[0];
    divide("", [2, 3], []) |_, x| x[0] / x[1];
    minimum("", [6], [6]) |_, x| x[0].minimum(x[1]);
    select("", [6], [6]) |_, x| x[0].at_most(x[1]).select(x[0] * 2.0, x[1]);
    reshape("", [2, 3]) |_, x| x[0].reshape(&[3, 2]).unsqueeze(1);
    broadcast("", [3, 1]) |_, x| x[0].broadcast(&[2, 3, 4]);
    transpose("", [2, 3, 4]) |_, x| x[0].transpose(&[1, 2, 0]);
    slice("", [2, 5]) |_, x| x[0].slice(1, 1..3) * x[0].slice(1, 3..5);
    concatenate("", [2, 1], [2, 3]) |_, x| Tensor::concatenate(&[x[0], x[1], x[0]], 1);
    stack("", [2, 1], [3]) |_, x| Tensor::stack([x[0], x[1]]);
    sum("", [2, 3, 4]) |_, x| x[0].sum(&[0, 2]) * x[0].total();
    matrix_product("", [2, 3], [4, 3]) |_, x| x[0].dot(x[1], "ti,oi->to");
    batched_product("", [2, 3, 2, 2], [2, 2, 4, 2]) |_, x| x[0].dot(x[1], "rtkd,rksd->rkst");
    maximum("", [2, 3], [3]) |_, x| x[0].maximum(x[1]);
    softmax("", [2, 4]) |_, x| x[0].softmax();
    take_with_repeats("", [4, 2]) |map, x| {
        x[0].take(map.graph().vector(DType::U32, &[3.0, 0.0, 3.0]).unsqueeze(1))
    };
    take_in_two_dimensions("", [2, 3, 2]) |map, x| {
        x[0].take(map.graph().vector(DType::U32, &[1.0, 2.0, 0.0, 1.0]).reshape(&[2, 2]))
    };
    loop_that_keeps_products("", [2], [3, 2, 2], [2]) |map, x| layers(map, x, Keep::Products);
    loop_that_recomputes("", [2], [3, 2, 2], [2]) |map, x| layers(map, x, Keep::Nothing);
    loop_in_a_loop("", [2], [2, 3, 2, 2], [2]) |map, x| {
        map.graph().scan(&x[..1], &x[1..2], Keep::Products, |carried, slices| {
            vec![layers(map, &[carried[0], slices[0], x[2]], Keep::Nothing)]
        })[0]
    };
    all_gather("x=2,y=2", [2, 2]) |map, x| map.all_gather(x[0], &["x"], 1).sin();
    all_gather_over_two_axes("x=2,y=2", [2]) |map, x| map.all_gather(x[0], &["y", "x"], 0).sin();
    reduce_scatter("x=2,y=2", [2, 4]) |map, x| map.reduce_scatter(x[0], &["y"], 1).sin();
    all_to_all("x=2,y=2", [4, 3]) |map, x| map.all_to_all(x[0], &["x"], 0, 1).sin();
    all_sum("x=2,y=2", [3]) |map, x| map.all_sum(x[0], &["x"]).sin();
    collectives_in_a_loop("x=2", [2], [3, 4]) |map, x| {
        map.graph().scan(&x[..1], &x[1..], Keep::Products, |carried, slices| {
            let whole = (map.all_gather(carried[0], &["x"], 0) * slices[0]).sin();
            vec![map.reduce_scatter(whole, &["x"], 0)]
        })[0]
    };
}

/// Two carried values, a stack, and a value from outside the loop.
fn layers<'g>(map: &'g ShardMap, x: &[Tensor<'g>], keep: Keep) -> Tensor<'g> {
    let last = map.graph().scan(&[x[0], x[2]], &x[1..2], keep, |carried, slices| {
        let next = (slices[0].dot(carried[0], "oi,i->o") * x[2]).sin();
        vec![next, carried[1] + next * carried[0]]
    });
    last[0] * last[1]
}

#[test]
fn a_tied_parameter_gets_one_step_by_the_sum_of_its_gradients() {
    let devices = devices("");
    let map = ShardMap::new(devices.mesh());
    let weight = map.graph().scalar(DType::F64, 0.0);
    let gradient = (weight * 1.0 + weight * 2.0).gradients(&[weight])[0];
    map.output(weight - gradient * 0.1, Spec::default());
    let stepped = devices.compile(&map.program()).unwrap().run(Vec::new()).unwrap().0;
    assert!((stepped[0].to_vec::<f64>().unwrap()[0] + 0.3).abs() < 1e-12);
}

#[test]
fn convert() {
    check_on("", 1e-2, &[&[3]], |_, x| x[0].convert(DType::F32).sin().convert(DType::F64));
}

#[test]
#[should_panic(expected = ", not ")]
fn the_check_sees_a_gradient_that_is_stopped() {
    check_on("", 1e-6, &[&[3]], |_, x| x[0] * x[0].stop_gradient());
}
