"""What it means that no record was lost or doubled."""

from collections import Counter
from collections.abc import Sequence


def assert_exactly_once(
    found: Sequence[str], written: Sequence[str], *, in_order: bool = True, by: str = "the reader"
) -> None:
    """Fails unless each written record was found once, and nothing else was.

    Only a partition has an order, so pass `in_order=False` for several partitions or producers.
    """
    lost = Counter(written) - Counter(found)
    surplus = Counter(found) - Counter(written)
    known = set(written)
    faults = {
        "lost": list(lost),
        "doubled": [record for record in surplus if record in known],
        "never written": [record for record in surplus if record not in known],
    }
    if in_order and not lost and not surplus:
        faults["out of order"] = [got for got, due in zip(found, written, strict=True) if got != due]
    report = [
        f"{len(records)} {fault}, first {records[0]:.60}" for fault, records in faults.items() if records
    ]
    assert not report, f"of {len(written)} records, as {by} found them: {'; '.join(report)}"


def without_repeats(found: Sequence[str]) -> list[str]:
    """The first delivery of each record. A consumer that rejoins its group reads again from its commit."""
    return list(dict.fromkeys(found))
