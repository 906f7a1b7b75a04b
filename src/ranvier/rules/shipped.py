"""The rules that come with ranvier, as rules that can also optimize, save and draw."""

import functools
from collections.abc import Callable
from typing import ParamSpec

from ranvier import updates
from ranvier.rules.rule import Rule
from ranvier.updates import averaging, catalogue, local, preconditioned, searched

P = ParamSpec("P")


def _shipped(make: Callable[P, updates.Rule]) -> Callable[P, Rule]:
    @functools.wraps(make)
    def made(*args: P.args, **settings: P.kwargs) -> Rule:
        return Rule.of(make(*args, **settings))

    # Pickle finds a function by its module and name.
    made.__module__ = __name__
    return made


sgd = _shipped(catalogue.sgd)
adagrad = _shipped(catalogue.adagrad)
rmsprop = _shipped(catalogue.rmsprop)
adam = _shipped(catalogue.adam)
adamw = _shipped(catalogue.adamw)
radam = _shipped(catalogue.radam)
rprop = _shipped(catalogue.rprop)
lion = _shipped(catalogue.lion)
lamb = _shipped(catalogue.lamb)
adabelief = _shipped(catalogue.adabelief)
signsgd = _shipped(catalogue.signsgd)
lookahead = _shipped(catalogue.lookahead)
muon = _shipped(preconditioned.muon)
soap = _shipped(preconditioned.soap)
schedule_free = _shipped(averaging.schedule_free)
evolved = _shipped(searched.evolved)

hebbian = _shipped(local.hebbian)
oja = _shipped(local.oja)
bcm = _shipped(local.bcm)
kohonen = _shipped(local.kohonen)
reward_hebbian = _shipped(local.reward_hebbian)
