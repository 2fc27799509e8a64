import unittest

from capstan_policy.testing import Trial, order

from policy import Pack


class PolicyTest(unittest.TestCase):
    def test_preference_comes_before_fullness(self) -> None:
        hosts = {"preference": [0, 0, 1], "free-slots": [8, 2, 64]}
        self.assertEqual(order(Trial(Pack).decide(hosts)), [2, 1, 0])
