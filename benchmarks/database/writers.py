"""Has several tuners write to one database at once, and compares it with what they reported.

Run as `python -m benchmarks.database.writers`.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.database.common import require, start
from tunesmith import Record
from tunesmith.database.folder import folders
from tunesmith.database.reader import read_folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--writers", type=int, default=4)
    parser.add_argument("--trials", type=int, default=160, help="the total that they share")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        writers = [start("grow", root, options.trials) for _ in range(options.writers)]
        reports = [writer.stdout.read().split() for writer in writers]
        require(all(writer.wait() == 0 for writer in writers), "a writer failed")
        (folder,) = folders(Path(root))
        stored = [line.entry for line in read_folder(folder) if isinstance(line.entry, Record)]
        reported = sorted(name for report in reports for name in report)
        check = start("db", "check", "--all", "--database", root)
        print(f"reported {' + '.join(str(len(report)) for report in reports)} = {len(reported)}")
        print(f"stored {len(stored)} records of {len({r.program for r in stored})} programs")
        print("db check:", check.communicate()[0].strip())
        require(check.returncode == 0, "the database is not clean")
        require(sorted(record.id for record in stored) == reported, "the records differ")


if __name__ == "__main__":
    main()
