"""A relay on loopback that delays what passes through: python -m benchmarks.fanout_delay PORT SECONDS

It prints its own port, and answers at every 127.x address. SECONDS is the round trip.
"""

import asyncio
import socket
import sys
from contextlib import suppress


async def _pass_on(source: asyncio.StreamReader, sink: asyncio.StreamWriter, delay: float) -> None:
    loop = asyncio.get_running_loop()
    with suppress(ConnectionError):
        while data := await source.read(1 << 16):
            loop.call_later(delay, lambda data=data: sink.is_closing() or sink.write(data))  # type: ignore[misc]
    loop.call_later(delay, sink.close)


async def main(port: int, round_trip: float) -> None:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await asyncio.sleep(round_trip)  # TCP's own handshake
        far_reader, far_writer = await asyncio.open_connection(writer.get_extra_info("sockname")[0], port)
        await asyncio.gather(
            _pass_on(reader, far_writer, round_trip / 2), _pass_on(far_reader, writer, round_trip / 2)
        )

    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
    listener.bind(("", 0))
    server = await asyncio.start_server(relay, sock=listener, backlog=1024)
    print(listener.getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), float(sys.argv[2])))
