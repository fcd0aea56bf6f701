"""Uvicorn's fast HTTP parser, with the limit on URLs and headers that it lacks.

It holds them in memory whatever their length, before any token has been checked.
"""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 64 * 2**10


class BoundedProtocol(HttpToolsProtocol):
    _held_bytes = 0  # since the parser last passed anything on

    def data_received(self, data: bytes) -> None:
        self._held_bytes += len(data)
        super().data_received(data)
        if self._held_bytes > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers exceed {MAX_HEADER_BYTES:,} bytes.")

    def on_body(self, body: bytes) -> None:
        self._held_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._held_bytes = 0
        super().on_message_complete()
