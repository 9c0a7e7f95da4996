"""Answer a robot's requests for actions over a WebSocket, in openpi's protocol."""

import argparse

import fql_trainer
from fql_trainer.training.console import logging_to_console


def run(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("fql-trainer serve", description=__doc__)
    parser.add_argument("run", metavar="RUN", help="a run's folder, policy file or checkpoint")
    parser.add_argument("overrides", nargs="*", default=[], metavar="plugins=[MODULE]")
    parser.add_argument("--host", default="127.0.0.1", help="any but loopback needs a key (default: %(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one (default: %(default)s)")
    parser.add_argument("--api-key", metavar="KEY", help="other users can see this; prefer FQL_TRAINER_API_KEY")
    parser.add_argument("--max-megabytes", type=float, default=32, metavar="N", help="of a request (default: 32)")
    parser.add_argument("--device", default="cpu", help="cpu or cuda:N (default: cpu)")
    options = parser.parse_intermixed_args(arguments)
    with fql_trainer.serve(**vars(options)) as server, logging_to_console():
        limit = f"{options.max_megabytes:g} MB"
        print(f"Serving {options.run} at {server.url}, for requests of up to {limit}. Ctrl-C stops it.", flush=True)
        server.wait()
