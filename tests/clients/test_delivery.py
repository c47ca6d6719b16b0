"""The check that the other tests rest on finds each kind of fault."""

import pytest

from harness.delivery import assert_exactly_once


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize(
    ("found", "fault"),
    [("ac", "1 lost, first b"), ("abbc", "1 doubled, first b"), ("abcx", "1 never written, first x")],
)
def test_a_missing_or_surplus_record_is_named(found, fault, in_order):
    with pytest.raises(AssertionError, match=fault):
        assert_exactly_once(list(found), list("abc"), in_order=in_order)


def test_order_counts_unless_it_is_waived():
    assert_exactly_once(list("acb"), list("abc"), in_order=False)
    with pytest.raises(AssertionError, match="2 out of order, first c"):
        assert_exactly_once(list("acb"), list("abc"))
