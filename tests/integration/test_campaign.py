"""A short campaign, and proof that it can fail. `python -m tests.campaign` runs a long one."""

import pytest

from tests.campaign import old_faults
from tests.campaign.schedule import play
from tests.campaign.servers import KINDS, running_servers

SCHEDULES_FOR_A_KIND = 8


@pytest.fixture(scope="module")
def servers(minio):
    with running_servers(minio) as servers:
        yield servers


def seeds(kind, count):
    return range(KINDS.index(kind), count * len(KINDS), len(KINDS))


@pytest.mark.parametrize("kind", KINDS)
def test_a_short_campaign(servers, kind):
    happened = {name for seed in seeds(kind, SCHEDULES_FOR_A_KIND) for name in play(servers, seed)}
    assert {kind, "[kill]", "[restart]"} <= happened


@pytest.mark.parametrize(
    ("old_fault", "complaint"),
    [
        (old_faults.sibling_taken_for_a_copy, "lacks Point.*loss/worker"),
        (old_faults.losses_forgotten_at_a_restart, "is whole, yet lacks|missing bytes"),
        (old_faults.delivered_lines_overwritten, "delivered lines were destroyed"),
        (old_faults.purged_point_brought_back, "TensorBoard shows"),
    ],
)
def test_an_old_fault_is_caught(servers, old_fault, complaint):
    with old_fault(), pytest.raises(AssertionError, match=complaint):
        for seed in seeds("folder", 150):  # It stops at the first schedule that shows the fault.
            play(servers, seed)
    play(servers, seed)  # Without the fault, the same schedule passes.
