"""The examples of networks that remember reach their results."""

import hopfield
import one_shot_recall
import reber
import self_organising_map


def test_an_elman_network_predicts_the_reber_grammar(tmp_path):
    assert reber.main(tmp_path / "plot.png") > 0.99


def test_a_hopfield_network_restores_corrupted_patterns(tmp_path):
    before, after = hopfield.main(tmp_path / "plot.png")
    assert before < 0.8
    assert after == 1


def test_a_map_of_digits_is_pure_and_ordered(tmp_path):
    purity, ordered = self_organising_map.main(tmp_path / "plot.png")
    assert purity > 0.9
    assert ordered > 0.85


def test_pairs_seen_once_are_recalled_and_the_useless_key_is_ignored(tmp_path):
    before, after, (face, place, _) = one_shot_recall.main(tmp_path / "plot.png")
    assert after[0] == 1
    assert after[4] > 0.9 > 0.5 > before[4]
    assert face > 5 * abs(place)
