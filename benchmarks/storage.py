"""An epoch of a 10M-triple graph from S3, with 20 ms added to each request, beside the same from a local disk.

python -m benchmarks.storage    # after launch/test-parts.sh
"""

import os
import tempfile
from pathlib import Path
from statistics import mean

from benchmarks import graphs, s3
from benchmarks.common import kgdist, print_header, print_row

DELAY_SECONDS = 0.02
# Only the last epoch is saved: the server runs on the same cores, and taking in a checkpoint would slow the next.
OPTIONS = (
    "--model=transe",
    "--epochs=2",
    "--set=checkpoint.every=2",
    "--set=validation.every=0",
    "--set=negatives.count=200",
)
CASES = {"one worker, triples kept": (), "two workers, triples streamed": ("--workers=2", "--set=memory.triples_mb=0")}


def main() -> None:
    with tempfile.TemporaryDirectory() as name, s3.seaweed(folder := Path(name)) as (port, client):
        dataset = graphs.imported(graphs.power_law(folder / "graph", 10_000_000, 1_000_000, 1000))
        client.put(str(dataset), f"{s3.BUCKET}/dataset", recursive=True)
        relay = s3.Relay(port)
        relay.delay = DELAY_SECONDS
        os.environ.update(relay.environment)
        print_header("Case", "Epoch", "Local, s", "S3, s", "Ratio")
        for number, (case, options) in enumerate(CASES.items()):
            places = (dataset, folder / f"run{number}"), (f"s3://{s3.BUCKET}/dataset", f"s3://{s3.BUCKET}/run{number}")
            histories = [
                kgdist("train", "--data", data, "--out", out, *OPTIONS, *options)["history"] for data, out in places
            ]
            for title, epochs in (("first", slice(1)), ("second", slice(1, None))):
                local, remote = (mean(epoch["seconds"] for epoch in history[epochs]) for history in histories)
                print_row([case, title, f"{local:.1f}", f"{remote:.1f}", f"{remote / local:.2f}"])


if __name__ == "__main__":
    main()
