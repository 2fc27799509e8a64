import math
import unittest

from capstan_policy.testing import Trial

from policy import ShortestFirst


class PolicyTest(unittest.TestCase):
    def test_short_beats_long_and_long_beats_unlimited(self) -> None:
        short, long, unlimited = Trial(ShortestFirst).decide({"run-limit": [60, 7200, math.inf]})
        self.assertGreater(short, long)
        self.assertGreater(long, unlimited)

    def test_jobs_past_the_horizon_tie(self) -> None:
        trial = Trial(ShortestFirst, {"horizon_s": 3600})
        self.assertEqual(trial.decide({"run-limit": [7200, math.inf]}), [-3600, -3600])
