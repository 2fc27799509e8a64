import unittest

from capstan_policy.testing import Trial

from policy import SharesOverUsage


class PolicyTest(unittest.TestCase):
    def test_usage_lowers_a_factor_and_a_member_stands_with_its_group(self) -> None:
        # The root, an idle user, a busy group, and a member of that group.
        tree = {
            "parent": [-1, 0, 0, 2],
            "inherits": [0, 0, 0, 1],
            "shares": [1, 2, 2, 0],
            "usage": [10800, 0, 10800, 10800],
        }
        self.assertEqual(Trial(SharesOverUsage).decide(tree), [1, 2, 0.5, 0.5])
