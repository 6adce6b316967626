//! Compares two forms of the kernel on the devices, forward and backward.

use super::{Attention, Visibility};
use crate::DType;
use crate::error::{Result, ensure};
use crate::hlo::Tensor;
use crate::pjrt::as_bytes;
use crate::random::Random;
use crate::shard::{Mesh, Spec};
use crate::spmd::{Devices, Layout, Program, ShardMap};

/// It takes queries, keys and values.
type Form<'f> = &'f dyn for<'g> Fn([Tensor<'g>; 3], Visibility<'g>) -> Tensor<'g>;

impl Attention {
    /// Fails unless this form runs on `devices` and agrees with the StableHLO one, for queries of
    /// `dtype` and `dims`.
    pub(crate) fn check(self, devices: &Devices, dtype: DType, dims: [usize; 5]) -> Result<()> {
        let twin: Form<'_> = &|heads, seen| Self::StableHlo.packed(heads, seen);
        compare(devices, dtype, dims, [&|heads, seen| self.packed(heads, seen), twin])
    }
}

/// Subtree ends and positions. The first row has an episode that nearly fills it. The second has a
/// long branch between a short prefix and another branch. Then come branches of every scale.
fn tries(rows: usize, tokens: usize, random: &mut Random) -> [Vec<u32>; 2] {
    let sixteenths = |count: usize| (tokens * count / 16) as u32;
    let mut positions = Vec::from_iter(0..sixteenths(15));
    positions.resize(tokens, 0);
    positions.extend((0..sixteenths(13)).chain(sixteenths(1)..sixteenths(2)));
    while positions.len() < rows * tokens {
        let room = tokens - positions.len() % tokens;
        let is_root = room == tokens || random.below(4) == 0;
        let before = positions.last().map_or(0, |&position| position as usize);
        let fork = if is_root { 0 } else { random.below(before + 1) as u32 };
        positions.extend(fork..=fork + (random.below(room) >> random.below(4)) as u32);
    }
    positions.truncate(rows * tokens);
    [positions.chunks(tokens).flat_map(subtree_ends).collect(), positions]
}

/// Those of a row of tries whose tokens have these `positions`.
pub(in crate::device_kernels) fn subtree_ends(positions: &[u32]) -> Vec<u32> {
    let mut ends = vec![positions.len() as u32; positions.len()];
    let mut path = Vec::new();
    for (place, &position) in positions.iter().enumerate() {
        path.drain(position as usize..).for_each(|closed: usize| ends[closed] = place as u32);
        path.push(place);
    }
    ends
}

