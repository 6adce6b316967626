import gc
import os
import pickle
import signal
import threading

import keepfed
import numpy as np
import pytest


@pytest.fixture
def ends():
    ring = keepfed.Ring.create(lanes=2, lane_bytes=65536)
    return keepfed.Writer(ring), keepfed.Reader(ring)


def test_records_of_any_size_come_whole_across_wraps_and_threads(ends):
    writer, reader = ends
    random = np.random.default_rng(1)
    sent = [random.bytes(size) for size in [0, 65520, *random.integers(30000, size=500)]]
    thread = threading.Thread(target=lambda: [writer.write(record) for record in sent])
    thread.start()
    got = []
    while len(got) < len(sent):
        got += map(bytes, reader.read())
        reader.acknowledge()
    thread.join()
    assert got == sent and writer.committed == len(sent)


def test_a_view_is_the_shared_memory_and_holds_its_record(ends):
    writer, reader = ends
    writer.write(np.arange(8, dtype=np.uint32)[::2])
    [record] = reader.read()
    part = record.data.view(np.uint32)[1:]
    assert np.shares_memory(part, record.data) and list(part) == [2, 4, 6]
    with pytest.raises(ValueError):
        part.flags.writeable = True
    for ending in (reader.acknowledge, reader.close):
        with pytest.raises(BufferError):
            ending()
    del part
    reader.acknowledge()
    with pytest.raises(ValueError, match="given back"):
        _ = record.data


def test_a_view_keeps_its_memory_when_all_else_is_gone():
    with keepfed.Ring.create() as ring, keepfed.Reader(ring) as reader:
        keepfed.Writer(ring).write(b"kept")
        view = reader.read()[0].data
    with pytest.raises(ValueError, match="closed"):
        reader.read(0)
    del ring, reader
    gc.collect()
    assert bytes(view) == b"kept"


def test_a_record_is_built_in_place(ends):
    writer, reader = ends
    place = writer.reserve(10)
    view = place.data
    view[:3] = 7
    for reuse in (writer.commit, lambda: writer.write(b""), lambda: writer.reserve(1)):
        with pytest.raises(BufferError):
            reuse()
    del view
    writer.commit(3)
    assert [bytes(record) for record in reader.read()] == [b"\7\7\7"]


def test_failures_have_their_own_types(ends, tmp_path):
    writer, reader = ends
    assert reader.read(0.01) == []
    writer.write(bytes(60000))
    with pytest.raises(keepfed.Full):
        writer.write(bytes(60000), timeout=0.01)
    with pytest.raises(keepfed.Error, match="absent") as raised:
        keepfed.Ring.open(tmp_path / "absent")
    assert raised.value.status == "KF_IO"
    ring = keepfed.Ring.create(tmp_path / "ring", lanes=1)
    with keepfed.Writer(ring), pytest.raises(keepfed.Taken):
        keepfed.Writer(keepfed.Ring.open(ring.path))
    assert not ring.lane(0).writer_alive
    with pytest.raises(TypeError, match="open one"):
        pickle.dumps(ring)


def test_ctrl_c_ends_a_wait_that_lets_other_threads_run(ends):
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        ends[1].read()


def test_a_record_that_comes_with_ctrl_c_is_not_lost(ends):
    writer, reader = ends

    def interrupt_and_write():
        os.kill(os.getpid(), signal.SIGINT)
        writer.write(b"late")

    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.075, interrupt_and_write).start()
        reader.read()
    reader.acknowledge()
    assert [bytes(record) for record in reader.read(30)] == [b"late"]


def test_a_trajectory_reads_and_writes_the_stored_sample(ends, data):
    stored = (data / "agent/v1.trajectory").read_bytes()
    episode = keepfed.Trajectory.decode(memoryview(b"." + stored)[1:])
    assert list(episode.tokens) == [5, 10, 11, 20, 21, 22, 12, 0] and episode.group == 1 << 33
    assert episode.spans == [(1, 2, 7), (6, 1, 7), (7, 1, 9)] and episode.encode() == stored
    writer, reader = ends
    writer.write(episode)
    [record] = reader.read()
    assert np.shares_memory(keepfed.Trajectory.decode(record).log_probabilities, record.data)
    for tokens in ([-1], [0.5], [1, 2]):
        with pytest.raises(ValueError):
            writer.write(keepfed.Trajectory(tokens, [0], [], None))


def test_a_sample_holds_its_place_in_the_window(tmp_path):
    replay = keepfed.Replay(2, 64, sampling="prioritised")
    assert replay.sample(1) == []
    keys = [replay.insert(record) for record in (b"a", b"b", b"c")]
    assert [replay.set_priority(key, key == 1) for key in keys] == [False, True, True]
    view = replay.sample(1)[0].data
    with pytest.raises(BufferError):
        replay.insert(b"d")
    assert bytes(view) == b"b"
    replay.save(tmp_path / "window")
    assert len(keepfed.Replay(2, 64, restore=tmp_path / "window")) == 2


def test_slots_carry_the_newest_weights():
    slots, weights = keepfed.Slots.create(slot_bytes=8), np.zeros(2, np.float32)
    publisher = keepfed.Publisher(slots)
    assert slots.read(weights, timeout=0) is None
    publisher.publish(1, np.float32([1, 2]))
    publisher.reserve(2, 8).data.view(np.float32)[:] = 3, 4
    publisher.commit()
    assert keepfed.Slots.open(slots.path).read(weights, at_least=2) == (2, 8)
    assert list(weights) == [3, 4]
    with pytest.raises(TypeError, match="objects"):
        slots.read(np.empty(2, object))
