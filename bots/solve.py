"""Works a word problem out several times, and answers with the number that most tries reach."""

from dataclasses import dataclass, field
from decimal import Decimal

from tuichat import assistant, done, hole, listen, say, system, user, vote

EXAMPLES = {
    "A van holds 6 crates of 12 melons. How many melons is that?": ("It holds 6 * 12 = 72 melons.", 72),
    "Ida had 30 stamps and 8 cards. She gave 11 stamps away and bought 4. How many stamps has she now?": (
        "She kept 30 - 11 = 19 stamps. Then she had 19 + 4 = 23 stamps.",
        23,
    ),
}


@dataclass
class Solution:
    number: Decimal
    working: str = field(compare=False)  # only the number is voted on

    def __str__(self):  # as the trace shows it
        return f"{self.number:,f}"


async def instructions():
    yield system("Solve each word problem step by step, in a few short sentences.")
    for problem, (working, number) in EXAMPLES.items():
        yield user(problem)
        yield assistant(f"Working: {working}\nAnswer: {number}")


async def attempt():
    working = yield assistant("Working: ", hole("working", stop="\nAnswer", max_tokens=200))
    number = yield assistant("\nAnswer: ", hole("number", Decimal, temperature=0))
    yield done(Solution(number, working.strip()))


async def bot(tries: int = 5):
    yield instructions()
    while True:
        yield listen()
        votes = yield vote(attempt, n=tries)
        solution = votes.value
        yield say(f"{solution.working}\n\n{solution}, by {votes.share:.0%} of the tries.", add=False)
