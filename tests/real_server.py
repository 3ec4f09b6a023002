import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(model, folder):
    """The URL of `transformers serve`, once it listens."""
    port, log = free_port(), folder / "server.log"
    serve = [Path(sys.executable).with_name("transformers"), "serve", model, "--host", "127.0.0.1", "--port", str(port)]
    with (
        log.open("w") as output,
        subprocess.Popen([*serve, "--dtype", "float32"], stdout=output, stderr=output) as process,
    ):
        try:
            while True:
                assert process.poll() is None, log.read_text()
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()
