from capstan_policy import Keys, Preemption, RunningJob, Setup, Table


class YoungestFirst(Preemption):
    """Takes victims from the lowest queue first, and within it the jobs that have run least."""

    def __init__(self, setup: Setup) -> None:
        setup.columns("tier", "run-time")

    def keys(self, job: RunningJob) -> Keys | None:
        """The job with the smallest keys is the first victim. `None` spares the job."""
        return job.tier, job.run_time

    def victims(self, running: Table[RunningJob]) -> list[int]:
        return running.sorted_by(self.keys)
