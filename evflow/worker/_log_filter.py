"""A program that copies its input to its output without secrets. It imports next to nothing, so that it starts fast.

Its argument is a descriptor on which secrets arrive, each as a line of hex. An empty line asks it to finish.
"""

import os
import select
import sys

_WHOLE_PIPE = 2**20


def masked(data: bytes, held: dict[bytes, bytes], *, is_last: bool = False) -> bytes:
    """`held` has, for each secret, the end of the earlier data that may turn out to be its start."""
    for secret in sorted(held, key=len, reverse=True):
        *parts, rest = (held[secret] + data).split(secret)
        cut = len(rest) if is_last else max(len(rest) - len(secret) + 1, 0)
        while not secret.startswith(rest[cut:]):
            cut += 1
        data, held[secret] = b"***".join([*parts, rest[:cut]]), rest[cut:]
    return data


def main(control: int) -> None:
    held: dict[bytes, bytes] = {}
    sources, unfinished, is_last = [0, control], b"", False
    while not is_last:
        data = b""
        if 0 in select.select(sources, [], [])[0]:
            data = os.read(0, _WHOLE_PIPE)
            is_last = not data
        # After the data, since a secret is sent before anything that holds it can be written.
        while control in sources and select.select([control], [], [], 0)[0]:
            if not (news := os.read(control, _WHOLE_PIPE)):
                sources.remove(control)
            *lines, unfinished = (unfinished + news).split(b"\n")
            held = {bytes.fromhex(line.decode()): b"" for line in lines if line} | held
            if b"" in lines:
                is_last = True
                data += os.read(0, _WHOLE_PIPE) if select.select([0], [], [], 0)[0] else b""
        _write(masked(data, held, is_last=is_last))


def _write(data: bytes) -> None:
    try:
        while data:
            data = data[os.write(1, data) :]
    except OSError:
        return  # a full disk must not break the task's pipe


if __name__ == "__main__":
    main(int(sys.argv[1]))
