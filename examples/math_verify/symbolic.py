"""A reward for symbolic answers, which Math-Verify compares with SymPy: 1/√2 is √2/2."""

import keepfed
from math_verify import parse, verify


def correct(text: str, answer: str, cut_short: bool) -> bool:
    # Math-Verify falls back on the last expression, which in an unfinished reply is only working.
    if cut_short:
        return False
    said = text.rpartition("</think>")[2].partition("<think>")[0]
    # It reads LaTeX only between delimiters, which a file's bare answer lacks.
    expected = parse(answer if "\\boxed" in answer else f"${answer}$")
    if not expected:
        raise ValueError(f"Math-Verify cannot read the answer {answer!r}")
    return verify(expected, parse(said))


if __name__ == "__main__":
    # Math-Verify limits its time with SIGALRM, which only the main thread can use.
    keepfed.serve(correct, threads=0)
