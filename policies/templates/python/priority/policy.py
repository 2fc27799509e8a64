from capstan_policy import Priority, Setup, WaitingJob


class ShortestFirst(Priority):
    """The shortest run limit first. Jobs past the param `horizon_s` go last, as they arrived."""

    def __init__(self, setup: Setup) -> None:
        setup.columns("run-limit")
        self.horizon_s = setup.number("horizon_s", 7 * 86400)

    def score(self, job: WaitingJob) -> float:
        """The highest score starts first, and ties go by id."""
        return -min(job.run_limit, self.horizon_s)
