"""Named tokens. They are held in memory, since every request is checked against them."""

from evflow.core.inputs import AddToken, RevokeToken
from evflow.core.records import Deletion, Token
from evflow.core.refusals import Conflict, UnknownResource
from evflow.core.state import State


def add_token(state: State, request: AddToken) -> None:
    token = request.token
    if _find(state, token.name):
        raise Conflict(f"The token {token.name!r} already exists. Revoke it first, or choose another name.")
    state.tokens[token.digest] = token
    state.save(token)


def revoke_token(state: State, request: RevokeToken) -> None:
    if (token := _find(state, request.name)) is None:
        raise UnknownResource(Token, request.name)
    del state.tokens[token.digest]
    state.save(Deletion(Token, {"name": token.name}))


def _find(state: State, name: str) -> Token | None:
    return next((token for token in state.tokens.values() if token.name == name), None)
