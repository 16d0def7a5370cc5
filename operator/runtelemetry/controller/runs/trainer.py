"""The lives of a pod's trainer, from what the kubelet and the pod's own record say of them."""

from dataclasses import dataclass

from msgspec.structs import replace

from runtelemetry.contract.record import DeliveryRecord, TrainerExit
from runtelemetry.controller.runs import kubelet
from runtelemetry.controller.runs.kubelet import Body
from runtelemetry.runs.lives import Life, Stop

_MOST_EXITS = 10
_SAME_END_SECONDS = 5  # A relay outlives its trainer by a moment, and the kubelet counts whole seconds.


@dataclass(slots=True)
class Trainer:
    exits: tuple[TrainerExit, ...] = ()  # Those that the kubelet has told of, oldest first.
    running_since: float | None = None
    stop: Stop | None = None

    def follow(self, body: Body, containers: list[str], now: float) -> None:
        """Call this only until the pod has ended, since deleting a finished pod stops nothing."""
        status = body.get("status", {})
        if (stop := kubelet.stop_of(body, now)) and (self.stop is None or self.stop.cause == "deleted"):
            self.stop = stop._replace(at=min(stop.at, self.stop.at)) if self.stop else stop
        new = [each for each in kubelet.exits_of(status, containers) if each not in self.exits]
        self.exits = (*self.exits, *new)[-_MOST_EXITS:] if len(containers) == 1 else tuple(new) or self.exits
        self.running_since = kubelet.running_since(status, containers[0])

    def lives(self, whole: Life, record: DeliveryRecord | None) -> list[Life]:
        """`whole` describes the pod from its creation to its end."""
        exits, found = self._all_exits(record), []
        is_running = self.running_since is not None and exits and self.running_since > exits[-1].at - 1
        ended_lives = min(record.earlier_lives, 10**6) + bool(record.trainer_exit) if record else 0
        life = whole._replace(forgotten=max(0, ended_lives - len(exits)), vitals=None)
        for end in exits:
            is_last = end is exits[-1] and not is_running
            stop = self.stop if is_last and self.stop and self._was_stopped(end, self.stop) else None
            found.append(life._replace(ended_at=end.at, exit=end, stop=stop, has_begun=True))
            life = life._replace(started_at=end.at, forgotten=0)
        if is_running or not exits:
            found.append(life._replace(stop=self.stop if life.ended_at is not None else None))
        found[-1] = found[-1]._replace(vitals=whole.vitals)
        return found

    def last_exit(self) -> TrainerExit | None:
        """What the kubelet says of a trainer that is not running, for the pod's record in the bucket."""
        if self.running_since is not None or not self.exits:
            return None
        end = self.exits[-1]
        return replace(end, stopped=bool(self.stop and self._was_stopped(end, self.stop)))

    def _all_exits(self, record: DeliveryRecord | None) -> list[TrainerExit]:
        """A relay's time is preferred, since whole seconds cannot tell which rank fell first."""
        told = (*record.earlier_exits[-_MOST_EXITS:], record.trainer_exit) if record else ()
        unmatched = [each for each in told if each and 0 <= each.code < 256 and 0 < each.at < 2**33]
        found = []
        for seen in reversed(self.exits):
            twin = min(unmatched, key=lambda each: abs(each.at - seen.at), default=None)
            if twin and (
                abs(twin.at - seen.at) < _SAME_END_SECONDS or len(unmatched) == len(self.exits) == 1
            ):
                unmatched.remove(twin)
                seen = replace(twin, code=seen.code or twin.code, reason=seen.reason)
            found.append(seen)
        return sorted([*found, *unmatched], key=lambda each: each.at)

    @staticmethod
    def _was_stopped(end: TrainerExit, stop: Stop) -> bool:
        """A crash and the deletion that it brings about can fall in one second."""
        has_own_cause = end.evidence and not end.evidence.is_effect
        return end.stopped or end.at >= stop.at + bool(has_own_cause)
