"""Each message that docs/errors.md quotes is one that a mistake really gives."""

import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import ranvier as rv

PAGE = Path(__file__).parents[1] / "docs" / "errors.md"
QUOTED = re.findall(r"^\| `(\w+(?:Error|Warning): [^`]+)` \|", PAGE.read_text("utf-8"), re.M)
X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]


def net(function=rv.Logistic, width=1, matrix=None, **options):
    source = rv.TransferMechanism(input_shapes=2, name="x")
    output = rv.TransferMechanism(input_shapes=width, function=function, name="y")
    pathway = [source, rv.MappingProjection(matrix=matrix), output]
    return rv.AutodiffComposition(pathway, seed=0, **options)


def branching(x):
    return x if x.sum() > 0 else -x


def restore_foreign_file():
    Path("foreign").write_bytes(b"This file holds no network.")
    rv.restore("foreign")


def draw_without_graphviz():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        net().show_graph(path="net.svg")


# In the order of the page.
MISTAKES = [
    lambda: net(loss_spec=rv.Loss.CROSS_ENTROPY).learn(X, Y),
    lambda: net(loss_spec=rv.Loss.BINARY_CROSS_ENTROPY).learn(X, [1, 2, 2, 1]),
    lambda: rv.Composition([rv.TransferMechanism(input_shapes=2)]).learn(X, Y),
    lambda: net(branching).learn(X, Y),
    lambda: net(rv.Linear, learning_rate=50).learn(X, Y, epochs=1000),
    lambda: net().learn([[0, np.nan]], [1]),
    lambda: net().learn(np.transpose(X), Y),
    lambda: net(width=3).learn(X, Y),
    lambda: net(width=2, loss_spec=rv.Loss.CROSS_ENTROPY).learn(X, [1, 2, 2, 1]),
    lambda: net().learn(X, Y[:3]),
    lambda: net().learn([["a", "b"]], [1]),
    lambda: net().run({"y": [1]}),
    lambda: net().run({"X": X}),
    lambda: net().learn(X),
    lambda: net(width=3, matrix=np.ones((3, 2))),
    lambda: net().run(X, termination_processing={rv.TimeScale.TRIAL: rv.Never()}),
    lambda: rv.DDM(function=rv.DriftDiffusionIntegrator(noise=0)).execute(0),
    lambda: net(branching).run(X),
    lambda: net(branching).run(X, execution_mode=rv.ExecutionMode.LLVMRun),
    lambda: rv.LeabraMechanism,
    lambda: net().parameter_CIM,
    lambda: rv.ExecutionMode.PTXRun,
    lambda: net().run(X, animate=True),
    lambda: net().learn(X, Y, lr=1),
    lambda: net("relu"),
    lambda: net(loss_spec="mse"),
    lambda: rv.restore(net().save()),
    lambda: net().load(net().checkpoint("net.checkpoint")),
    restore_foreign_file,
    lambda: net(width=3).load(net().save()),
    lambda: net().checkpoint("absent/net.checkpoint"),
    draw_without_graphviz,
    lambda: net(device="mps").learn(X, Y),
]


@pytest.mark.parametrize(("quoted", "mistake"), list(zip(QUOTED, MISTAKES, strict=True)))
def test_a_mistake_gives_the_quoted_message(quoted, mistake, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind, text = quoted.split(": ", 1)
    pattern = ".*".join(re.escape(part) for part in text.split("..."))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        with pytest.raises(Exception, match=pattern) as raised:
            mistake()
    assert raised.type.__name__ == kind
