import builder
import pytest

import repro
from repro import Experiment, Threshold


def experiment(name, **changes):
    return Experiment(builder.fit(**changes), name=name, thresholds=[Threshold("loss", at_most=5)], deterministic=True)


@pytest.fixture
def both():
    return repro.run(experiment("a"), experiment("b"))


def test_it_names_what_moved_and_what_differs(cli):
    first, same, other = (repro.run("hello_world", lr=lr) for lr in (None, None, 0.02))
    assert repro.compare(first, same).same
    compared = cli("compare", first.id, other.id)
    assert compared.status == 1 and "2 of 2 metrics moved" in compared.out
    assert cli("compare", first.id, other.id, "--json").json["differences"]["hello_world lr"] == ["0.01", "0.02"]


def test_a_vanished_experiment_fails_and_an_added_one_does_not(cli, both):
    one = repro.run(experiment("a"))
    compared = cli("compare", both.id, one.id)
    assert compared.status == 1 and "Missing from the second run: b." in compared.words
    assert cli("compare", one.id, both.id).status == 0


def test_a_vanished_metric_fails_and_an_added_one_does_not(cli, both):
    watched = repro.run(experiment("a", watch={"bias": lambda unit: unit.bias}), experiment("b"))
    compared = cli("compare", watched.id, both.id, "--json")
    assert (compared.status, compared.json["vanished"]) == (1, ["a bias, epoch 1"])
    assert cli("compare", both.id, watched.id).status == 0
