"""Messages a second of processor time that a recording is written and read at."""

import tempfile
import time
from pathlib import Path

from rtpf import ParticleFilter
from rtpf.models import radar
from rtpf_nodes import messages, recording

COUNT = 50_000


def main() -> None:
    reading = {"t": 0.1, "range": 1414.2135623730951, "bearing": 0.7853981633974483}
    estimate = ParticleFilter(radar.model, seed=1).update("radar", **reading)
    kinds = {"meas/radar": reading | {"seq": 0}, "estimate": messages.from_estimate(estimate)}
    for topic, fields in kinds.items():
        with tempfile.TemporaryDirectory() as folder:
            path, began = Path(folder) / "a.mcap", time.process_time()
            with recording.Writer(path) as writer:
                for number in range(COUNT):
                    writer.write(topic, fields, number)
            written = time.process_time()
            assert sum(1 for _ in recording.read(path)) == COUNT
            print(
                f"{topic}: {path.stat().st_size / COUNT:.0f} bytes each, "
                f"{COUNT / (written - began):,.0f} written and "
                f"{COUNT / (time.process_time() - written):,.0f} read a second"
            )


if __name__ == "__main__":
    main()
