from collections import Counter
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from seq2seq.data.batching import LONGEST_SPAN, Batches, Examples, in_memory
from seq2seq.tokens import EOS, PAD, SOS

LINES = st.lists(st.lists(st.integers(4, 30), max_size=25), min_size=1, max_size=30)
seeded = settings(derandomize=True, max_examples=60, deadline=None)


def transitions(batch):
    return zip(batch.inputs.flatten()[batch.positions].tolist(), batch.targets.tolist(), strict=True)


@seeded
@given(LINES, st.integers(1, 80), st.integers(1, 12), st.booleans(), st.integers(1, 3))
def test_an_epoch_predicts_every_token_once_from_the_one_before(lines, budget, window, carry, parts):
    batches = Batches(Examples(None, in_memory(lines)), budget, window, carry)
    built = [batches.build(plan.part(part, parts)) for plan in batches.plan() for part in range(parts)]
    expected = Counter(pair for line in lines for pair in zip([SOS, *line], [*line, EOS], strict=True))
    assert Counter(pair for batch in built for pair in transitions(batch)) == expected
    assert all(len(batch.inputs) <= window and batch.inputs.numel() <= max(budget, window) for batch in built)


@seeded
@given(LINES, st.integers(1, 80))
def test_each_target_keeps_its_own_source(lines, budget):
    sources = [[100 + number] * (1 + number % 4) for number in range(len(lines))]
    batches = Batches(Examples(in_memory(sources), in_memory(lines)), budget, 3, False)
    found = []
    for batch in map(batches.build, batches.plan()):
        assert not batch.continues
        for source, fed in zip(batch.source.t().tolist(), batch.inputs.t().tolist(), strict=True):
            found.append(([t for t in source if t != PAD], [t for t in fed if t not in (PAD, SOS)]))
    assert sorted(found) == [([*source, EOS], line) for source, line in zip(sources, lines, strict=True)]


def test_carried_rows_go_on_where_they_stopped():
    batches = Batches(Examples(None, in_memory([list(range(4, 44)), list(range(44, 90))])), 20, 5, True)
    plans = batches.plan()
    assert [plan.continues for plan in plans] == [False] + [True] * (len(plans) - 1)
    assert all((before.ends == after.starts).all() for before, after in pairwise(plans))


def test_one_huge_line_fills_many_rows():
    batches = Batches(Examples(None, in_memory([[5] * (8 * LONGEST_SPAN - 1)])), 512, 64, False)
    assert {plan.tokens for plan in batches.plan()} == {512}


def test_batches_are_sorted_by_length_and_their_order_follows_the_seed():
    batches = Batches(Examples(None, in_memory([[5] * (1 + i % 40) for i in range(2000)])), 400, 64, False)
    assert sum(batches.build(plan).inputs.numel() for plan in batches.plan()) < 1.03 * batches.tokens
    first, again, other = ([plan.starts.tolist() for plan in batches.plan((seed,))] for seed in (1, 1, 2))
    assert first == again != other
