import subprocess
import sys
import textwrap
import time
from pathlib import Path

import keepfed
import pytest

URL = "http://127.0.0.1:1/v1"


@pytest.fixture(autouse=True)
def persistent(monkeypatch):
    monkeypatch.setenv("KEEPFED_PERSISTENT", "1")


def start(program, episode, **data):
    known = {"seed": 5, "member": 1, "held_out": False, "messages": [], "answer": ""}
    program.send("reset", episode, data=data, base_url=URL, api_key=f"secret-{episode}", **known)


def play(program, episode, **data):
    start(program, episode, **data)
    return program.reply()


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_parameters_are_filled_by_name_and_no_column_takes_the_place_of_the_key(kind, serving):
    source = f"""
        {kind} play(level, seed, member, record, base_url, api_key, absent=2):
            print("noise")
            assert (base_url, api_key, record["api_key"]) == ({URL!r}, "secret-0", "column")
            return {{"level": level, "seed": seed, "member": member, "absent": absent}}
        keepfed.serve_agent(play)
    """
    with serving(source) as program:
        columns = {"member": 9} | dict.fromkeys(["record", "base_url", "api_key"], "column")
        reward = {"level": 3, "seed": 5, "member": 9, "absent": 2}
        reply = play(program, 0, level=3, **columns)
        assert reply == {"episode": 0, "reward": reward, "done": True}
        assert "`level` is none of" in play(program, 1)["error"]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_mistake_costs_one_episode_and_shows_no_key(kind, serving, capfd):
    source = f"""
        import asyncio, sys
        def throw(error):
            raise error
        {kind} play(case, api_key):
            return {{
                "key": lambda: throw(OSError("refused " + api_key)),
                "exit": lambda: sys.exit(3),
                "next": lambda: next(iter([])),
                "cancel": lambda: throw(asyncio.CancelledError()),
                "none": lambda: None,
                "nan": lambda: float("nan"),
                "fine": lambda: True,
            }}[case]()
        keepfed.serve_agent(play)
    """
    causes = {
        "key": "refused <api_key>",
        "exit": "SystemExit(3)",
        "next": "StopIteration",
        "cancel": "CancelledError",
        "none": "must return a number",
        "nan": "finite",
    }
    with serving(source) as program:
        for episode, (case, cause) in enumerate(causes.items()):
            assert cause in play(program, episode, case=case)["error"]
        assert play(program, 9, case="fine") == {"episode": 9, "reward": 1, "done": True}
    shown = capfd.readouterr().err
    assert "OSError: refused <api_key>" in shown and "secret" not in shown


def test_a_thousand_coroutines_wait_together_with_open_files_and_one_thread(serving):
    source = """
        import asyncio, resource, socket
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 2048))
        together = asyncio.Barrier(1000)
        async def play(api_key):
            with socket.socket():
                return await together.wait()
        keepfed.serve_agent(play, threads=1)
    """
    with serving(source) as program:
        for episode in range(1000):
            start(program, episode)
        assert sorted(program.reply()["reward"] for _ in range(1000)) == list(range(1000))


def test_ordinary_functions_wait_together_up_to_the_number_of_threads(serving):
    source = """
        import threading
        together = threading.Barrier(4)
        def play(api_key):
            together.wait()
            return threading.get_native_id()
        keepfed.serve_agent(play, threads=4)
    """
    with serving(source) as program:
        for episode in range(12):
            start(program, episode)
        assert len({program.reply()["reward"] for _ in range(12)}) == 4


def test_a_closed_episode_is_cancelled_without_a_reply_and_so_is_each_at_the_end(serving, tmp_path):
    closed = tmp_path / "closed"
    source = f"""
        import asyncio
        async def play(pause, api_key):
            try:
                await asyncio.sleep(pause)
            except asyncio.CancelledError:
                await asyncio.sleep(0.01)
                open({str(closed)!r}, "a").write("x")
                raise
            return 1
        keepfed.serve_agent(play)
    """
    with serving(source) as program:
        start(program, 0, pause=600)
        start(program, 1, pause=600)
        assert play(program, 2, pause=0)["episode"] == 2
        program.send("close", 0)
        program.send("close", 2)
        wait_until(closed.exists)
        assert play(program, 3, pause=0)["episode"] == 3
        program.process.stdin.close()
        assert (program.process.stdout.read(), program.process.wait()) == ("", 0)
    assert closed.read_text() == "xx"


@pytest.mark.parametrize("is_stuck", [False, True])
def test_no_process_of_an_episode_stays_behind(is_stuck, serving):
    source = """
        import subprocess, time
        def play(pause, api_key):
            if pause:
                time.sleep(pause)
            quiet = "trap '' TERM; sleep 60 >/dev/null & echo $!"
            apart = subprocess.Popen(
                ["sh", "-c", quiet + "; wait"], stdout=subprocess.PIPE, start_new_session=True
            )
            orphan = subprocess.check_output(["sh", "-c", quiet])
            return {"apart": apart.pid, "its": int(apart.stdout.readline()), "orphan": int(orphan)}
        keepfed.serve_agent(play)
    """
    with serving(source) as program:
        if is_stuck:
            start(program, 0, pause=600)
        processes = [int(it) for it in play(program, 1, pause=0)["reward"].values()]
        assert all(map(is_running, processes))
        program.process.terminate()
        assert program.process.wait() == 0
        wait_until(lambda: not any(map(is_running, processes)))


def test_a_function_that_cannot_get_its_key_is_refused_at_the_start():
    with pytest.raises(TypeError, match="give the function a parameter `api_key`"):
        keepfed.serve_agent(lambda prompt: 1)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_without_persistence_one_record_gives_one_reward(kind, monkeypatch):
    source = f"""
        import keepfed, os
        print("banner", end="", flush=True)
        {kind} play(level, base_url, seed=7):
            print("noise")
            assert level, base_url + " " + os.environ["OPENAI_API_KEY"]
            return {{"level": level, "seed": seed}}
        keepfed.serve_agent(play)
    """

    def run(record):
        command = [sys.executable, "-c", textwrap.dedent(source)]
        return subprocess.run(command, input=record, capture_output=True, text=True, check=False)

    monkeypatch.delenv("KEEPFED_PERSISTENT")
    monkeypatch.setenv("OPENAI_BASE_URL", URL)
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    played = run('{"level": 3}\n')
    assert (played.returncode, played.stdout) == (0, 'banner\n{"level": 3.0, "seed": 7.0}\n')
    failed = run('{"level": 0}\n')
    assert failed.returncode == 1 and f"{URL} <api_key>" in failed.stderr
    assert "secret" not in failed.stderr
    assert "the prompt's record" in run("").stderr
    monkeypatch.delenv("OPENAI_API_KEY")
    assert "'OPENAI_API_KEY' is not set" in run("{}").stderr


def test_a_failure_stays_one_when_a_thread_holds_up_the_exit(monkeypatch):
    source = """
        import keepfed, threading, time
        def play():
            threading.Thread(target=time.sleep, args=[600], daemon=False).start()
            raise OSError("broken")
        keepfed.serve_agent(play)
    """
    monkeypatch.delenv("KEEPFED_PERSISTENT")
    monkeypatch.setenv("OPENAI_BASE_URL", URL)
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    command = [sys.executable, "-c", textwrap.dedent(source)]
    failed = subprocess.run(command, input="{}", capture_output=True, text=True, check=False)
    assert failed.returncode == 1 and "OSError: broken" in failed.stderr
