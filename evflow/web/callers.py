"""Who is calling, and what they may do."""

import hashlib
from dataclasses import dataclass
from typing import Self

from evflow.core import bus
from evflow.core.records import Token
from evflow.core.states import Scope
from evflow.web.http import Problem


@dataclass(frozen=True)
class Caller:
    name: str
    scopes: tuple[Scope, ...] = (Scope.ADMIN,)
    uri_patterns: tuple[str, ...] = ()

    @classmethod
    def of(cls, token: Token) -> Self:
        return cls(token.name, tuple(token.scopes), tuple(token.uri_patterns))

    def may(self, scope: Scope) -> bool:
        return scope in self.scopes or Scope.ADMIN in self.scopes

    def check(self, scope: Scope) -> None:
        if not self.may(scope):
            has = " and ".join(self.scopes)
            raise Problem(403, f"This needs the scope {scope}, and the token {self.name!r} has only {has}.")

    def check_uri(self, uri: str) -> None:
        """The answer does not depend on which datasets exist. No pattern matches `Files`, whose events name paths."""
        patterns = self.uri_patterns or ("*",)
        if not self.may(Scope.ADMIN) and not any(bus.matches(pattern, uri) for pattern in patterns):
            allowed = " or ".join(self.uri_patterns) or "datasets that are not fed by files"
            raise Problem(403, f"The token {self.name!r} may post only to {allowed}, not to {uri!r}.")


OWNER = Caller("admin")  # has the home's own token
ANONYMOUS = Caller("anonymous")  # under --no-auth


def digest(secret: str) -> str:
    """A token is too random to be guessed from its hash, so that needs to be neither salted nor slow."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
