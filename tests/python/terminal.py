"""An interactive program on a pseudo-terminal."""

import os
import pty
import re
import select
import subprocess

PATIENCE_SECONDS = 60


class Terminal:
    def __init__(self, arguments, folder, variables):
        self.near, far = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *arguments], stdin=far, stdout=far, stderr=far, cwd=folder, env=variables
        )
        os.close(far)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.near)

    def answer(self, keys, pattern):
        """Types `keys`, and returns the match of `pattern` in what is printed next."""
        os.write(self.near, keys.encode())
        printed = ""
        while not (match := re.search(pattern, printed)):
            assert select.select([self.near], [], [], PATIENCE_SECONDS)[0], printed
            printed += os.read(self.near, 4096).decode(errors="replace")
        return match
