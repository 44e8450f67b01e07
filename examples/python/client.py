"""Runs one command as a turn of a conversation, through the stubs that protoc makes from Casulo's .proto files."""

import os
import sys
import threading
from contextlib import contextmanager, suppress
from typing import Iterator

import grpc

from casulo.v1 import cause_pb2, process_pb2, process_pb2_grpc, turn_pb2, turn_pb2_grpc

Metadata = list[tuple[str, str]]
SIGNALS_PER_TIMEOUT = 4
# As in "casulo exec": a code that commands leave alone.
CASULO_FAILED = 125


@contextmanager
def open_turn(channel: grpc.Channel, auth: Metadata, conversation_id: str) -> Iterator[turn_pb2.Turn]:
    """Begins a turn, signals for as long as the block runs, and ends it. A turn that falls silent is ended for you."""
    turns = turn_pb2_grpc.TurnServiceStub(channel)
    begun = turns.BeginTurn(turn_pb2.BeginTurnRequest(conversation_id=conversation_id), metadata=auth)
    if begun.HasField("explanation"):
        print(begun.explanation.message, file=sys.stderr)
    turn, over = begun.turn, threading.Event()
    every_seconds = turn.signal_timeout.ToTimedelta().total_seconds() / SIGNALS_PER_TIMEOUT

    def keep_signalling() -> None:
        while not over.wait(every_seconds):
            # One that fails is made up for by the next.
            with suppress(grpc.RpcError):
                turns.SignalTurn(turn_pb2.SignalTurnRequest(turn_id=turn.id), metadata=auth, timeout=every_seconds)

    signaller = threading.Thread(target=keep_signalling)
    signaller.start()
    cause = cause_pb2.CAUSE_FAILED
    try:
        yield turn
        cause = cause_pb2.CAUSE_COMPLETED
    finally:
        over.set()
        signaller.join()
        turns.EndTurn(turn_pb2.EndTurnRequest(turn_id=turn.id, cause=cause), metadata=auth)


def run(channel: grpc.Channel, auth: Metadata, turn: turn_pb2.Turn, command: str) -> int:
    """Passes the command's output on as it comes, and returns its exit code."""
    request = process_pb2.ExecRequest(computer_id=turn.computer_id, turn_id=turn.id, command=command)
    code = CASULO_FAILED
    for response in process_pb2_grpc.ProcessServiceStub(channel).Exec(request, metadata=auth):
        event = response.event
        kind = event.WhichOneof("event")
        if kind in ("stdout", "stderr"):
            stream = getattr(sys, kind).buffer
            stream.write(getattr(event, kind))
            stream.flush()
        elif kind == "exit":
            code, explanation = event.exit.code, event.exit.explanation
            if explanation.cause != cause_pb2.CAUSE_EXITED or explanation.HasField("memory_kill"):
                print(explanation.message, file=sys.stderr)
    return code


def main() -> int:
    address, token = os.environ.get("CASULO_ADDRESS"), os.environ.get("CASULO_TOKEN")
    if len(sys.argv) != 3 or not address or not token:
        print("Set CASULO_ADDRESS and CASULO_TOKEN, and run: client.py CONVERSATION COMMAND", file=sys.stderr)
        return 2
    conversation_id, command = sys.argv[1:]
    auth = [("authorization", f"Bearer {token}")]
    try:
        # Beyond loopback, use grpc.secure_channel.
        with grpc.insecure_channel(address) as channel, open_turn(channel, auth, conversation_id) as turn:
            return run(channel, auth, turn, command)
    except grpc.RpcError as error:
        reason = dict(error.trailing_metadata() or ()).get("casulo-reason", error.code().name)
        print(f"{reason}: {error.details()}", file=sys.stderr)
        return CASULO_FAILED


if __name__ == "__main__":
    sys.exit(main())
