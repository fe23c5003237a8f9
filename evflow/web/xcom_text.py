"""A stored XCom as the API shows it.

It is also a program, for large values: decoding one holds the interpreter's lock, so a thread would stall the loop.
"""

import json
import sys

from evflow.protocol import values


def shown(stored: str, stringify: bool) -> str:
    return json.dumps(str(values.decode(stored)) if stringify else values.decode_untagged(stored))


if __name__ == "__main__":
    sys.stdout.write(shown(sys.stdin.read(), stringify=sys.argv[1] == "True"))
