"""Who may read a node, who may command it, and whom it believes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import zmq

from rtpf_nodes import endpoints
from rtpf_nodes.errors import UsageError


class Access:
    """The keys that all of a process's sockets use. With no `key`, they use none.

    `key` is this host's secret file, and the others are public files. `clients` may read, and
    `operators` may also command. `publishers` gives the key that each endpoint must prove, with ""
    for any other endpoint. The host's own key is an operator's and the default publisher's, so a
    rig's nodes trust each other.

    A node that is given a rig calls `Rig.load_access()`. To `play` and `record` the supervisor
    passes `arguments()`, which name only files, and `options.access_from` reads them back.
    """

    def __init__(
        self,
        key: Path | None = None,
        *,
        clients: Sequence[Path] = (),
        operators: Sequence[Path] = (),
        publishers: Mapping[str, Path] | None = None,
        insecure: bool = False,
        open_commands: bool = False,
    ) -> None:
        self.key, self._insecure, self._open_commands = key, insecure, open_commands
        self._client_files, self._publisher_files = [*clients, *operators], dict(publishers or {})
        if key is None:
            if self._client_files or publishers:
                raise UsageError("others' keys need one of our own: give --key, or access.key")
            return
        from rtpf_nodes import keys

        self._public, self._secret = keys.read_pair(key)
        self._operators = {self._public, *map(keys.read_public, operators)}
        self._clients = self._operators | set(map(keys.read_public, clients))
        self._publishers = {"": self._public} | {
            endpoint and endpoints.checked(endpoint): keys.read_public(path)
            for endpoint, path in self._publisher_files.items()
        }

    def arguments(self) -> list[str]:
        files = self._publisher_files.items()
        trusted = [f"--trust={name}={path}" if name else f"--trust={path}" for name, path in files]
        allowed = [f"--allow={path}" for path in self._client_files]
        own = [f"--key={self.key}"] if self.key else []
        return [*own, *allowed, *trusted, *["--insecure"] * self._insecure]

    def check_bind(self, endpoint: str) -> None:
        if not (self.key or self._insecure or endpoints.is_local(endpoint)):
            raise UsageError(
                f"{endpoint} would be open to the network with no authentication; publish on "
                "127.0.0.1, give the rig an [access] table with keys from `rtpf keygen`, "
                "or put `insecure = true` in it"
            )

    def may_command(self, endpoint: str, sender: Callable[[str], str]) -> bool:
        """`sender` looks up what libzmq knows of a client of the publisher at `endpoint`."""
        if self.key:
            return sender("User-Id").encode() in self._operators
        local = endpoints.is_local(endpoint) or endpoints.is_loopback(sender("Peer-Address"))
        return local or self._open_commands

    def guard(self, socket: zmq.Socket[bytes]) -> Callable[[], None]:
        """Admit only our clients to a socket that is yet to bind. Returns what ends the guard.

        A context can have one guarded socket.
        """
        if not self.key:
            return lambda: None
        from zmq.auth.thread import ThreadAuthenticator

        # In a thread, since the event loop stands still while a node waits or compiles.
        authenticator = ThreadAuthenticator(socket.context)
        authenticator.certs["*"] = dict.fromkeys(self._clients, True)
        authenticator.start()
        socket.curve_secretkey, socket.curve_server = self._secret, True
        return authenticator.stop

    def introduce(self, socket: zmq.Socket[bytes], endpoint: str) -> None:
        """Set the keys of a socket's next connection."""
        if self.key:
            socket.curve_publickey, socket.curve_secretkey = self._public, self._secret
            socket.curve_serverkey = self._publishers.get(endpoint, self._publishers[""])


LOCAL = Access()
"""No keys, and so no publishing beyond this host."""
