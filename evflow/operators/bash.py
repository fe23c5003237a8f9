import os
import select
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import IO, Any, ClassVar

from evflow.exceptions import DagError, EvflowError, SkipTask
from evflow.sdk.context import Context
from evflow.sdk.operator import BaseOperator
from evflow.sdk.wiring import TaskOutput

__all__ = ["BashOperator"]

_CHUNK = 2**16
_LONGEST_RESULT = 2**20


class BashOperator(BaseOperator):
    """Runs a command with bash. Its result is the last line that the command prints."""

    template_fields: ClassVar[Sequence[str]] = ("bash_command", "env", "cwd")

    def __init__(
        self,
        *,
        bash_command: str | TaskOutput,
        env: Mapping[str, Any] | None = None,
        append_env: bool = False,
        cwd: str | os.PathLike[str] | None = None,
        skip_on_exit_code: int | Collection[int] | None = 99,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(bash_command, str | TaskOutput):
            raise DagError(f"bash_command must be a string, not {bash_command!r}.")
        self.bash_command = bash_command
        self.env = env
        self.append_env = append_env
        self.cwd = cwd
        self.skip_on_exit_code = [skip_on_exit_code] if isinstance(skip_on_exit_code, int) else skip_on_exit_code or []

    def execute(self, context: Context) -> str:
        inherited = os.environ if self.env is None or self.append_env else {}
        env = {**inherited, **{name: str(value) for name, value in (self.env or {}).items()}}
        command = ["bash", "-c", str(self.bash_command)]
        tail = b""
        with subprocess.Popen(command, env=env, cwd=self.cwd, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as bash:
            assert bash.stdout
            for chunk in _output(bash, bash.stdout):
                with open(1, "wb", closefd=False) as log:
                    log.write(chunk)
                tail = (tail[tail.rfind(b"\n", 0, -1) + 1 :] + chunk)[-_LONGEST_RESULT:]
        if bash.returncode in self.skip_on_exit_code:
            raise SkipTask(f"the command exited with code {bash.returncode}")
        if bash.returncode:
            ending = "exited with code" if bash.returncode > 0 else "was killed by signal"
            raise EvflowError(f"the command {ending} {abs(bash.returncode)}")
        return tail.removesuffix(b"\n").rpartition(b"\n")[2].decode(errors="replace").rstrip()


def _output(process: subprocess.Popen[bytes], pipe: IO[bytes]) -> Iterator[bytes]:
    """Until the process ends, even if a background child of it keeps the pipe open."""
    while process.poll() is None:
        if select.select([pipe], [], [], 0.1)[0]:
            if not (chunk := os.read(pipe.fileno(), _CHUNK)):
                return
            yield chunk
    if select.select([pipe], [], [], 0)[0]:
        yield os.read(pipe.fileno(), _LONGEST_RESULT)
