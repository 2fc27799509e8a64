import unittest

from capstan_policy.testing import Trial

from policy import YoungestFirst


class PolicyTest(unittest.TestCase):
    def test_the_tier_comes_before_the_run_time(self) -> None:
        running = {"tier": [5, 1, 1], "run-time": [10, 900, 60]}
        self.assertEqual(Trial(YoungestFirst).decide(running), [2, 1, 0])
