"""What a runner keeps from one attempt to the next: the code, and the helper that forks each task's fresh process."""

from pathlib import Path

from evflow.executors.workers import Workers
from evflow.protocol.remote import Grant
from evflow.runner.client import Client
from evflow.runner.code import Code
from evflow.runner.scratch import ROSTER


class Workplace:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self._code = Code(scratch)
        self._workers: Workers | None = None
        self._made_for: tuple[Path, float, str] | None = None

    async def prepare(self, client: Client, grant: Grant) -> tuple[Path, Workers]:
        """Also the DAG folder."""
        folder = await self._code.dag_folder(client)
        wanted = folder, grant.parse_timeout_s, grant.base_url
        if self._workers is None or wanted != self._made_for:
            await self.close()
            self._workers = Workers(folder, self.scratch / ROSTER, grant.parse_timeout_s, grant.base_url)
            self._made_for = wanted
        return folder, self._workers

    async def close(self) -> None:
        """Ends all worker processes. The next attempt gets new ones."""
        workers, self._workers = self._workers, None
        if workers:
            await workers.close()
