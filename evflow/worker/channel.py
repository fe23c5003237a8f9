"""A worker's end of its socket to the server."""

import socket
import threading
from collections import deque

from evflow.exceptions import EvflowError
from evflow.protocol.messages import Decoder, Message, Reply, Request, encode


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        connection.set_inheritable(False)
        self._connection = connection
        self._decoder = Decoder()
        self._messages: deque[Message] = deque()
        self._sockets: deque[socket.socket] = deque()
        self._asking = threading.Lock()  # a task's threads share the channel

    def fileno(self) -> int:
        return self._connection.fileno()

    @property
    def has_message(self) -> bool:
        return bool(self._messages)

    def send(self, message: Message) -> None:
        self._connection.sendall(encode(message))

    def receive(self) -> Message:
        """Raises ConnectionError once the server has hung up."""
        while not self._messages:
            data, descriptors, _, _ = socket.recv_fds(self._connection, 2**16, 8)
            if not data:
                raise ConnectionResetError
            self._sockets.extend(socket.socket(fileno=descriptor) for descriptor in descriptors)
            self._messages.extend(self._decoder.feed(data))
        return self._messages.popleft()

    def take_socket(self) -> socket.socket:
        return self._sockets.popleft()

    def ask(self, request: Request) -> Reply:
        with self._asking:
            self.send(request)
            reply = self.receive()
        assert isinstance(reply, Reply)
        if reply.error:
            raise EvflowError(reply.error)
        return reply

    def close(self) -> None:
        for connection in (self._connection, *self._sockets):
            connection.close()
