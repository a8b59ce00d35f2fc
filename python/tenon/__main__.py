"""The `tenon` command. The program lies beside the plugins, which is where it looks for them."""

import os
import signal
import sys

from tenon import _share_package_path, library_directory


def main() -> None:
    program = library_directory() / "tenon"
    if not program.is_file():
        sys.exit(f"{program} is missing: install the package with `pip install .`, or use `cargo run -p tenon-cli`")
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    _share_package_path()
    os.execv(program, ["tenon", *sys.argv[1:]])


if __name__ == "__main__":
    main()
