import pytest

from testkit.event_files import NAME, header, point, write
from testkit.pod import all_whole


@pytest.mark.parametrize("agent_has_seen_it_again", [False, True])
def test_a_file_renamed_around_a_restart_in_an_outage_is_no_loss(
    new_pod, logs, bucket, agent_has_seen_it_again
):
    """On a shared volume the new name needs a claim, and the old one must not count as vanished meanwhile."""
    path = logs / NAME.replace("host", "pod")
    pod = new_pod(shared_paths=(str(logs),))
    write(path, header(), point(1))
    pod.flush()
    bucket.down = True
    write(path, point(2))
    pod.flush()
    pod.restart()
    if agent_has_seen_it_again:
        pod.agent.take_turns("scan")
    path.rename(f"{path}.moved")
    pod.flush()
    bucket.down = False
    assert all_whole(pod.finish())
    assert bucket.steps() == [1, 2]
