from capstan_policy import Keys, Preemption, RunningJob, Setup, Table


class YoungestFirst(Preemption):
    """Victims from the lowest queue first, and among those the ones that have run least."""

    def __init__(self, setup: Setup) -> None:
        setup.columns("tier", "run-time")

    def keys(self, job: RunningJob) -> Keys | None:
        """The job with the smallest keys gives way first. `None` spares the job."""
        return job.tier, job.run_time

    def victims(self, running: Table[RunningJob]) -> list[int]:
        return running.sorted_by(self.keys)
