"""How long reading takes from a folder, a tar and Parquet, and that all three give the same data.

python -m benchmarks.reading [--images 100000] [--only tar] [--photos FOLDER]

The images are generated JPEGs of 64 px. Each is read with a cold cache, in a process of its own.
`--photos` times a folder of photographs at 224 px instead.
"""

import argparse
import io
import json
import os
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness import Results, run_python

FORMS = {"folder": "images", "tar": "images.tar", "parquet": "images.parquet"}
CLASSES = 100


def generate(root: Path, count: int) -> None:
    import pyarrow
    import pyarrow.parquet

    random, rows = np.random.default_rng(0), []
    for number in range(CLASSES):
        (root / "images" / f"{number:03}").mkdir(parents=True)
    with tarfile.open(root / "images.tar", "w") as archive:
        for index in range(count):
            coarse = Image.fromarray(random.integers(0, 256, (16, 16, 3), np.uint8))
            coarse.resize((64, 64)).save(buffer := io.BytesIO(), "JPEG")
            name = f"{index % CLASSES:03}/{index}.jpg"
            (root / "images" / name).write_bytes(buffer.getvalue())
            archive.add(root / "images" / name, name)
            rows.append({"image": {"bytes": buffer.getvalue(), "path": name}, "label": name[:3]})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / "images.parquet")


def read(data: str, side: int, report: Path) -> None:
    """Runs in the child process. Its times leave out the imports, and count the workers."""
    from joblib.externals.loky import get_reusable_executor

    from dctoolkit.data.load import load_real
    from dctoolkit.data.sources import open_source
    from dctoolkit.data.split import Request

    began, processor = time.monotonic(), sum(os.times()[:4])
    real = load_real(open_source(data), Request(size=(side, side) if side else None))
    seconds = time.monotonic() - began
    get_reusable_executor(reuse=True).shutdown()
    times = {"reading_seconds": seconds, "processor_seconds": sum(os.times()[:4]) - processor}
    found = {"images": len(real.split.labels), "fingerprint": real.fingerprint[:12]}
    report.write_text(json.dumps({name: round(t, 1) for name, t in times.items()} | found))


def measure(data: Path, side: int = 0) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        report = Path(cache, "report.json")
        command = ["-m", "benchmarks.reading", "--child", "read", data, side, report]
        return run_python(command, DCTOOLKIT_CACHE=cache) | json.loads(report.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=100_000)
    parser.add_argument("--only", choices=FORMS)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    match arguments.child:
        case ["read", data, side, report]:
            return read(data, int(side), Path(report))
        case ["generate", root]:
            return generate(Path(root), arguments.images)
    results = Results("reading")
    if photos := arguments.photos:
        results.once(f"{photos.name} at 224 px", partial(measure, photos.absolute(), 224))
        return None
    with tempfile.TemporaryDirectory() as root:
        # In a process of its own too, since a child's peak memory starts from its parent's.
        run_python(
            ["-m", "benchmarks.reading", "--images", arguments.images, "--child", "generate", root]
        )
        for form in [arguments.only] if arguments.only else FORMS:
            results.once(f"{arguments.images} {form}", partial(measure, Path(root, FORMS[form])))
    return None


if __name__ == "__main__":
    main()
