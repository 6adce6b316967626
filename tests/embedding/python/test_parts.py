import keepfed
import numpy as np
import pytest


def test_columns_line_up():
    packer, episodes = keepfed.Packer([6], drop_overlong=True), [[11, 12, 13], [21, 22], [0] * 9]
    layout = packer.pack([3, 2, 9])
    assert layout.rows() == [[0, 1]] and packer.summary.dropped_tokens == 9
    out = np.empty(layout.shape, np.uint32)
    assert layout.tokens(episodes, 9, out) is out
    for column, expected in [
        (out, [11, 12, 13, 21, 22, 9]),
        (layout.targets(episodes), [12, 13, 0, 22, 0, 0]),
        (layout.values(episodes), [12, 13, 0, 22, 0, 0]),
        (layout.constants([1, -1]), [1, 1, 0, -1, 0, 0]),
        (layout.segments(), [1, 1, 1, 2, 2, 0]),
        (layout.positions(), [0, 1, 2, 0, 1, 0]),
    ]:
        assert column.tolist() == [[expected]]
    with pytest.raises(ValueError, match="uint32"):
        layout.segments(np.empty(layout.shape, np.uint8))
    with pytest.raises(keepfed.Error, match="episode 1"):
        layout.tokens([[1, 2, 3], [1]])


def test_a_shared_prefix_has_one_place():
    packer, episodes = keepfed.Packer([8]), [[1, 2, 3, 4, 5], [1, 2, 3, 6]]
    layout = packer.pack_tries(episodes, contexts=[3, 3])
    assert layout.rows() == [[0, 1]] and packer.summary.tokens == 7
    for column, expected in [
        (layout.tokens(episodes), [1, 2, 3, 4, 5, 3, 6, 0]),
        (layout.targets(episodes), [2, 3, 4, 5, 0, 6, 0, 0]),
        (layout.values([[0, 0, 0, 1, 1], [0, 0, 0, 2]]), [0, 0, 1, 1, 0, 2, 0, 0]),
        (layout.positions(), [0, 1, 2, 3, 4, 2, 3, 0]),
        (layout.subtree_ends(), [7, 7, 5, 5, 5, 7, 7, 8]),
    ]:
        assert column.tolist() == [[expected]]
    with pytest.raises(ValueError, match="1 contexts"):
        packer.pack_tries(episodes, [3])
    with pytest.raises(keepfed.Error, match="episode 1"):
        packer.pack_tries(episodes, [3, 5])


def test_a_stream_takes_episodes_by_any_number():
    stream, number = keepfed.Stream([4], window=8, max_wait=5), 4_000_000_000
    assert stream.push(number, 2, now=0) and stream.pop(4) is None
    assert stream.pop(5).tokens({number: [7, 8]}).tolist() == [[[7, 8, 0, 0]]]
    assert stream.flush() is None and stream.summary.tokens == 2
    assert stream.push(7, 2, now=6) and not stream.push(8, 0, now=6) and stream.push(9, 2, now=6)
    assert stream.flush().constants({7: 1, 9: -1}).tolist() == [[[1, 0, -1, 0]]]


def test_a_plan_gives_specs_that_jax_takes(data):
    from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

    model = data / "reference/tied"
    best = keepfed.plan(model, "v5p:2x2x1", row_length=16, batch=8, mesh="fsdp=2,tp=2")[0]
    mesh = AbstractMesh((best.data, best.fsdp, best.tp), ("data", "fsdp", "tp"))
    largest = max(best.parameters, key=lambda it: np.prod(it.dims))
    shard = NamedSharding(mesh, PartitionSpec(*largest.spec)).shard_shape(largest.dims)
    assert 4 * np.prod(shard) == np.prod(largest.dims)


def test_a_search_follows_its_network_and_survives_its_failure():
    go = keepfed.Go(5)
    go.play(12)
    search = keepfed.Search(go)
    assert search.choose() is None and 12 not in go.legal_moves() and go.planes()[1, 2, 2] == 1
    with pytest.raises(ValueError, match="logits"):
        search.run(lambda planes: ([[0]], [0]), 10)
    search.run(lambda planes: ([9 * (np.arange(26) == 7)] * len(planes), [0] * len(planes)), 50)
    assert search.choose() == search.edges()[0].action == search.policy().argmax() == 7
    search.play(7)
