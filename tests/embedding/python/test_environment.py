import keepfed
import pytest


def test_functions_get_columns_by_name_and_their_prints_do_no_harm(serving):
    source = """
        import numpy, subprocess
        def correct(text, answer, level, prompt):
            print("noise", flush=True)
            subprocess.run("echo more; cat", shell=True)
            return numpy.float32(level) * (text == answer and prompt == "2+2?")
        async def style(text, **rest):
            return {"seed": rest["seed"], "short": not rest["cut_short"], "skipped": None}
        keepfed.serve(correct, style)
    """
    with serving(source) as program:
        assert program.reset(0, "4", level=3) == {"episode": 0}
        rewards = {"correct": 3, "seed": 5, "short": 1}
        assert program.step(0, "4") == {"episode": 0, "reward": rewards, "done": True}
        program.reset(1)
        assert "`level` is none of" in program.step(1, "4")["error"]


@pytest.mark.parametrize("threads", [0, 4])
def test_a_class_plays_turns_and_a_mistake_costs_one_episode(threads, serving, tmp_path):
    source = f"""
        class Game:
            def reset(self, seed):
                return "go", {{}}
            def step(self, text):
                return {{
                    "data": ({{"a": 1}}, None, False),
                    "chat": ([{{"role": "user", "content": "hi"}}], 1, False, {{}}),
                    "over": ("ignored", 0.5, False, True, {{}}),
                    "nan": (None, float("nan"), True),
                    "bare": "text",
                }}[text]
            def close(self):
                open({str(tmp_path / "closed")!r}, "a").write("x")
        keepfed.serve(Game, threads={threads})
    """
    with serving(source) as program:
        assert [program.reset(it)["observation"] for it in range(6)] == ["go"] * 6
        assert program.step(0, "data") == {"episode": 0, "reward": None, "observation": '{"a": 1}'}
        assert program.step(0, "chat")["messages"] == [{"role": "user", "content": "hi"}]
        for episode, (text, cause) in enumerate(
            [("nan", "finite"), ("bare", "must return"), ("other", "KeyError")], 1
        ):
            assert cause in program.step(episode, text)["error"]
        program.send("close", 4)
        assert program.step(0, "over") == {"episode": 0, "reward": 0.5, "done": True}
        program.process.stdin.close()
        assert program.process.wait() == 0
    assert (tmp_path / "closed").read_text() == "x" * 6


def test_episodes_wait_side_by_side_and_one_that_hangs_does_not_outlive_keepfed(serving):
    source = """
        import threading, time
        together = threading.Barrier(100)
        def reward(text):
            time.sleep(600) if text == "hang" else together.wait()
            return 1
        keepfed.serve(reward)
    """
    with serving(source) as program:
        for episode in range(101):
            program.reset(episode)
        for episode in range(101):
            program.say(episode, "" if episode else "hang")
        assert sorted(program.reply()["episode"] for _ in range(100)) == list(range(1, 101))
        program.process.terminate()
        program.process.wait()


def test_a_reset_that_outlasts_keepfed_is_closed_after_it_and_quietly(serving, tmp_path, capfd):
    source = f"""
        import time
        class Slow:
            def reset(self, pause):
                time.sleep(pause)
                self.file = open({str(tmp_path / "closed")!r}, "a")
            def step(self, text): ...
            def close(self):
                with self.file:
                    self.file.write("x")
        keepfed.serve(Slow)
    """
    with serving(source) as program:
        known = {"seed": 5, "member": 1, "held_out": False, "messages": [], "answer": ""}
        program.send("reset", 0, data={"pause": 0.5}, **known)
        program.reset(1, pause=0)
        program.process.stdout.close()
        program.process.stdin.close()
        assert program.process.wait() == 0
    assert ((tmp_path / "closed").read_text(), capfd.readouterr().err) == ("xx", "")


def test_an_instance_is_refused():
    with pytest.raises(TypeError, match="not an instance"):
        keepfed.serve(object())