/// It takes queries, keys, values, a cotangent and [`tries`]. For the result and each gradient, it
/// gives how far each token's are apart between the `forms`.
fn comparison(
    mesh: &Mesh,
    dtype: DType,
    dims: [usize; 5],
    forms: [Form<'_>; 2],
) -> Result<Program> {
    let (map, [rows, tokens, ..]) = (&ShardMap::new(mesh), dims);
    let inputs = map.inputs(&layouts(dims))?;
    let seen = Visibility { subtree_ends: inputs[4], positions: inputs[5], window: None };
    let axes = Vec::from_iter(mesh.axes().map(|it| it.0));
    let [found, expected] = forms.map(|form| {
        let attended =
            form([0, 1, 2].map(|at| inputs[at].convert(dtype)), seen).convert(DType::F32);
        [vec![attended], (attended * inputs[3]).total().gradients(&inputs[..3])].concat()
    });
    // Each token has a scale of its own: late ones average many values, and are small.
    for (&found, &expected) in found.iter().zip(&expected) {
        let by_token = [rows * tokens, found.shape().elements() / rows / tokens];
        let [own, error] =
            [expected, found - expected].map(|it| (it * it).reshape(&by_token).sum(&[1]));
        let scale = own + own.total() / (rows * tokens) as f64;
        // The worst of all devices, so that the processes of a pod come to one verdict.
        let (share, most) = ((error / scale).sqrt(), error.constant(f64::INFINITY));
        map.output(map.all_max(share.at_most(most).select(share, most), &axes), Spec::default());
    }
    Ok(map.program())
}

fn layouts(dims @ [rows, tokens, kv_heads, _, size]: [usize; 5]) -> Vec<Layout> {
    let of_keys = [rows, tokens, kv_heads, size];
    let floats =
        [&dims[..], &of_keys, &of_keys, &dims].map(|it| Layout::replicated(DType::F32, it));
    [&floats[..], &vec![Layout::replicated(DType::U32, &[rows, tokens]); 2]].concat()
}

fn compare(devices: &Devices, dtype: DType, dims: [usize; 5], forms: [Form<'_>; 2]) -> Result<()> {
    let program = devices.compile(&comparison(devices.mesh(), dtype, dims, forms)?)?;
    let (layouts, mut arrays, mut random) = (layouts(dims), Vec::new(), Random::new(1));
    for layout in &layouts[..4] {
        let values = Vec::from_iter((0..layout.shape().elements()).map(|_| random.normal() as f32));
        arrays.push(devices.scatter(layout, as_bytes(&values))?);
    }
    for column in tries(dims[0], dims[1], &mut random) {
        arrays.push(devices.scatter(&layouts[4], as_bytes(&column))?);
    }
    let errors = program.run(arrays.iter().map(|it| it.lend()).collect())?.0;
    let allowed = if dtype == DType::F32 { 1e-3 } else { 0.05 };
    for (name, errors) in
        ["result", "queries' gradient", "keys' gradient", "values' gradient"].iter().zip(errors)
    {
        for (token, error) in errors.to_vec::<f32>()?.into_iter().enumerate() {
            ensure!(error <= allowed, "its {name} differs at token {token}, by a share of {error}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::ops::Range;
    use std::process::{Command, Stdio};

    use super::super::whole_rows;
    use super::*;
    use crate::spmd::DeviceSettings;

    const TILED: Form<'_> = &|heads, seen| Attention::StableHlo.packed(heads, seen);

    /// Neither a whole number of tiles nor within one.
    const WINDOW: usize = 150;

    fn sliding(seen: Visibility<'_>, window: usize) -> Visibility<'_> {
        Visibility { window: Some(seen.positions.constant(window as f64)), ..seen }
    }

    const WHOLE_SLIDING: Form<'_> = &|heads, seen| whole_rows(heads, sliding(seen, WINDOW));

    #[test]
    fn tiles_agree_with_whole_rows() {
        let devices = DeviceSettings::default().open().unwrap();
        for (dtype, dims) in [
            (DType::F32, [3, 384, 2, 3, 8]),
            (DType::F32, [3, 301, 1, 1, 4]),
            (DType::Bf16, [2, 515, 2, 2, 16]),
        ] {
            compare(&devices, dtype, dims, [TILED, &whole_rows]).unwrap();
        }
        let tiled: Form<'_> = &|heads, seen| TILED(heads, sliding(seen, WINDOW));
        compare(&devices, DType::F32, [6, 600, 1, 2, 4], [tiled, WHOLE_SLIDING]).unwrap();
    }

    #[test]
    fn the_comparison_sees_a_wrong_mask_a_wrong_gradient_and_one_wrong_device() {
        let mesh = "data=2,tp=2".to_owned();
        let devices = DeviceSettings { mesh, ..DeviceSettings::default() }.open().unwrap();
        let undefined: Form<'_> = &|heads, seen| {
            let (attended, graph) = (TILED(heads, seen), seen.positions.graph());
            let is_last = graph.partition_id().equals(graph.scalar(DType::U32, 3.0));
            is_last.select(attended.constant(f64::NAN), attended)
        };
        let short: Form<'_> = &|heads, seen| TILED(heads, sliding(seen, 300));
        let still: Form<'_> =
            &|[queries, keys, values], seen| TILED([queries, keys.stop_gradient(), values], seen);
        for (wrong, name) in [
            (short, "its result differs"),
            (undefined, "its result differs"),
            (still, "its keys' gradient differs"),
        ] {
            let error =
                compare(&devices, DType::Bf16, [2, 384, 1, 2, 8], [wrong, TILED]).unwrap_err();
            assert!(error.to_string().contains(name), "{error}");
        }
    }

    /// No TPU runs this: the script reads the kernels' text, and does what each operation says.
    #[test]
    #[ignore = "needs Python with JAX"]
    fn outside_the_mosaic_text_computes_attention_when_interpreted() {
        interpret([&|heads, seen| Attention::Mosaic.packed(heads, seen), &whole_rows]);
        interpret([
            &|heads, it| Attention::Mosaic.packed(heads, sliding(it, WINDOW)),
            WHOLE_SLIDING,
        ]);
    }

    fn interpret(forms: [Form<'_>; 2]) {
        let python =
            Command::new("scripts/python.sh").arg("jax").stderr(Stdio::inherit()).output().unwrap();
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let program = comparison(&Mesh::default(), DType::F32, [3, 400, 2, 2, 8], forms).unwrap();
        file.write_all(program.text().as_bytes()).unwrap();
        let mut script = Command::new(String::from_utf8(python.stdout).unwrap().trim());
        let output = script
            .arg("tests/device/interpret_mosaic.py")
            .arg(file.path())
            .arg(serde_json::to_string(&tries(3, 400, &mut Random::new(1))).unwrap())
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        let errors: [f32; 4] = serde_json::from_slice(&output.stdout).unwrap();
        assert!(errors.iter().all(|&it| it < 1e-4), "{errors:?}");
    }

    /// A tile that was computed and then masked would still spread a NaN.
    #[test]
    fn tiles_of_other_tries_and_branches_of_the_future_and_past_a_window_are_skipped() {
        // Two episodes of two tiles each.
        assert_spread(&[0..256, 0..256], None, 128..256);
        // The last two tiles see the first, and not the branch that lies between.
        assert_spread(&[0..256, 100..356], None, 128..256);
        // One episode, in which the third tile still sees the second, and the fourth does not.
        assert_spread(&[0..384, 384..512], Some(129), 128..384);
        // Nor does an episode that begins in the fourth tile make it look further back.
        assert_spread(&[0..400, 0..112], Some(129), 128..384);
        // The window counts positions: a branch in the fourth tile sees the second again.
        assert_spread(&[0..400, 200..312], Some(129), 128..512);
    }

    /// The second tile's values are not numbers, and only the results in `spread` show it.
    fn assert_spread(branches: &[Range<u32>], window: Option<usize>, spread: Range<usize>) {
        let devices = DeviceSettings::default().open().unwrap();
        let map = ShardMap::new(devices.mesh());
        let row = |dtype, value: &dyn Fn(usize) -> f64| {
            map.graph().vector(dtype, &Vec::from_iter((0..512).map(value))).unsqueeze(0)
        };
        let positions = Vec::from_iter(branches.iter().cloned().flatten());
        let [subtree_ends, positions] = [subtree_ends(&positions), positions]
            .map(|column| row(DType::U32, &|at| column[at].into()));
        let window = window.map(|tokens| positions.constant(tokens as f64));
        let values = row(DType::F32, &|at| if at / 128 == 1 { f64::NAN } else { 1.0 });
        let values = values.reshape(&[1, 512, 1, 1]);
        let queries = values.full_like(1.0).unsqueeze(4);
        let seen = Visibility { subtree_ends, positions, window };
        let attended = TILED([queries, values.full_like(1.0), values], seen);
        map.output(attended, Spec::default());
        map.output(attended.total().gradients(&[queries])[0], Spec::default());
        for output in devices.compile(&map.program()).unwrap().run(Vec::new()).unwrap().0 {
            let numbers = output.to_vec::<f32>().unwrap();
            assert!(numbers.iter().enumerate().all(|(at, it)| it.is_nan() == spread.contains(&at)));
        }
    }
}
