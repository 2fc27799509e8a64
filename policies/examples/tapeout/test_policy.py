import math
import unittest

from capstan_policy import PolicyError
from capstan_policy.testing import Trial, Values

from policy import HOUR_S, Tapeout

NOW = 1_800_000_000
NONE = math.nan


def jobs(hours_waited: list[float], hours_left: list[float]) -> Values:
    return {
        "now": NOW,
        "submit-time": [NOW - hours * HOUR_S for hours in hours_waited],
        "label.deadline": [NOW + hours * HOUR_S for hours in hours_left],
    }


class TapeoutTest(unittest.TestCase):
    def test_without_a_near_deadline_jobs_go_as_they_arrived(self) -> None:
        self.assertEqual(Trial(Tapeout).decide(jobs([3, 2, -1], [NONE, 500, math.inf])), [3, 2, 0])

    def test_the_lift_grows_until_the_deadline_and_no_further(self) -> None:
        scores = Trial(Tapeout).decide(jobs([0] * 5, [72, 36, 0, -10, -math.inf]))
        self.assertEqual(scores, [0, 12, 24, 24, 24])

    def test_the_terms_are_named(self) -> None:
        trial = Trial(Tapeout, {"window_hours": 10, "lift_hours": 100})
        self.assertEqual(trial.explain(jobs([2], [5]), 0), {"hours waited": 2, "deadline lift": 50})

    def test_an_empty_window_is_refused(self) -> None:
        with self.assertRaisesRegex(PolicyError, "window_hours"):
            Trial(Tapeout, {"window_hours": 0})
