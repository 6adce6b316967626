"""A verifiers task set, which knows nothing of keepfed: write a word in capitals, in two tries."""

from collections.abc import Iterator
from difflib import SequenceMatcher

import verifiers.v1 as vf

__all__ = ["CapitalsEnv", "CapitalsTaskset"]

WORDS = ["apple", "book", "coin", "card", "pen", "cup", "hat", "egg", "door", "fish", "sun", "tree"]


class CapitalsData(vf.TaskData):
    answer: str


class CapitalsTask(vf.Task[CapitalsData]):
    @vf.reward
    async def correct(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == self.data.answer)

    @vf.reward(weight=0.5)
    async def similar(self, trace: vf.Trace) -> float:
        return SequenceMatcher(None, trace.last_reply, self.data.answer).ratio()


class CapitalsTaskset(vf.Taskset[CapitalsTask]):
    def load(self) -> Iterator[CapitalsTask]:
        for word in WORDS:
            data = CapitalsData(prompt=f"Write in capitals: {word}", answer=word.upper())
            yield CapitalsTask(data, self.config.task)


class CapitalsEnv(vf.Env[vf.SingleAgentEnvConfig]):
    async def run(self, task: CapitalsTask, agents: vf.Agents) -> None:
        async with agents.agent.interaction(task) as interaction:
            first = await interaction.turn()
            if not first.terminated and first.last_reply != task.data.answer:
                await interaction.turn("Only the word, in capitals.")
