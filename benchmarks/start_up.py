"""Seconds until `rtpf --help` has answered, and until each rig's filter node is ready."""

import os
import subprocess
import tempfile
import timeit

from contest import options
from link import RTPF, filter_node


def ready(rig: str, cache: str | None) -> float:
    folders = {"NUMBA_CACHE_DIR": cache, "RTPF_CACHE_DIR": cache} if cache else {}
    with filter_node(rig, env=os.environ | folders) as link:
        return link.seconds_to_ready


def main() -> None:
    chosen = options(__doc__, ["radar", "terrain", "mavlink", "airdata", "attitude"])
    helps = timeit.repeat(lambda: subprocess.check_output([*RTPF, "--help"]), number=1, repeat=9)
    print(f"rtpf --help: median {sorted(helps)[4]:.2f} s")
    for rig in chosen.models:
        with tempfile.TemporaryDirectory() as empty:
            first, later = (ready(rig, None if chosen.quick else empty) for _ in range(2))
        print(f"{rig}: ready in {first:.1f} s at first, and then in {later:.1f} s", flush=True)


if __name__ == "__main__":
    main()
