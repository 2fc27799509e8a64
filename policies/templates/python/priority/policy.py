from capstan_policy import Priority, Setup, WaitingJob


class ShortestFirst(Priority):
    """Starts the shortest run limit first. Jobs over the param `horizon_s` go last, by arrival."""

    def __init__(self, setup: Setup) -> None:
        setup.columns("run-limit")
        self.horizon_s = setup.number("horizon_s", 7 * 86400)

    def score(self, job: WaitingJob) -> float:
        """Scores a job. The job with the highest score starts first, and ties go by id."""
        return -min(job.run_limit, self.horizon_s)
