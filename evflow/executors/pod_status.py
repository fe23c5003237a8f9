"""What a pod's status means for its attempt."""

from enum import Enum, auto
from typing import Any

from evflow.executors.pods import CONTAINER, Manifest

_CANNOT_START = {
    *("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError"),
    *("CreateContainerConfigError", "CreateContainerError", "RunContainerError"),
}
_THROTTLED = "pull QPS exceeded"  # the kubelet's own limit, which passes
_GAVE_UP_CODE, _FIRST_SIGNAL_CODE = 1, 129


class Fate(Enum):
    PENDING = auto()
    RUNNING = auto()
    DONE = auto()  # the runner ended by itself, with nothing to complain of
    FAILED = auto()
    GAVE_UP = auto()  # the runner could not do its part, such as reaching the server
    KILLED = auto()  # from outside, and for certain
    ABANDONED = auto()  # Kubernetes has given the pod up, but its node may still be running it


def fate_of(pod: Manifest) -> tuple[Fate, str]:
    """With the reason in Kubernetes' words."""
    status = pod.get("status", {})
    conditions = {(each["type"], each["status"]): each for each in status.get("conditions", ())}
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    states = {each["name"]: each.get("state", {}) for each in containers}
    ended, has_failed = states.get(CONTAINER, {}).get("terminated"), status.get("phase") == "Failed"
    is_unknown = bool(ended) and ended.get("reason") == "ContainerStatusUnknown"
    disruption = conditions.get(("DisruptionTarget", "True"))

    if ended and ended["exitCode"] == 0:
        return Fate.DONE, _ending(ended)
    if disruption or "deletionTimestamp" in pod["metadata"]:
        reason = _words(disruption) if disruption else "it was deleted"
        if ended and not is_unknown:
            return Fate.KILLED, reason
        return Fate.ABANDONED if ended or has_failed else Fate.RUNNING, reason
    if has_failed and "reason" in status:  # refused by its node, or over a limit of its own
        return Fate.FAILED, _words(status)
    if is_unknown:
        return Fate.ABANDONED, _words(ended)
    if ended:
        return _fate_of_end(ended), _ending(ended)
    if "running" in states.get(CONTAINER, {}):
        return Fate.RUNNING, ""
    for name, state in states.items():
        if has_failed and state.get("terminated", {}).get("exitCode"):
            return Fate.FAILED, f"container {name}: {_ending(state['terminated'])}"
        waiting = state.get("waiting", {})
        if waiting.get("reason") in _CANNOT_START and _THROTTLED not in waiting.get("message", ""):
            return Fate.FAILED, _words(waiting)
    cause = conditions.get(("PodScheduled", "False")) or states.get(CONTAINER, {}).get("waiting") or status
    return Fate.FAILED if has_failed else Fate.PENDING, _words(cause) or status.get("phase", "Pending")


def _fate_of_end(terminated: dict[str, Any]) -> Fate:
    if terminated.get("reason") == "OOMKilled":
        return Fate.FAILED
    if terminated["exitCode"] >= _FIRST_SIGNAL_CODE:
        return Fate.KILLED
    return Fate.GAVE_UP if terminated["exitCode"] == _GAVE_UP_CODE else Fate.FAILED


def _ending(terminated: dict[str, Any]) -> str:
    return _words(terminated | {"reason": f"{terminated.get('reason', 'Ended')} (exit code {terminated['exitCode']})"})


def _words(cause: dict[str, Any]) -> str:
    return ": ".join(cause[key].strip() for key in ("reason", "message") if cause.get(key))
