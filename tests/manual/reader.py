"""Someone who types in a page's examples from top to bottom, on a small machine.

distconv's commands run in this process, on one rank, whatever launcher stands before them.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

import distconv
from distconv import cli
from tests.launching import ENVIRONMENT
from tests.manual import samples
from tests.manual.pages import PAGES

LAUNCHER = r"^.* (?=distconv )"
NOT_HERE = r"(\w+=\S+ )*(pip|uv|sbatch|srun|apptainer|(mpi\w+ -n \d+ )?python -m benchmarks) "
DEFINITION, REQUEST = r"\w+\(\) \{|\w+=\S+$", r"(api|cat) "
SMALLER = {r"-n \d+": "-n 1", r"(?<=^scaling)(.*--ranks) \S+(.*--shape) \S+": r"\1 1\2 256x256"}
ADDRESS, ROOT_FOLDER = "http://127.0.0.1:8750", "/data"  # in the examples; here they are the test's own


class Reader:
    def __init__(self, page, folder, monkeypatch, cleanup):
        self._page, self._folder, self._monkeypatch, self._cleanup = page, folder, monkeypatch, cleanup
        self.variables = {"distconv": distconv} | samples.variables(page)
        self._definitions, self._server = [], None

    def follow(self, block):
        if not self._server:  # else it stays in the server's root
            self._monkeypatch.chdir(tempfile.mkdtemp(dir=self._folder))
        samples.provide_files(block.text, Path.cwd())
        if block.language == "python":
            self._python(block)
        else:
            lines = re.sub(r"(^| )#.*", "", block.text, flags=re.M).replace("\\\n", " ").splitlines()
            # A page may show one command under several launchers.
            for line in dict.fromkeys(re.sub(LAUNCHER, "", line).strip() for line in lines):
                if line:
                    self._shell(line)

    def _python(self, block):
        if "torch" in block.text:
            self.variables |= samples.torch_variables(pytest.importorskip("torch"))
        code = compile("\n" * block.line + self._local(block.text), PAGES[self._page], "exec")
        exec(code, self.variables)

    def _shell(self, line):
        if line.startswith("distconv "):
            self._distconv(line.removeprefix("distconv "))
        elif exported := re.match(r"export (\w+)=", line):
            self._monkeypatch.setenv(exported[1], self._bash(f'{line}\nprintf %s "${exported[1]}"'))
        elif re.match(DEFINITION, line):
            self._definitions.append(line)
        elif re.match(REQUEST, line):
            if not shutil.which("curl"):
                pytest.skip("no curl")
            self._bash(line)
        else:
            assert re.match(NOT_HERE, line), f"{__name__} must learn to run this, or to pass it over: {line}"

    def _distconv(self, arguments):
        for large, small in SMALLER.items():
            arguments = re.sub(large, small, arguments)
        if served := re.fullmatch(rf"serve --root {ROOT_FOLDER}(.*)", arguments):
            from benchmarks.servers import Server

            environment = ENVIRONMENT | {"DISTCONV_TOKEN": ""}
            server = Server(Path.cwd(), *shlex.split(served[1]), environment=environment)
            self._server = self._cleanup.enter_context(server)
        else:
            assert not arguments.startswith("serve"), f"only a root of {ROOT_FOLDER} is replaced"
            assert cli.run(shlex.split(arguments)) == (0, None), f"distconv {arguments}"

    def _bash(self, line):
        script = self._local("\n".join([*self._definitions, line]))
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            env=os.environ | {"no_proxy": "*"},
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    def _local(self, text):
        """With the server that this reader has started in place of the page's. No other is ever asked."""
        allowed = {ADDRESS} if self._server else set()
        assert set(re.findall(r"https?://[^/\s\"']+", text)) <= allowed, f"an unknown server in: {text}"
        if not self._server:
            return text
        if "/ID" in text:
            text = text.replace("/ID", "/" + self._server.http.get("/v1/jobs").json()[0]["id"])
        return text.replace(ADDRESS, self._server.url).replace(f" {ROOT_FOLDER}/", f" {self._server.root}/")
