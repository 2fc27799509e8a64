"""Tests the Python SDK natively."""

import math
import unittest

from capstan_policy import (
    Action,
    FairShare,
    HostOrder,
    PolicyError,
    Preemption,
    Priority,
    Setup,
)
from capstan_policy.testing import Trial, order


def policy(kind, columns=(), facts=(), **methods):
    """Makes a trial of a policy that asks for the given names, and has the given methods."""

    def configure(_, setup):
        setup.columns(*columns)
        setup.facts(*facts)

    members = {name: staticmethod(method) for name, method in methods.items()}
    return Trial(type("Mine", (kind,), {"__init__": configure, **members}))


class Case(unittest.TestCase):
    def refused(self, message):
        return self.assertRaisesRegex(PolicyError, message)


class Params(Case):
    def test_they_are_parsed_or_take_their_defaults(self):
        setup = Setup([("a", "1.5"), ("b", "Yes"), ("c", "x"), ("d", "1"), ("d", "2")])
        given = setup.number("a"), setup.flag("b"), setup.text("c"), setup.numbers("d")
        self.assertEqual(given, (1.5, True, "x", [1, 2]))
        absent = setup.number("e", 0), setup.flag("e", False), setup.text("e", ""), setup.texts("e")
        self.assertEqual(absent, (0, False, "", []))
        self.assertEqual(setup.keys(), ["a", "b", "c", "d"])

    def test_they_are_refused_by_name(self):
        class Weighted(Priority):
            def __init__(self, setup):
                setup.number("weight")
                setup.flag("strict", False)

        for params, message in [
            ({}, "param `weight` is missing"),
            ({"weight": "x"}, "param `weight` is `x`: expected a number"),
            ({"weight": "nan"}, "expected a number"),
            ({"weight": [1, 2]}, "takes one value"),
            ({"weight": 1, "strict": 2}, "param `strict` is `2`: expected yes or no"),
            ({"weight": 1, "wieght": 2}, "unknown param `wieght`; .* takes weight, strict$"),
        ]:
            with self.refused(message):
                Trial(Weighted, params)


class Rows(Case):
    def test_text_labels_and_facts_read_back(self):
        seen = []

        def score(job):
            seen.append((job.user, job.label("due"), job.now, job.table.fact_text("queue.name")))
            return 0

        trial = policy(Priority, ["user", "label.due"], ["now", "queue.name"], score=score)
        trial.decide({"user": ["ann", ""], "label.due": [5, 6], "now": 9, "queue.name": "night"})
        self.assertEqual(seen, [("ann", 5, 9, "night"), ("", 6, 9, "night")])

    def test_a_name_that_was_not_asked_for_says_what_to_add(self):
        for keys, remedy in [
            (lambda host: [host.free_slots], r'setup.columns\("free-slots"\)'),
            (lambda host: [host.tag("fast")], r'setup.columns\("tag.fast"\)'),
            (lambda host: [host.now], r'setup.facts\("now"\)'),
            (lambda host: [host.job.slots], r'setup.facts\("job.slots"\)'),
        ]:
            with self.refused(remedy):
                policy(HostOrder, ["slots"], keys=keys).decide({"slots": [1]})

    def test_a_list_is_no_name(self):
        with self.refused("each name as a string"):
            policy(Priority, [["id", "slots"]])


class Kinds(Case):
    def test_a_batch_override_decides_and_explains(self):
        trial = policy(Priority, ["slots"], scores=lambda jobs: jobs.column("slots"))
        self.assertEqual(trial.decide({"slots": [4, 2]}), [4, 2])
        self.assertEqual(trial.explain({"slots": [4, 2]}, 1), {"score": 2})

    def test_the_root_has_no_parent(self):
        def factors(tree):
            return [node.parent is None for node in tree]

        trial = policy(FairShare, ["parent"], factors=factors)
        self.assertEqual(trial.decide({"parent": [-1, 0]}), [1, 0])
        self.assertEqual(trial.explain({"parent": [-1, 0]}, 0), {"factor": 1})

    def test_victims_are_sorted_and_some_spared(self):
        def keys(job):
            return None if job.action is Action.CANCEL else [abs(job.slots - job.waiting.slots)]

        names = ["slots", "action"], ["job.slots"]
        trial = policy(Preemption, *names, victims=lambda running: running.sorted_by(keys))
        running = {"slots": [1, 8, 8], "action": [1, 2, 0], "job.slots": 8}
        self.assertEqual(trial.decide(running), [2, 0])
        self.assertEqual(trial.explain(running, 0), {"place": 2})
        self.assertEqual(trial.explain(running, 1), {"spared": 1})

    def test_hosts_are_ranked_and_some_vetoed(self):
        trial = policy(HostOrder, ["gpus"], keys=lambda host: [-host.gpus] if host.gpus else None)
        hosts = {"gpus": [1, 0, 4]}
        self.assertEqual(order(trial.decide(hosts)), [2, 0])
        self.assertEqual(trial.explain(hosts, 1), {"vetoed": 1})
        self.assertEqual(trial.explain(hosts, 2), {"key 1": -4})
        self.assertEqual(trial.decide({"gpus": []}), ([], []))

    def test_an_answer_that_the_contract_rules_out_is_refused(self):
        for kind, method, answer, message in [
            (Priority, "score", math.nan, "a score is NaN"),
            (Priority, "score", None, "a score must be real number, not NoneType"),
            (Priority, "scores", [1], "1 scores for 2 rows"),
            (Priority, "scor", 1, "Mine defines neither `score` nor `scores`"),
            (Preemption, "victims", [-1], "-1 is not the number of one of the 2 rows"),
            (Preemption, "victims", [1, 1], "named twice"),
            (HostOrder, "keys", [0] * 5, "5 sort keys"),
            (HostOrder, "keys", [math.nan], "a sort key is NaN"),
        ]:
            trial = policy(kind, ["slots"], **{method: lambda _, answer=answer: answer})
            with self.refused(message):
                trial.decide({"slots": [1, 2]})
