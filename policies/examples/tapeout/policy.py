import math

from capstan_policy import PolicyError, Priority, Setup, Terms, WaitingJob

HOUR_S = 3600


class Tapeout(Priority):
    """Starts jobs in order of arrival, but lifts a job as its deadline nears.

    The label `deadline` is in seconds since 1970. The lift begins `window_hours` before it, and
    grows until the job counts as having waited `lift_hours` longer than it has. The lift grows no
    further, so no new job overtakes a job with no deadline that has waited that long.
    """

    def __init__(self, setup: Setup) -> None:
        setup.columns("submit-time", "label.deadline")
        setup.facts("now")
        self.window_hours = setup.number("window_hours", 72)
        self.lift_hours = setup.number("lift_hours", 24)
        if self.window_hours <= 0:
            raise PolicyError("param `window_hours` must be more than 0")

    def waited(self, job: WaitingJob) -> float:
        # `now` is renewed at intervals, so a new job may have been submitted after it.
        return max(job.now - job.submit_time, 0) / HOUR_S

    def lift(self, job: WaitingJob) -> float:
        hours_left = (job.label("deadline") - job.now) / HOUR_S
        if math.isnan(hours_left) or hours_left >= self.window_hours:
            return 0
        return self.lift_hours * (1 - max(hours_left, 0) / self.window_hours)

    def score(self, job: WaitingJob) -> float:
        return self.waited(job) + self.lift(job)

    def explain(self, job: WaitingJob) -> Terms:
        return {"hours waited": self.waited(job), "deadline lift": self.lift(job)}
