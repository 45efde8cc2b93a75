"""How far a share can be trusted, and whether two differ."""

from math import sqrt

Z = 1.959964  # for 95%
SIGNIFICANT = 0.05


def wilson(passed: int, total: int) -> tuple[float, float]:
    """The 95% score interval of the share."""
    if not total:
        return 0.0, 1.0
    middle = (passed + Z**2 / 2) / (total + Z**2)
    half = Z * sqrt(passed * (total - passed) / total + Z**2 / 4) / (total + Z**2)
    return middle - half if passed else 0.0, middle + half if passed < total else 1.0


def mcnemar(won: int, lost: int) -> float:
    """Exact and two-sided: the chance of so uneven a split, if a fair coin gave each case to one side."""
    count, ways, tail = won + lost, 1, 0
    for few in range(min(won, lost) + 1):
        tail += ways
        ways = ways * (count - few) // (few + 1)
    return min(1.0, 2 * tail / (1 << count))
