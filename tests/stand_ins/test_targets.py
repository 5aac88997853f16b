"""Choosing stand-ins, and what they may never count as. On mock GPUs."""

import re

import pytest

from pytest_gpuequiv.hardware.cards import CARDS, described_card, parse_cards
from tests.support import ROOT, Project

H100 = "90:Mock H100"
TESTS = """
import mock_gpu, pytest
from pytest_gpuequiv import current_target

def body():
    mock_gpu.launch(mock_gpu.CUBIN if not current_target().card else mock_gpu.PTX)
    card = current_target().card
    return float(card.sms if card else 0) > 140

def test_it(gpuequiv): gpuequiv.run(body).assert_equivalent()

@pytest.mark.gpuequiv(stand_ins=[])
def test_none(gpuequiv): gpuequiv.run(body).assert_equivalent(expected=False)

@pytest.mark.gpuequiv(min_arch="sm90")
def test_narrowed(gpuequiv): gpuequiv.run(body).assert_each(lambda found: True)
"""


def test_cards_are_named_by_product_or_arch():
    assert [card.name for card in parse_cards("A100, sm86;8.9,a100", CARDS)] == ["a100", "rtx3090", "rtx4090"]
    assert parse_cards("all", CARDS) == tuple(CARDS.values())
    assert [card.number for card in parse_cards("common,a100", CARDS)] == [75, 80, 89, 100, 120]


@pytest.mark.parametrize(
    ("name", "words"),
    [("a1000x", "did you mean"), ("h200", "h100 has its arch"), ("", "empty"), ("cpu", "unknown")],
)
def test_another_name_is_refused(name, words):
    with pytest.raises(ValueError, match=words):
        parse_cards(name, CARDS)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"sms": 24}, "needs an arch"),
        ({"arch": "sm89"}, "needs sms"),
        ({"arch": "sm89", "sms": True}, "needs sms"),
    ],
)
def test_a_card_that_is_described_wrongly_is_refused(table, words):
    with pytest.raises(ValueError, match=words):
        described_card("mine", table)


def test_a_changed_card_keeps_its_memory():
    assert described_card("t4", {"sms": 20}).memory == CARDS["t4"].memory < 15 << 30


def test_the_manual_lists_each_card_as_it_is():
    listed = {}
    rows = re.findall(
        r"^\| (`.*`) \| (sm\d+) \| (.*) \| (\d+) KiB \| (.*) \|",
        (ROOT / "docs/stand-ins.md").read_text(),
        re.M,
    )
    for names, arch, counts, shared, sizes in rows:
        for name, sms, gib in zip(names.split(", "), counts.split(", "), sizes.split(", "), strict=True):
            listed[name.strip("`")] = arch, int(sms), int(shared) * 1024, float(gib)
    assert listed == {
        name: (card.arch, card.sms, card.shared_memory, round(card.memory / 2**30, 1))
        for name, card in CARDS.items()
    }


def test_stand_ins_join_the_other_targets(suite, mock_gpus):
    files = {"gpuequiv.toml": '[cards.big]\narch = "sm120"\nsms = 999'}
    result = suite(
        TESTS, "--gpuequiv-as=a100,big", "--gpuequiv-modes=native", env=mock_gpus(H100), files=files
    )
    verdicts = result.verdicts("test_it")
    assert list(verdicts) == ["sm90/native", "sm90/as-a100", "sm90/as-big"], result
    assert [verdict == "differs" for verdict in verdicts.values()] == [False, False, True]
    assert list(result.verdicts("test_none")) == ["sm90/native"]
    assert list(result.verdicts("test_narrowed")) == ["sm90/native", "sm90/as-big"]
    assert "Mock H100 standing in for sm80" in result.out


def test_a_stand_in_needs_a_gpu_unless_the_host_is_named(suite):
    result = suite(TESTS, "--gpuequiv-as=a100")
    assert result.code == 4 and "a stand-in needs an NVIDIA GPU" in result.out, result
    assert "With --gpuequiv-archs=cpu" in result.out, result


def test_a_stand_in_never_meets_an_arch_live_or_recorded(tmp_path, mock_gpus):
    project = Project(tmp_path / "project", mock_gpus(H100))
    project.write("test_it.py", TESTS)
    live = project.pytest("--gpuequiv-as=a100", "--gpuequiv-archs=sm90,sm80")
    assert live.code == 4 and "sm80 is required but missing" in live.out and "--gpuequiv-as=a100" in live.out
    assert project.pytest("--gpuequiv-as=a100", "--gpuequiv-record=rec", "-k", "not narrowed").code == 0
    assert project.gpuequiv("compare", "rec", "--archs", "sm90").code == 0
    assert "sm80 is required" in project.gpuequiv("compare", "rec", "--archs", "sm90,sm80").out
    assert project.pytest("--gpuequiv-replay=rec", "--gpuequiv-archs=sm80").code == 4
