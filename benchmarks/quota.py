"""200 pods share one project's Vertex quota, with leases and without, across a restart of the controller.

The sink, the limiter and the allocator are the real ones, and the fake is called over gRPC. Time is
simulated, and a check-in is a function call.
"""

import logging
import resource

from benchmarks import harness
from dev.environment import safe_environment
from testkit.fleet import BUDGET_PER_POD, QUOTA_PER_POD, simulate


def main():
    logging.disable(logging.WARNING)  # Without leases, every pod reports each refusal.
    scale = harness.scale_argument(__doc__)
    pods = 200 * scale
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Each pod has several open.
    with safe_environment():
        ours, without = (simulate(pods, minutes=15, leases=leases) for leases in (True, False))

    def row(what, unit, read, target="", meets=lambda figure: None):
        work = f"{pods} pods on a quota of {QUOTA_PER_POD * pods} requests a minute: {what}"
        peers = {"without leases": read(without)}
        return harness.Row(work, read(ours), unit, peers, target, meets(read(ours)), "15 simulated minutes")

    rows = [
        row("refused", "%", lambda each: 100 * each.refused_part, "under 1%", lambda part: part < 1),
        row(
            f"use of the policy's budget of {BUDGET_PER_POD * pods}",
            "%",
            lambda each: 100 * each.budget_used_part,
            "at least 80%",
            lambda part: part >= 80,
        ),
        row("lost", "points", lambda each: each.lost_points, "none", lambda lost: lost == 0),
        row("longest wait of a point", "s", lambda each: each.longest_lag_seconds),
    ]
    harness.report("quota", rows, scale)


if __name__ == "__main__":
    main()
