"""A calculator tool. The model writes calc(12 * 7), sees the result, and then answers."""

import operator
import re
from fractions import Fraction

import keepfed

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
# The model's text is only ever matched, never evaluated.
CALL = re.compile(r"calc\( *(\d{1,12}) *([-+*/]) *(\d{1,12}) *\)")


def calculate(left: str, sign: str, right: str) -> str:
    try:
        result = OPERATORS[sign](Fraction(left), Fraction(right))
    except ZeroDivisionError:
        return "error"
    return str(result) if result.denominator == 1 else f"{float(result):.2f}"


class Calculator:
    def reset(self, answer: str) -> None:
        self.answer, self.has_called = answer, False

    def step(self, text: str) -> tuple[str | None, dict[str, float], bool]:
        if not self.has_called and (call := CALL.fullmatch(text.strip())):
            self.has_called = True
            return calculate(*call.groups()), {}, False
        rewards = {"correct": text.strip() == self.answer, "called": self.has_called}
        return None, {name: float(value) for name, value in rewards.items()}, True


if __name__ == "__main__":
    keepfed.serve(Calculator)
