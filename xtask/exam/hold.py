"""Holds as many KiB of records as each line of input asks for, and makes some garbage."""

import sys


def main() -> None:
    held: list[dict[str, bytes]] = []
    print("ready", flush=True)
    for line in sys.stdin:
        count = int(line) // 8
        while len(held) < count:
            held.append({"head": b"h" * (200 + len(held) % 2), "body": b"b" * (7600 + len(held) % 2)})
        del held[count:]
        sum(len(str(number)) for number in range(200))


main()
