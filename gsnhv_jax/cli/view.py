"""`gsnhv view`: look at results, review mitoses and teach classes, in the browser."""

import os
import sys
import threading
import webbrowser
from contextlib import suppress

from jsonargparse import ArgumentParser

from gsnhv_jax.runtime import reuse_freed_memory


def main(argv: list[str]) -> int:
    parser = ArgumentParser(
        prog="gsnhv view", description="Look at results, review mitoses and teach classes, in the browser."
    )
    add = parser.add_argument
    add("results", metavar="RESULTS", help="the --out of segment or mitoses, or one slide's folder in it")
    add("--port", type=int, default=0, help="on 127.0.0.1, for an SSH tunnel; 0 takes a free one")
    add("--no-browser", action="store_true", help="only print the address")
    add("--model", help="the model to teach, if not the bundled one that made the results")
    options = parser.parse_args(argv)

    # One heap for all threads. Arrow's own allocator keeps what each has freed, which soon adds up.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    reuse_freed_memory()

    from gsnhv_jax.cli.progress import notes_shown, tell
    from gsnhv_jax.viewer.server import Viewer

    viewer = Viewer(options.results, port=options.port, model=options.model)
    print(viewer.url, flush=True)
    tell("Open this address. Your work is saved as you go; Ctrl-C stops the viewer.")
    # With no screen, the browser would be one that takes over the terminal.
    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & set(os.environ)
    if has_screen and not options.no_browser:
        threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
    with notes_shown(), suppress(KeyboardInterrupt):
        viewer.run()
    return 0
