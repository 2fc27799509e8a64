from capstan_policy import FairShare, Node, Setup, Table


class SharesOverUsage(FairShare):
    """A node's factor is its parent's, times its shares / (1 + its decayed slot-hours)."""

    def __init__(self, setup: Setup) -> None:
        setup.columns("parent", "inherits", "shares", "usage")

    def factors(self, tree: Table[Node]) -> list[float]:
        """The user with the largest factor has the next turn. Parents come before children."""
        factors: list[float] = []
        for node in tree:
            own = 1 if node.inherits else node.shares / (1 + node.usage / 3600)
            factors.append(1 if node.parent is None else factors[node.parent] * own)
        return factors
