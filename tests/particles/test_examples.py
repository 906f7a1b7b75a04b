"""The examples, at sizes that are quick."""

import cartpole
import swarm_steps


def test_a_swarm_trains_a_network_of_step_functions(tmp_path):
    accuracy = swarm_steps.main(size=60, generations=150, path=tmp_path / "ring.png")
    assert accuracy > 0.75
    assert (tmp_path / "ring.png").read_bytes().startswith(b"\x89PNG")


def test_an_evolved_controller_solves_cartpole(tmp_path):
    assert cartpole.main(size=32, generations=14, path=tmp_path / "curve.png") >= 475
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
