//! Packed rows on the devices.

use super::transformer::{Heads, Transformer};
use crate::DType;
use crate::device_kernels::{Attention, Likelihood, Visibility};
use crate::error::Result;
use crate::hlo::{Keep, Tensor};
use crate::pack::{Buckets, Options, Rows};
use crate::pjrt::as_bytes;
use crate::shard::{DATA, FSDP, Mesh, Spec, TransformerShape};
use crate::spmd::Layout;

/// The axes that share out a batch's rows.
pub(crate) const ROW_AXES: [&str; 2] = [DATA, FSDP];

/// Tokens, targets, segments, positions and subtree ends.
pub(crate) const TOKEN_COLUMNS: usize = 5;

/// The packer's settings for a model of `shape` on `mesh`.
pub(crate) fn options(buckets: Buckets, shape: &TransformerShape, mesh: &Mesh) -> Options {
    let mut options = Options::new(buckets);
    options.devices = mesh.size(&ROW_AXES);
    options.micro_batch = crate::pack::MicroBatch::Rows(options.devices);
    // A token costs one product per parameter, and two per query element and visible position.
    let per_position = 2 * shape.layers * shape.heads * shape.head_size;
    options.attention_parity = Some((shape.parameter_count() as usize / per_position).max(1));
    options
}

/// One per-token column, whose last two `dims` are rows and tokens.
pub(crate) fn column(dtype: DType, dims: &[usize]) -> Layout {
    let mut spec: Vec<&[&str]> = vec![&[]; dims.len() - 2];
    spec.push(&ROW_AXES);
    Layout::new(dtype, dims, Spec::new(&spec))
}

/// Hands `take` each token column of `rows`.
pub(crate) fn token_columns<'e, T>(
    rows: &Rows<'_>,
    episode: impl Fn(usize) -> &'e [u32] + Copy,
    take: impl Fn(&[u8]) -> Result<T>,
) -> Result<Vec<T>> {
    let mut ids = vec![0; rows.elements()];
    let mut column = |write: &dyn Fn(&mut [u32]) -> Result<()>| {
        write(&mut ids)?;
        take(as_bytes(&ids))
    };
    Ok(vec![
        column(&|ids| rows.write_tokens(ids, 0, episode))?,
        column(&|ids| rows.write_targets(ids, 0, episode))?,
        column(&|ids| rows.write_segments(ids))?,
        column(&|ids| rows.write_positions(ids))?,
        column(&|ids| rows.write_subtree_ends(ids))?,
    ])
}

/// How the model goes over packed rows.
#[derive(Clone, Copy)]
pub(crate) struct Pass {
    pub(crate) temperature: f64,
    pub(crate) keep: Keep,
    pub(crate) attention: Attention,
}

impl Pass {
    /// The last layer's output, and the targets' likelihood wherever `counts` is true.
    pub(crate) fn predict<'g>(
        self,
        model: &Transformer<'_, 'g>,
        columns: &[Tensor<'g>],
        counts: Tensor<'g>,
    ) -> (Tensor<'g>, Likelihood<'g>) {
        let [tokens, targets, _, positions, subtree_ends] =
            columns[..TOKEN_COLUMNS].try_into().expect("the token columns");
        let is_real = is_real(columns);
        let rotations = model.rotations(positions);
        let first = model.embed(tokens, is_real);
        let attend = |Heads { queries, keys, values, window }| {
            let visibility = Visibility { subtree_ends, positions, window };
            self.attention.packed([queries, keys, values], visibility)
        };
        let graph = model.map.graph();
        let stream = graph.scan(&[first], &model.stacks, self.keep, |carried, slices| {
            vec![model.layer(carried[0], slices, rotations, attend)]
        })[0];
        let [hidden, table] = model.logit_factors(stream);
        let inputs = [hidden, table, targets, counts];
        (stream, Likelihood::new(model.map, inputs, model.factors(), self.temperature))
    }
}

/// For each place, the number in its row of the sequence whose loss it may carry.
pub(crate) fn segments<'g>(columns: &[Tensor<'g>]) -> Tensor<'g> {
    columns[2]
}

/// Which tokens are not padding.
pub(crate) fn is_real<'g>(columns: &[Tensor<'g>]) -> Tensor<'g> {
    segments(columns).constant(1.0).at_most(segments(columns))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device_kernels::testing::assert_near;
    use crate::model::weights::layouts;
    use crate::model::{Architecture, Precision, Weights};
    use crate::spmd::{Array, DeviceSettings, ShardMap};

    /// Through the loop over layers, whose matrices the kernel reads in their stacks, and padding.
    #[test]
    fn the_hosts_products_give_the_gradients_that_xlas_do() {
        let wide = TransformerShape { hidden: 256, head_size: 32, ..Default::default() };
        let architecture =
            Architecture::new(&TransformerShape { heads: 8, kv_heads: 4, ..wide }).unwrap();
        let devices = DeviceSettings::default().open().unwrap();
        let weights = Weights::random(&devices, &architecture, 1).unwrap();
        let parameters = architecture.shape().parameters(devices.mesh()).unwrap();
        let gradients = |map: ShardMap, keep| {
            let inputs = map.inputs(&layouts(&parameters)).unwrap();
            let entries: [fn(usize) -> usize; TOKEN_COLUMNS] = [
                |at| at * 7 % 13,
                |at| at * 5 % 11,
                |at| (1 + at / 170) % 3,
                |at| if at < 340 { at % 170 } else { 0 },
                |at| if at < 340 { (at + 1).next_multiple_of(170) } else { at + 1 },
            ];
            let columns = entries.map(|entry| {
                let entries = Vec::from_iter((0..384).map(|at| entry(at) as f64));
                map.graph().vector(DType::U32, &entries).unsqueeze(0)
            });
            let model = Transformer::new(&map, &architecture, Precision::Float32, &inputs);
            let pass = Pass { temperature: 1.0, keep, attention: Attention::StableHlo };
            let loss = pass.predict(&model, &columns, is_real(&columns)).1.log_probability.total();
            loss.gradients(&inputs).into_iter().for_each(|it| map.output(it, Spec::default()));
            let program = map.program();
            assert_eq!(program.text().contains("keepfed_product"), map.graph().has_host_kernels);
            let arguments = weights.arrays().map(Array::lend).collect();
            devices.compile(&program).unwrap().run(arguments).unwrap().0
        };
        let expected = gradients(ShardMap::new(devices.mesh()), Keep::Products);
        for keep in [Keep::Products, Keep::Nothing] {
            let found = gradients(ShardMap::for_devices(&devices), keep);
            assert_near(&found, &expected, 1e-4, &format!("{keep:?}"));
        }
    }
}
